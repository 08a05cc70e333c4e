import { exec } from "node:child_process";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import {
  atTemperature,
  eventually,
  ownService,
  steady,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";

describe.skipIf(unavailable)("the loop", () => {
  test("open, merge, read the report, revert, and undo the revert", async () => {
    const world = await start({ isFresh: true });
    const { github, cluster, hub } = world;
    const pull = github.openPull(
      { [FILE]: submission({ formatter: "chatml" }) },
      { author: "ada" },
    );

    expect(await world.check(pull)).toMatchObject({
      status: 0,
      outputs: { state: "success" },
    });
    expect(github.statuses(pull.head)).toMatchObject({
      "paddock/check": { state: "success", description: "Deploy: 1" },
    });
    expect(world.comment(1)).toMatch(
      /The merge deploys org-model_v1[^]*not yet[^]*2\.50 an hour[^]*kind: InferenceService/,
    );

    const commit = github.merge(1);
    const { failed, jobs } = await world.run();
    expect(failed).toEqual([]);
    await world.expectSettled(1);
    await expect(steady(world.comment(1))).toMatchFileSnapshot(
      "../golden/comments/deployed.md",
    );
    const titles = github
      .comments(1)[0]
      ?.history.map((body) => /^## \S+ (\w+)/m.exec(body)?.[1]);
    expect([...new Set(titles)]).toEqual([
      "Deploy",
      "Uploading",
      "Starting",
      "Stressing",
      "Deployed",
    ]);
    expect(world.statuses(commit)).toEqual({
      "v1/upload": "success",
      "v1/deploy": "success",
      "v1/stress": "success",
    });
    const { endpoint, weights, stress } = world.records()["v1"];
    expect(github.deployments).toMatchObject([
      {
        sha: commit,
        environment: "paddock/main",
        statuses: [{ state: "success", environment_url: endpoint.url }],
      },
    ]);
    expect(jobs.at(-1)?.summary).toContain("✅ Deployed: `org-model_v1`");
    expect(await world.storedKeys()).toContain(
      `${cluster.namespace}/${weights.name}/paddock.json`,
    );
    expect(github.dispatches).toEqual([]);

    const curl = /^curl .*/m.exec(world.comment(1))?.[0] ?? "false";
    const { stdout } = await promisify(exec)(curl, {
      env: { PATH: process.env["PATH"] },
    });
    expect(JSON.parse(stdout).choices).toMatchObject([
      { text: " Hello there." },
    ]);
    expect(cluster.completions.at(-1)?.body["prompt"]).toContain(
      "Keeper's Persona",
    );

    const revert = github.revert(1);
    await world.check(revert);
    expect(world.comment(2)).toContain(
      "The merge stops org-model_v1. It then holds no GPU",
    );
    const reverted = github.merge(2);
    const keys = await world.storedKeys();
    expect((await world.run()).jobs.map(({ name }) => name)).toEqual([
      "plan",
      "reconcile",
      "finish",
    ]);
    await world.expectSettled(0);
    expect(world.states()).toEqual({ v1: "torndown" });
    for (const number of [1, 2]) {
      expect(world.comment(number)).toMatch(
        /🧹 Torn down: `org-model_v1`[^]*holds no GPU[^]*stopped by #2\./,
      );
    }
    expect(world.comment(1)).not.toContain("curl");
    expect(world.statuses(reverted)).toEqual({ "v1/teardown": "success" });
    expect(github.deployments[0]?.statuses.at(-1)?.state).toBe("inactive");
    expect(github.list("manifests")).toEqual([
      "manifests/main/placeholder.yaml",
    ]);
    expect(await world.storedKeys()).toEqual(keys);

    hub.commit = "b".repeat(40);
    await world.check(github.revert(2));
    expect(world.comment(3)).toMatch(/Bring back[^]*has passed before/);
    github.merge(3);
    expect((await world.run()).jobs.map(({ name }) => name)).toEqual([
      "plan",
      "reconcile",
      "deploy",
      "finish",
    ]);
    await world.expectSettled(1);
    expect(world.records()).toMatchObject({
      v1: {
        status: "deployed",
        model: { commit: "a".repeat(40) },
        stress,
      },
    });

    const ours = github
      .log()
      .filter(({ subject }) => /^(org-model|Update)/.test(subject));
    expect(
      new Set(
        ours.flatMap(({ files }) => files.map((path) => path.split("/")[0])),
      ),
    ).toEqual(new Set(["manifests", "records"]));
  });

  test("five temperatures run on one service, in turn, which goes with the last of them", async () => {
    const world = await start();
    const { cluster, hub } = world;
    const names = [1, 2, 3, 4, 5].map(
      (number) => `submissions/t${number}.yaml`,
    );
    world.merge(
      Object.fromEntries(
        names
          .slice(0, 3)
          .map((name, index) => [name, atTemperature((index + 1) / 10)]),
      ),
    );
    const first = await world.begin();
    world.merge(
      Object.fromEntries(
        names
          .slice(3)
          .map((name, index) => [name, atTemperature((index + 4) / 10)]),
      ),
    );
    await Promise.all([first.rest(), world.run()]);
    await world.followUp();

    await world.expectSettled(1);
    expect(Object.values(world.states())).toEqual(Array(5).fill("deployed"));
    expect(cluster.startedPods).toHaveLength(1);
    expect(
      cluster.completions
        .map(({ body }) => String(body["temperature"]).at(-1))
        .join(""),
    ).toMatch(/^(?:(\d)\1{6,}(?!\1)){5}$/);
    expect(
      cluster.completions.filter(
        ({ start: begun }, index) =>
          begun < (cluster.completions[index - 1]?.end ?? 0),
      ),
    ).toEqual([]);
    expect(world.comment(1)).toContain("## 3 versions. ✅ Deployed: 3");

    const requests = hub.requests.length;
    const most = world.merge(
      Object.fromEntries(names.slice(1).map((name) => [name, null])),
    );
    await world.run();
    await world.expectSettled(1);
    expect(world.comment(most.number)).toContain(
      "Its service keeps running for org-model_v1.",
    );
    expect(hub.requests).toHaveLength(requests);

    world.merge({ "submissions/t1.yaml": null });
    await world.run();
    await world.expectSettled(0);
  });

  test("an edit comes up beside the old version, which goes once it has passed", async () => {
    const world = await start({ files: { [FILE]: ownService(1) } });
    const { cluster, github } = world;
    await world.run();
    const edit = github.openPull({ [FILE]: ownService(2) });
    await world.check(edit);
    expect(world.comment(1)).toMatch(
      /replaces org-model_v1 once it has passed[^]*yes, so nothing is uploaded[^]*^- +- --max-num-seqs=1\n\+ +- --max-num-seqs=2$/m,
    );

    github.merge(1);
    cluster.behave = ({ args }) =>
      args.includes("--max-num-seqs=2") ? "starting" : "ready";
    const running = world.run();
    await eventually(() => world.comment(1)).toMatch(
      /Starting org-model-\w+: .* 0 of 1 pods are ready \(at \d\d:\d\d:\d\d UTC\)/,
    );
    expect(world.states()).toEqual({ v1: "deployed", v2: "pending" });
    expect(await cluster.services()).toHaveLength(2);

    cluster.behave = () => "ready";
    expect((await running).failed).toEqual([]);
    await world.expectSettled(1);
    expect(world.states()).toEqual({ v1: "torndown", v2: "deployed" });
    expect(world.comment(1)).toMatch(
      /^## ✅ Deployed: `org-model_v2`[^]*^### 🧹 Replaced: `org-model_v1`/m,
    );
  });

  test("a rename, a reformat, an unreadable file and a new image restart nothing, until a redeploy", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    const { cluster, github } = world;
    await world.run();
    const pods = await cluster.pods();
    const manifest = github.read(world.manifests()[0] ?? "");
    const renamed = "submissions/team/b.yml";

    for (const changes of [
      { [FILE]: null, [renamed]: submission() },
      {
        [renamed]: `\uFEFF# Tidied\r\nstress:\r\n  requests: "2"\r\ngeneration_params: {}\r\nevaluation: none\r\nmodel_repo: Org/Model\r\n`,
      },
      {
        "paddock.yaml": world.settingsWith({
          cluster: { image: "vllm/vllm-openai:next" },
        }),
      },
      { [renamed]: "model_repo: [Org/Model" },
    ]) {
      github.push(changes);
      const { failed, jobs } = await world.run();
      expect(failed).toEqual([]);
      expect(jobs).toHaveLength(3);
      expect(world.records()).toMatchObject({
        v1: { status: "deployed", file: renamed },
      });
      expect(await cluster.pods()).toEqual(pods);
      expect(world.manifests().map((path) => github.read(path))).toEqual([
        manifest,
      ]);
    }
    expect((await world.run({ scheduled: true })).plan.log).toContain(
      `::error file=${renamed},line=1,`,
    );
    expect(github.issues).toMatchObject([
      { state: "open", body: expect.stringContaining(`${renamed}:1:`) },
    ]);

    github.push({ [renamed]: submission() });
    await world.run({
      inputs: { request: "redeploy", targets: "org-model_v1" },
    });
    await world.expectSettled(1);
    expect(world.records()).toMatchObject({
      v1: { service: { image: "vllm/vllm-openai:next" } },
    });
  });

  test("what is deployed is the commit that the check showed, or the report says that it moved", async () => {
    const world = await start();
    const { github, hub } = world;
    const [kept, lost] = [
      github.openPull({ [FILE]: ownService(1) }),
      github.openPull({ "submissions/b.yaml": ownService(2) }),
    ];
    await world.check(kept);
    hub.commit = "b".repeat(40);
    await world.check(lost);
    hub.lost.push(hub.commit);
    hub.commit = "c".repeat(40);
    github.merge(1);
    github.merge(2);
    await world.run();
    expect(world.comment(1)).toMatch(/Deployed[^]*`Org\/Model` at `aaaaaaa`/);
    expect(world.comment(2)).toMatch(
      /Deployed[^]*The model changed after review: .* bbbbbbb[^]*`Org\/Model` at `ccccccc`/,
    );

    const report = world.comment(1);
    await world.check(kept);
    expect(world.comment(1), "a check that is run again after the merge").toBe(
      report,
    );

    const tip = github.tip();
    const resubmit = { request: "resubmit", targets: FILE };
    const dry = await world.run({ inputs: { ...resubmit, "dry-run": "true" } });
    expect(dry.plan.summary).toMatch(/org-model_v3.*create/);
    expect([dry.jobs.length, github.tip()]).toEqual([1, tip]);

    const { id } = await world.run({ inputs: resubmit });
    await world.run({ id, inputs: resubmit });
    await world.expectSettled(2);
    expect(world.states()).toEqual({
      v1: "torndown",
      v2: "deployed",
      v3: "deployed",
    });
    expect(world.records()["v3"].model.commit).toBe(hub.commit);
  });

  test("with no cluster, the workflows say so and pass", async () => {
    const world = await start({ settings: { clusters: undefined } });
    const pull = world.github.openPull({ [FILE]: submission() });
    expect(await world.check(pull)).toMatchObject({
      status: 0,
      summary: expect.stringContaining("names no cluster yet"),
    });
    const commit = world.github.merge(1);
    expect((await world.run()).jobs).toMatchObject([
      {
        status: 0,
        outputs: { legs: "[]" },
        log: expect.stringContaining(
          "::notice::paddock.yaml names no cluster yet",
        ),
      },
    ]);
    expect(world.github.tip()).toBe(commit);
  });
});
