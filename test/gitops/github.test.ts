import { describe, expect, test } from "vitest";
import { atTemperature, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";

function annotations(log: string) {
  return log
    .split("\n")
    .filter((line) => /^::(error|warning) file=/.test(line));
}

describe.skipIf(unavailable)("the check of a pull request", () => {
  test("what would fail later is an annotation on its line", async () => {
    const world = await start({
      settings: { policy: { hub_owners: ["Org"], max_gpus_per_submission: 4 } },
    });
    const files = {
      absent: "# Nobody has it\nmodel_repo: Org/Absent",
      context:
        "model_repo: Org/Model\ngeneration_params:\n  max_input_tokens: 40000",
      folder: "model_repo: ./model",
      gpus: "model_repo: Org/Model\nquantization: none\nserving: {gpus: 2, replicas: 3}",
      group:
        "model_repo: Org/Model\nserving: {gpus: 2}\nquantization:\n  mode: w4a16\n  group_size: 128",
      name: `model_repo: Org/Model\nmodel_name: ${"n".repeat(101)}`,
      owner: "model_repo: Stranger/Model",
      remote:
        "model_repo: Org/Model\nserving:\n  vllm_args: {trust-remote-code: true}",
      token: "model_repo: Org/Model\nformatter: llama3",
      twin: "model_repo: Org/Model\nformatter: llama3\npinned: true",
    };
    const pull = world.github.openPull(
      Object.fromEntries(
        Object.entries(files).map(([name, text]) => [
          `submissions/${name}.yaml`,
          text,
        ]),
      ),
    );
    const { status, log } = await world.check(pull);
    expect(status).toBe(1);
    expect(annotations(log)).toEqual(
      [
        /^::error file=submissions\/absent.yaml,line=2,.*Org\/Absent/,
        /^::error file=submissions\/context.yaml,line=3,.*has a context of 32768/,
        /^::error file=submissions\/folder.yaml,line=1,.*cannot read a folder/,
        /^::error file=submissions\/gpus.yaml,line=3,.*needs 6 GPUs/,
        /^::error file=submissions\/group.yaml,line=5,.*Groups of 128 .* over 2 GPUs/,
        /^::error file=submissions\/name.yaml,line=2,.*at most 100 characters/,
        /^::error file=submissions\/owner.yaml,line=1,.*not from Stranger/,
        /^::error file=submissions\/remote.yaml,line=3,.*is not allowed/,
        /^::warning file=submissions\/token.yaml,line=2,.*tokenizer lacks/,
        /^::error file=submissions\/twin.yaml,line=1,.*token.yaml asks for the same/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
    expect(world.github.statuses(pull.head)["paddock/check"]).toMatchObject({
      state: "failure",
      description: "Refused: 9, Deploy: 1",
    });
    await expect(world.comment(1).split("\n\n")[1]).toMatchFileSnapshot(
      "../golden/comments/refused.md",
    );
  });

  test("a gated model is refused, but for a fork it is not checked", async () => {
    const world = await start();
    const { github, hub } = world;
    const fork = github.openPull(
      { [FILE]: submission() },
      { fork: true, author: "guest" },
    );
    expect((await world.check(fork, true)).summary).toMatch(
      /In the store +\| not checked/,
    );

    hub.gated = true;
    expect(await world.check(fork, true)).toMatchObject({
      status: 0,
      summary: expect.stringMatching(/Not checked[^]*has no token for the Hub/),
    });
    expect(github.requests.filter(({ method }) => method !== "GET")).toEqual(
      [],
    );
    expect(
      annotations(
        (await world.check(github.openPull({ [FILE]: submission() }))).log,
      ),
    ).toEqual([expect.stringMatching(/line=1,.*gated/)]);
  });

  test("a change to paddock.yaml is checked, and one that mends it passes", async () => {
    const world = await start();
    const { github } = world;
    const typo = { "paddock.yaml": `${world.settingsWith()}polcy: {}\n` };
    expect(annotations((await world.check(github.openPull(typo))).log)).toEqual(
      [expect.stringMatching(/file=paddock.yaml,.*did you mean policy/)],
    );

    github.merge(1);
    expect((await world.run()).plan).toMatchObject({
      status: 1,
      log: expect.stringContaining("::error file=paddock.yaml,"),
    });
    const mend = github.openPull({ "paddock.yaml": world.settingsWith() });
    await world.check(mend);
    expect(github.statuses(mend.head)["paddock/check"]).toMatchObject({
      state: "success",
      description: "No submission changes",
    });
    expect(github.comments(mend.number)).toEqual([]);
  });

  test("a merge group is checked together with the entries ahead of it, and gets statuses but no comment", async () => {
    const world = await start({ settings: { preview: { required: true } } });
    const { github } = world;
    const first = github.openPull({ [FILE]: submission() }).head;
    expect((await world.checkGroup(first)).status).toBe(0);
    expect(world.statuses(first)).toEqual({
      "paddock/check": "success",
      "paddock/preview": "success",
    });

    const second = github.updatePull(1, {
      "submissions/b.yaml": submission(),
    }).head;
    expect(annotations((await world.checkGroup(second)).log)).toEqual([
      expect.stringContaining("The model has no chat template"),
      expect.stringContaining("a.yaml asks for the same"),
    ]);
    expect(world.statuses(second)["paddock/check"]).toBe("failure");
    expect(github.comments(1)).toEqual([]);
  });
});

describe.skipIf(unavailable)("GitHub's ways", () => {
  test("a secret's value in a runner's label or an id does not blank the plan's outputs", async () => {
    const runners = { upload: ["paddock-upload"], cluster: ["paddock"] };
    const world = await start({
      settings: { runners },
      files: { [FILE]: submission() },
    });
    Object.assign(world.secrets, {
      AWS_ACCESS_KEY_ID: "paddock",
      AWS_SECRET_ACCESS_KEY: "org-model",
    });
    const { plan, legs } = await world.begin();
    expect(JSON.parse(plan.outputs["upload-runner"] ?? "")).toEqual(
      runners.upload,
    );
    expect(JSON.parse(plan.outputs["cluster-runner"] ?? "")).toEqual(
      runners.cluster,
    );
    expect(legs).toEqual([
      { ids: "org-model_v1", upload: true, parts: "[]", publish: false },
    ]);
  });

  test("a squash, a rebase and a direct push, while the lookup of a pull request is empty twice", async () => {
    const world = await start();
    const { github } = world;
    github.openPull({ [FILE]: atTemperature(1) });
    const squash = github.merge(1, "squash");
    github.faults.emptyPullLookups = 2;
    await world.run();
    expect(github.faults.emptyPullLookups).toBe(0);
    expect(github.comments(1)[0]?.history[0]).toContain("Uploading");

    github.openPull({ "submissions/b.yaml": atTemperature(2) });
    github.updatePull(2, { "notes.md": "A second commit." });
    github.merge(2, "rebase");
    const direct = github.push({ "submissions/c.yaml": atTemperature(0.3) });
    expect((await world.run()).failed).toEqual([]);
    expect(world.comment(1)).toContain("✅ Deployed: `org-model_v1`");
    expect(world.comment(2)).toContain("✅ Deployed: `org-model_v2`");
    expect(world.statuses(squash)["v1/stress"]).toBe("success");
    expect(
      world.statuses(world.records()["v2"].changes[0].commit)["v2/stress"],
    ).toBe("success");
    expect(world.statuses(direct)["v3/stress"]).toBe("success");
    expect(world.records()["v3"].changes).toEqual([
      { effect: "start", commit: direct, pull: null },
    ]);
  });

  test("our comment is the 130th, someone has quoted its marker, and GitHub limits, fails and loses replies", async () => {
    const world = await start();
    const { github } = world;
    const pull = github.openPull({ [FILE]: submission() });
    const quote = `<!-- paddock -->\nIs this yours?`;
    for (let count = 0; count < 129; count += 1) {
      github.comment(1, "reviewer", count === 3 ? quote : "Looks good.");
    }
    Object.assign(github.faults, { lostReplies: 2, secondaryLimits: 1 });
    await world.check(pull);
    const commit = github.merge(1);
    Object.assign(github.faults, {
      lostReplies: 2,
      secondaryLimits: 2,
      serverErrors: 2,
    });
    expect((await world.run()).failed).toEqual([]);

    expect(Object.values(github.faults).filter(Boolean)).toEqual([]);
    expect(github.comments(1)).toHaveLength(130);
    expect(github.comments(1)[3]?.history).toEqual([quote]);
    expect(github.comments(1)[129]?.body).toContain("✅ Deployed");
    expect(new Set(Object.values(world.statuses(commit)))).toEqual(
      new Set(["success"]),
    );
    expect(github.deployments).toHaveLength(1);
  });

  test("a spent rate limit holds no deployment up, and the last job catches up", async () => {
    const world = await start();
    const { github } = world;
    const { commit } = world.merge({ [FILE]: submission() });
    github.faults.spentLimits = 100;
    const run = await world.begin();
    await run.start("upload").result;
    await run.start("deploy").result;
    await world.expectSettled(1);
    expect(github.requests).toHaveLength(1);

    github.faults.spentLimits = 0;
    await run.finish();
    expect(world.comment(1)).toMatch(
      /✅ Deployed[^]*its revision was resolved after the merge/,
    );
    expect(world.statuses(commit)["v1/stress"]).toBe("success");
  });

  test("dropping a cluster that has a service is refused, and if it is merged the operator is told", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    const { github } = world;
    await world.run();
    const pull = github.openPull({ "paddock.yaml": null });
    expect(annotations((await world.check(pull)).log)).toEqual([
      expect.stringContaining("still runs on the cluster main"),
    ]);
    github.merge(1);
    expect((await world.begin()).plan).toMatchObject({
      status: 1,
      log: expect.stringContaining("Put the clusters back"),
    });

    github.push({ "paddock.yaml": "clusters: [" });
    await world.run({ scheduled: true });
    expect(github.issues).toMatchObject([
      {
        state: "open",
        body: expect.stringContaining(
          "Every sync run is blocked. paddock.yaml has 1 error.",
        ),
      },
    ]);
  });

  test("a protected branch gives one clear error, and the state branch is the remedy", async () => {
    const world = await start({ files: { [FILE]: atTemperature(1) } });
    const { github } = world;
    await world.run();
    github.protect("main");
    world.merge({ "submissions/b.yaml": atTemperature(2) });
    const plan = (await world.begin()).plan;
    expect(plan.status).toBe(3);
    expect(plan.log.match(/^::error.*/gm)).toEqual([
      "::error::Could not push to main, because the branch is protected. Set PADDOCK_DEPLOY_KEY to a deploy key that may bypass the rule, or set pipeline.state_branch in paddock.yaml to a branch that no rule covers, such as paddock-state.",
    ]);

    const { commit } = world.merge({
      "paddock.yaml": world.settingsWith({
        pipeline: { state_branch: "paddock-state" },
      }),
    });
    expect((await world.run()).failed).toEqual([]);
    expect(github.tip()).toBe(commit);
    expect(world.states("paddock-state")).toEqual({
      v1: "deployed",
      v2: "deployed",
    });
    expect(world.cluster.startedPods).toHaveLength(1);
    expect(world.comment(1)).toContain("✅ Deployed");

    world.merge({ [FILE]: null, "submissions/b.yaml": null });
    await world.run();
    await world.expectSettled(0, "paddock-state");
  });
});
