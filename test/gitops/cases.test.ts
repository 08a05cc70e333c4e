// A team's own cases, from a pull request to its comment.

import { GetObjectCommand } from "@aws-sdk/client-s3";
import { describe, expect, test } from "vitest";
import { loraOf, writeAdapter } from "../support/adapters.ts";
import { doublings, jsonLines, numberAskedIn } from "../support/cases.ts";
import { DENSE, describeModel } from "../support/models.ts";
import { scratchFolder } from "../support/paddock.ts";
import { BUCKET, type World, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/support.yaml";
const CASES = "data/cases.jsonl";

/** The stand-in gets that many cases right, from the first on. */
function knowing(count: number, evaluation = {}, fields = {}) {
  return submission({
    generation_params: { max_output_tokens: count },
    evaluation: { cases: CASES, samples: 2, ...evaluation },
    ...fields,
  });
}

async function taskWorld(options: Parameters<typeof start>[0] = {}) {
  const world = await start({
    ...options,
    files: { [CASES]: jsonLines(doublings(20)), ...options.files },
  });
  world.cluster.reply = (body) => {
    const n = numberAskedIn(body);
    return n !== undefined && n < Number(body["max_tokens"])
      ? String(2 * n)
      : " Hello there.";
  };
  return world;
}

const asked = ({ cluster }: World) =>
  cluster.completions.filter(({ body }) => numberAskedIn(body) !== undefined);

async function settle(world: World) {
  await world.run();
  await world.followUp();
}

describe.skipIf(unavailable)("cases", () => {
  test("are paired with the predecessor's, keep a worse version out, and are marked again from the store", async () => {
    const world = await taskWorld({ files: { [FILE]: knowing(12) } });
    await world.run();
    const better = world.merge({
      [FILE]: knowing(21),
      [CASES]: jsonLines(doublings(22)),
    });
    await world.run();
    expect(world.comment(better.number)).toContain(
      "**21 of 22 cases pass, was 12: fixed 9, broke 0. Better than org-model_v1.**",
    );
    expect(
      asked(world),
      "the predecessor is asked only the two that it lacks",
    ).toHaveLength(20 + 22 + 2);

    const worse = world.merge({ [FILE]: knowing(15) });
    await world.run();
    expect(world.states()).toEqual({
      v1: "torndown",
      v2: "deployed",
      v3: "failed",
    });
    expect(world.comment(worse.number)).toMatch(
      /broke 6\. Worse than org-model_v2[^]*may_regress: true[^]*n15 +\| Double 15 +\| 30 +\| Hello there\. +\| 30/,
    );
    const { kept_at } = world.records()["v3"].evaluation.cases;
    const Key = kept_at.replace(`s3://${BUCKET}/`, "");
    const { Body } = await world.minio.client.send(
      new GetObjectCommand({ Bucket: BUCKET, Key }),
    );
    expect(
      JSON.parse((await Body?.transformToString()) ?? "").cases[15],
    ).toMatchObject({
      id: "n15",
      passed: false,
      others: { "org-model_v2": { passed: true, reply: { text: "30" } } },
    });

    const count = asked(world).length;
    world.merge({ [FILE]: knowing(15, { limits: { may_regress: true } }) });
    await world.run();
    expect(world.states()).toMatchObject({ v2: "torndown", v3: "deployed" });
    const changed = doublings(23).map(({ input }) => ({
      input,
      assert: [{ type: "contains", value: "Hello" }],
    }));
    world.merge({ [CASES]: jsonLines(changed) });
    const { stdout } = await world.terminal([
      "compare",
      "org-model_v1",
      "org-model_v2",
      "--json",
    ]);
    expect(JSON.parse(stdout).cases).toMatchObject({
      total: 22,
      passed: 10,
      reference: { passed: 1, fixed: 9, verdict: "better" },
    });
    expect(asked(world)).toHaveLength(count);
  });

  test("that are added to a serving version measure it, and never take it down", async () => {
    const world = await taskWorld({
      files: { [FILE]: knowing(5, { cases: undefined }) },
    });
    await world.run();
    const pods = await world.cluster.pods();
    const broken = world.github.openPull({
      [FILE]: knowing(5, { cases: "bad.jsonl" }),
      "bad.jsonl": jsonLines([...doublings(2), { input: "Hi" }]),
    });
    await world.check(broken);
    expect(world.comment(broken.number)).toMatch(
      /Refused[^]*Line 3 of bad.jsonl/,
    );

    const pull = world.github.openPull({
      [FILE]: knowing(5, { limits: { min_pass_rate: 0.9 } }),
    });
    await world.check(pull);
    expect(world.comment(pull.number)).toContain(
      "The merge evaluates org-model_v1 again",
    );
    world.github.merge(pull.number);
    await world.run();
    expect(world.comment(pull.number)).toMatch(
      /✅ Deployed[^]*\*\*5 of 20 cases pass\.\*\*[^]*❌ `min_pass_rate`/,
    );
    expect(await world.cluster.pods()).toEqual(pods);

    const data = world.github.openPull({ [CASES]: "{" });
    await world.check(data);
    expect(world.comment(data.number)).toMatch(
      /Refused[^]*Line 1 of data\/cases.jsonl/,
    );
    world.merge({
      [FILE]: knowing(
        5,
        { limits: { min_pass_rate: 0.8 } },
        { serving: { replicas: 2 } },
      ),
    });
    await settle(world);
    expect(
      world.records()["v1"],
      "also beside an edit of serving",
    ).toMatchObject({
      status: "deployed",
      service: { replicas: 2 },
      evaluation: { gate: [{ limit: 0.8, passed: false }] },
    });
  });

  test("rank a sweep, in one table", async () => {
    const world = await taskWorld();
    const { number } = world.merge(
      Object.fromEntries(
        [4, 19, 17].map((count, n) => [
          `submissions/${n}.yaml`,
          knowing(count),
        ]),
      ),
    );
    await settle(world);
    const rows = world.comment(number).match(/^\| \d\. .*? of 20/gm);
    expect(rows).toEqual([
      "| 1. `org-model_v2` | ✅ Deployed | 19 of 20",
      "| 2. ≈ `org-model_v3` | ✅ Deployed | 17 of 20",
      "| 3. `org-model_v1` | ✅ Deployed | 4 of 20",
    ]);
  });

  test("and the operator's limits hold against the predecessor, whatever the reference", async () => {
    const world = await taskWorld({
      settings: { policy: { evaluation: { limits: { max_kl: 0.05 } } } },
      files: { [FILE]: knowing(20) },
    });
    world.cluster.likelihood = () => 0.9;
    await world.run();
    const first = world.records()["v1"].service.name;
    world.cluster.likelihood = (service) => (service === first ? 0.9 : 0.5);
    const { number } = world.merge({
      [FILE]: knowing(10, { against: "source" }, { quantization: "w4a16" }),
    });
    await settle(world);
    expect(world.records()["v2"].evaluation).toMatchObject({
      reference: { id: "source", kl: 0 },
      cases: {
        reference: { id: "source", broke: 0 },
        predecessor: { id: "org-model_v1", broke: 10 },
      },
    });
    expect(world.comment(number)).toContain(
      "broke 10. Worse than org-model_v1.**",
    );
    expect(world.comment(number)).toMatch(
      /against org-model_v1 is 0.368.*operator's max_kl.*fewer cases than org-model_v1/,
    );
    await world.expectSettled(1);
  });

  test("hold a change of vLLM's flags against the running service, under keys of its own", async () => {
    const flagged = (vllm_args: object) =>
      knowing(20, {}, { serving: { vllm_args } });
    const world = await taskWorld({ files: { [FILE]: flagged({}) } });
    await world.run();
    const { service } = world.records()["v1"];
    const { reply } = world.cluster;
    world.cluster.reply = (body) =>
      body["model"] === service.name ? reply(body) : " Hello there.";
    const { number } = world.merge({
      [FILE]: flagged({ "kv-cache-dtype": "fp8" }),
    });
    await settle(world);
    expect(world.comment(number)).toContain(
      "broke 20. Worse than the running service.",
    );
    expect(world.records()["v1"]).toMatchObject({
      status: "deployed",
      service,
    });

    world.cluster.reply = reply;
    const count = asked(world).length;
    world.merge({ [FILE]: flagged({ "max-num-seqs": 8 }) });
    await settle(world);
    expect(world.records()["v1"]).toMatchObject({
      service: { vllm_args: ["--max-num-seqs=8"] },
      evaluation: { cases: { passed: 20 } },
    });
    expect(
      asked(world),
      "a flag that only schedules measures nothing",
    ).toHaveLength(count);
    await world.expectSettled(1);
  });

  test("compare a run's adapters with their base, which is served once", async () => {
    const world = await taskWorld({
      settings: { policy: { sources: [`s3://${BUCKET}/runs/`] } },
    });
    const run = `runs/${world.cluster.namespace}/run`;
    for (const lora_alpha of [2, 4]) {
      const config = { base_model_name_or_path: "Org/Model", lora_alpha };
      const folder = writeAdapter(
        scratchFolder(),
        loraOf(describeModel(DENSE), 4),
        config,
      );
      await world.putFolder(`${run}/${lora_alpha}`, folder);
    }
    const { reply } = world.cluster;
    world.cluster.reply = (body) =>
      String(body["model"]).startsWith("run") ? reply(body) : " Hello there.";
    const { number } = world.merge(
      Object.fromEntries(
        [2, 4].map((n) => [
          `submissions/${n}.yaml`,
          knowing(
            20,
            { against: "base" },
            { model_repo: `s3://${BUCKET}/${run}/${n}` },
          ),
        ]),
      ),
    );
    await settle(world);
    expect(
      world
        .comment(number)
        .match(/was 0: fixed 20, broke 0. Better than its base/g),
    ).toHaveLength(2);
    expect(asked(world)).toHaveLength(3 * 20);
    await world.expectSettled(2);
  });
});
