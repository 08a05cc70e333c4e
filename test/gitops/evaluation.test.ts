// The evaluate stage, from a pull request to its comment.

import { describe, expect, test } from "vitest";
import { serve } from "../support/http.ts";
import { pairJudge } from "../support/scoring.ts";
import {
  type World,
  type WorldOptions,
  atTemperature,
  eventually,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/support.yaml";
const SOURCE = { against: "source", samples: 12 };

/** The warmer the model, the more its replies please the judge. */
async function judgedWorld({ settings, ...options }: WorldOptions = {}) {
  const judge = { isDown: false };
  const url = await serve(
    pairJudge((a, b) =>
      judge.isDown ? [400, "No such model"] : a > b ? "[[A]]" : "[[B]]",
    ),
  );
  const world = await start({
    ...options,
    settings: { evaluation: { judge: { url, model: "arbiter" } }, ...settings },
  });
  world.cluster.reply = ({ temperature }) =>
    ` My warmth is ${Number(temperature).toFixed(2)}.`;
  world.cluster.likelihood = (service) =>
    references(world).some((one) => one.service.name === service) ? 0.8 : 0.6;
  return { world, judge };
}

const references = (world: World) =>
  Object.values(world.records()).filter(({ reference }) => reference);
const scorings = ({ cluster }: World) =>
  cluster.completions.filter(({ body }) => body["prompt_logprobs"]);

async function settle(world: World, options?: Parameters<World["run"]>[0]) {
  await world.run(options);
  await world.followUp();
}

describe.skipIf(unavailable)("the evaluation", () => {
  test("says whether an edit is better, keeps a worse one from serving, and compares torn-down versions", async () => {
    const evaluation = { limits: { min_win_rate: 0.45 } };
    const { world, judge } = await judgedWorld();
    const first = world.merge({ [FILE]: atTemperature(0.5, { evaluation }) });
    expect((await world.run()).failed).toEqual([]);
    expect(world.comment(first.number)).toMatch(
      /\*\*Quality was not compared[^]*Skipped: nothing to compare with/,
    );

    const better = world.merge({ [FILE]: atTemperature(0.7, { evaluation }) });
    await world.run();
    expect(
      world.github.statuses(better.commit)["paddock/org-model_v2/evaluate"],
    ).toMatchObject({
      state: "success",
      description: "Better than org-model_v1: wins 100% (98–100%).",
    });
    expect(
      scorings(world),
      "versions of the same weights share them",
    ).toHaveLength(24);

    const worse = world.merge({ [FILE]: atTemperature(0.3, { evaluation }) });
    await world.run();
    expect(world.statuses(worse.commit)["v3/evaluate"]).toBe("failure");
    expect(world.comment(worse.number)).toMatch(
      /❌ Failed.*\n\n\*\*Worse than org-model_v2[^]*`org-model_v2` is still serving/,
    );
    expect(world.states()).toEqual({
      v1: "torndown",
      v2: "deployed",
      v3: "failed",
    });

    const compared = await world.terminal([
      "compare",
      "org-model_v1",
      "support",
      "--json",
    ]);
    expect(JSON.parse(compared.stdout)).toMatchObject({
      against: "org-model_v2",
      win_rate: 0,
      ci95: [0, 0.02],
      pairs: 100,
      judge: "arbiter",
    });

    judge.isDown = true;
    world.merge({ [FILE]: atTemperature(0.5, { evaluation }) });
    await world.run();
    expect(world.states(), "no judge holds up the way back").toMatchObject({
      v1: "deployed",
      v2: "torndown",
    });
    await world.expectSettled(1);
  });

  test("serves the source once for a sweep, within one GPU, and ranks the sweep", async () => {
    const { world } = await judgedWorld({
      settings: { policy: { max_gpus: 1 } },
    });
    const pull = world.github.openPull({
      "submissions/a.yaml": atTemperature(0.5, { evaluation: SOURCE }),
      "submissions/b.yaml": atTemperature(0.7, { evaluation: SOURCE }),
      "submissions/c.yaml": atTemperature(0.3, {
        evaluation: { ...SOURCE, limits: { max_kl: 0.05 } },
      }),
    });
    await world.check(pull);
    expect(world.comment(pull.number)).toMatch(
      /Source +\| .* more to upload, and 1 GPU at 2.50 an hour/,
    );
    world.github.merge(pull.number);
    await settle(world);

    expect(references(world)).toMatchObject([
      { status: "torndown", weights: { recipe: { mode: "none" } } },
    ]);
    expect(world.cluster.startedPods).toHaveLength(2);
    expect(world.cluster.peakGpus).toBe(1);
    expect(world.records()["v2"].evaluation.reference).toMatchObject({
      perplexity_ratio: expect.closeTo(0.8 / 0.6, 4),
      kl: expect.closeTo(
        0.8 * Math.log(0.8 / 0.6) + 0.2 * Math.log(0.2 / 0.4),
        4,
      ),
    });
    expect(world.states()).toMatchObject({
      v1: "deployed",
      v2: "deployed",
      v3: "failed",
    });
    await world.expectSettled(1);
    const comment = world
      .comment(pull.number)
      .replace(/^[^]*?(?=## )/, "")
      .replace(/\d+ warm-up[^]*/, "")
      // The stress check's notes depend on how busy the machine is.
      .replace(/(^- .*\n)+\n/m, "")
      .replaceAll(/[\d.]+ m?s\b(\*\*)? */g, "5 ms$1 ");
    await expect(comment).toMatchFileSnapshot("../golden/comments/sweep.md");

    const later = world.github.openPull({
      "submissions/d.yaml": atTemperature(0.9, { evaluation: SOURCE }),
    });
    await world.check(later);
    expect(world.comment(later.number)).toContain("already measured");
  });

  test.each(["a kill", "a revert"])(
    "leaves no reference behind after %s in mid-stage",
    async (ending) => {
      const { world } = await judgedWorld();
      const { cluster } = world;
      cluster.likelihood = () => new Promise(() => undefined);
      const { number } = world.merge({
        [FILE]: atTemperature(0.5, { evaluation: SOURCE }),
      });
      const run = await world.begin();
      const [{ id }] = references(world);
      await run.start("upload", id).result;
      const deploy = run.start("deploy", id);
      await eventually(() => scorings(world)).not.toEqual([]);
      expect(await cluster.pods()).toHaveLength(1);

      cluster.likelihood = () => 0.5;
      if (ending === "a kill") {
        deploy.child.kill("SIGKILL");
        await run.finish();
        await world.followUp();
      } else {
        world.revert(number);
        await world.run();
        await deploy.result;
      }
      expect(
        references(world).filter(({ status }) => status !== "torndown"),
      ).toEqual([]);
      await world.expectSettled(ending === "a kill" ? 1 : 0);
    },
  );

  test("fails nothing for a missing figure, unless a limit needs it, and then tries again", async () => {
    const { world, judge } = await judgedWorld();
    const evaluation = { samples: 4 };
    world.cluster.likelihood = () => undefined;
    const first = world.merge({ [FILE]: atTemperature(0.5, { evaluation }) });
    await world.run();
    expect(world.comment(first.number)).toMatch(
      /✅ Deployed[^]*\*\*Quality was not compared. Some figures were not measured[^]*Not measured: .* gives no log-probabilities/,
    );

    judge.isDown = true;
    const { commit } = world.merge({
      [FILE]: atTemperature(0.7, {
        evaluation: { ...evaluation, limits: { min_win_rate: 0.45 } },
      }),
    });
    await world.run();
    expect(world.statuses(commit)["v2/evaluate"]).toBe("error");
    expect(world.records()["v2"].failure).toMatchObject({
      fault: "platform",
      fix: expect.stringContaining("answered 400"),
    });
    judge.isDown = false;
    await world.run({ scheduled: true });
    expect(world.states()).toEqual({ v1: "torndown", v2: "deployed" });
  });

  test("of a deployed version happens on an edit and on request, and changes neither its pod nor its age", async () => {
    const { world } = await judgedWorld({
      files: { [FILE]: atTemperature(0.5) },
    });
    await world.run();
    const [pod] = await world.cluster.pods();
    const { deployed_at } = world.records()["v1"];
    world.merge({
      [FILE]: atTemperature(0.5, {
        evaluation: { ...SOURCE, limits: { max_kl: 0.01 } },
      }),
    });
    await settle(world);
    expect(world.records()["v1"]).toMatchObject({
      status: "deployed",
      evaluation: { passed: false },
    });

    world.merge({ "submissions/other.yaml": atTemperature(0.9) });
    const { status, stdout } = await world.terminal([
      "evaluate",
      "support",
      "--json",
    ]);
    expect([status, JSON.parse(stdout)]).toMatchObject([
      1,
      { id: "org-model_v1", passed: false, reference: { id: "source" } },
    ]);
    expect(world.records()["v2"], "other work is left alone").toMatchObject({
      stages: [],
    });

    world.merge({
      [FILE]: atTemperature(0.5, { evaluation: { ...SOURCE, samples: 2 } }),
    });
    await settle(world, {
      inputs: { request: "evaluate", targets: "org-model_v1" },
    });
    expect(world.records()["v1"]).toMatchObject({
      status: "deployed",
      deployed_at,
      evaluation: { passed: true, texts: 2, reference: { id: "source" } },
    });
    expect(await world.cluster.pods()).toEqual([pod]);
    await world.expectSettled(1);
  });

  test("of a preview uses the branch's texts, also for the predecessor while that serves", async () => {
    const { world } = await judgedWorld({
      files: { [FILE]: atTemperature(0.5, { evaluation: { samples: 10 } }) },
    });
    await world.run();
    const evasive = world.github.openPull({
      [FILE]: atTemperature(0.7, {
        evaluation: { samples: 1, limits: { max_kl: 0.1 } },
      }),
    });
    await world.check(evasive);
    expect(
      world.comment(evasive.number),
      "one that serves is asked again",
    ).not.toContain("may be skipped");

    const { number } = world.github.openPull({
      [FILE]: atTemperature(0.7, {
        quantization: "w4a16",
        evaluation: { texts: "own.jsonl", samples: 10 },
      }),
      "submissions/b.yaml": atTemperature(0.9, {
        evaluation: { ...SOURCE, texts: "own.jsonl" },
      }),
      "own.jsonl": '{"text": "Only in the branch"}',
    });
    await settle(world, { event: world.github.touchPull(number, "labeled") });
    const comment = world.comment(number, "<!-- paddock preview -->");
    expect(comment).toMatch(
      /Better than org-model_v1[^]*Change from org-model_v1/,
    );
    expect(comment).toMatch(/Damage against its source[^]*Only in the branch/);
    await world.expectSettled(1);
  });

  test("says what cannot be compared with a predecessor that is idle", async () => {
    const { world } = await judgedWorld({
      files: {
        [FILE]: atTemperature(0.5, {
          idle_minutes: 0,
          evaluation: { samples: 2 },
        }),
      },
    });
    await world.run();
    const pull = world.github.openPull({
      [FILE]: atTemperature(0.7, {
        evaluation: { samples: 1, limits: { max_kl: 0.1 } },
      }),
    });
    await world.check(pull);
    expect(world.comment(pull.number)).toContain(
      "limits that compare with it may be skipped",
    );
    world.github.merge(pull.number);
    await world.run();
    expect(world.comment(pull.number)).toContain(
      "org-model_v1 was not evaluated on these conversations, and is not running",
    );
  });

  test("is checked in the pull request", async () => {
    const world = await start({
      settings: { policy: { evaluation: { limits: { max_kl: 0.1 } } } },
    });
    const cases = {
      "cannot be turned off": "none",
      "policy has max_kl: 0.1": { limits: { max_kl: 0.2 } },
      "No version has the id org-model_v77": { against: "Org-Model_v77" },
      "min_win_rate needs a judge": { limits: { min_win_rate: 0.5 } },
      "min_pass_rate, which needs cases": { limits: { min_pass_rate: 0.5 } },
      "is not an adapter": { against: "base" },
      "missing.jsonl": { conversations: "missing.jsonl" },
      "add evaluation: { against: source }": {},
    };
    const files = Object.values(cases).map((evaluation, index) => [
      `submissions/${index}.yaml`,
      atTemperature(index / 10, { evaluation, quantization: "w4a16" }),
    ]);
    const pull = world.github.openPull(Object.fromEntries(files));
    await world.check(pull);
    const comment = world.comment(pull.number);
    expect(comment).toContain("Refused: 7");
    expect(
      Object.keys(cases).filter((text) => !comment.includes(text)),
    ).toEqual([]);
  });
});
