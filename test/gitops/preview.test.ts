import { describe, expect, test } from "vitest";
import {
  atTemperature,
  eventually,
  ownService,
  submission,
  useWorlds,
  type World,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";
const MARKER = "<!-- paddock preview -->";

const label = ({ github }: World, pull: number) => ({
  event: github.touchPull(pull, "labeled"),
});
const previews = (world: World) =>
  Object.values(world.records()).filter(({ preview }) => preview);
const stateOf = (world: World, head: string) =>
  world.statuses(head)["paddock/preview"];

describe.skipIf(unavailable)("a preview", () => {
  test("measures a fork's commit under the base's settings, ends, and leaves its weights to the merge", async () => {
    const world = await start({ cluster: { applied_by: "argocd" } });
    const { github, cluster } = world;
    const { number, head } = github.openPull(
      {
        [FILE]: submission({
          stress: {
            requests: 2,
            load: { levels: [2], requests: 4 },
            conversations: "chat.jsonl",
          },
        }),
        "chat.jsonl":
          '{"messages": [{"role": "user", "content": "Only in the branch"}]}',
        "paddock.yaml": "store: s3://stolen",
      },
      { fork: true },
    );
    expect((await world.run(label(world, number))).failed).toEqual([]);
    expect(stateOf(world, head)).toBe("success");
    expect(world.comment(number, MARKER)).toMatch(
      /^.*\n\*\*Preview\*\* of[^]*## ✅ Passed[^]*```mermaid[^]*Only in the branch/,
    );
    expect(previews(world)).toMatchObject([
      {
        status: "torndown",
        reason: "previewed",
        service: { weights_url: expect.stringMatching(/^s3:\/\/weights\//) },
      },
    ]);
    await world.expectSettled(0);
    expect(github.list("manifests")).toEqual([]);
    expect(cluster.completions.length).toBeGreaterThan(0);

    github.updatePull(number, { "paddock.yaml": world.settingsWith() });
    world.hub.commit = "b".repeat(40);
    github.merge(number);
    const { legs } = await world.begin();
    expect(legs).toMatchObject([{ ids: "org-model_v1", upload: false }]);
    expect(world.records()["v1"].model.commit).toBe("a".repeat(40));
  });

  test("shares a merged service, is compared with it, and leaves it standing", async () => {
    const world = await start({
      files: { [FILE]: submission() },
      settings: { preview: { required: true } },
    });
    const { github, cluster } = world;
    await world.run();
    const [pod] = await cluster.pods();
    const pull = github.openPull({ [FILE]: atTemperature(0.5) });
    const idle = github.openPull({ "README.md": "Words" });
    await Promise.all([world.check(pull), world.check(idle)]);
    expect([stateOf(world, pull.head), stateOf(world, idle.head)]).toEqual([
      "pending",
      "success",
    ]);

    cluster.reply = () => "";
    await world.run(label(world, pull.number));
    await world.check(pull);
    expect(stateOf(world, pull.head)).toBe("failure");
    expect(world.comment(pull.number, MARKER)).toMatch(
      /❌ Failed[^]*Broken replies: 100%[^]*Against `org-model_v1`/,
    );
    expect(world.comment(pull.number)).toContain(
      "The merge deploys org-model_v2",
    );
    expect(await cluster.pods()).toEqual([pod]);
    await world.expectSettled(1);

    const commit = github.merge(pull.number);
    await world.run();
    expect(
      world.statuses(commit)["v2/stress"],
      "the gate after the merge",
    ).toBe("failure");
    expect(world.states()).toMatchObject({ v1: "deployed", v2: "failed" });
    expect(await cluster.pods()).toEqual([pod]);
  });

  test.each(["cancel", "closed", "synchronize", "unlabeled"] as const)(
    "is torn down on %s",
    async (ending) => {
      const world = await start();
      const { github, cluster } = world;
      cluster.behave = () => "starting";
      const { number, head } = github.openPull({ [FILE]: submission() });
      const run = await world.begin(label(world, number));
      await run.start("upload").result;
      const deploy = run.start("deploy");
      await eventually(() => cluster.pods()).toHaveLength(1);
      expect(stateOf(world, head)).toBe("pending");

      if (ending === "cancel") {
        deploy.child.kill("SIGKILL");
        await run.finish();
        await world.followUp();
      } else {
        if (ending === "synchronize") {
          github.updatePull(number, { [FILE]: atTemperature(2) });
        }
        await world.run({ event: github.touchPull(number, ending) });
        await deploy.result;
      }
      await world.expectSettled(0);
      expect(previews(world)).toMatchObject([{ status: "torndown" }]);
      expect(stateOf(world, head)).toBe("error");
      expect(github.labels(number)).toHaveLength(
        ["cancel", "closed"].includes(ending) ? 1 : 0,
      );
    },
  );

  test("waits for the GPU budget, and expires", async () => {
    const world = await start({
      files: { [FILE]: submission() },
      settings: { policy: { max_gpus: 2 }, preview: { minutes: 0.6 } },
    });
    await world.run();
    const { number, head } = world.github.openPull({
      "submissions/b.yaml": ownService(2, { replicas: 2 }),
    });
    await world.run(label(world, number));
    expect(world.comment(number, MARKER)).toMatch(
      /queue for GPUs\. They are held by org-model_v1/,
    );
    world.merge({ "submissions/c.yaml": ownService(3) });
    await world.run();
    expect(world.states(), "it holds up nothing that is merged").toMatchObject({
      v2: "deployed",
    });
    await eventually(
      () => new Date().toISOString() > previews(world)[0].preview.expires_at,
    ).toBe(true);
    await world.run({ scheduled: true });
    expect(previews(world)).toMatchObject([{ reason: "expired" }]);
    expect(stateOf(world, head)).toBe("error");
    await world.expectSettled(2);
  });

  test("needs a maintainer's label on the present commit, and valid files", async () => {
    const world = await start();
    const { github } = world;
    const { number } = github.openPull({ [FILE]: submission() });
    await world.begin({
      event: github.touchPull(number, "labeled", { login: "triager" }),
    });
    expect(github.labels(number)).toEqual([]);

    const late = label(world, number);
    const { head } = github.updatePull(number, {
      [FILE]: "model_repo: Org/Model\ntemprature: 1",
    });
    await world.begin(late);
    expect(stateOf(world, head)).toBeUndefined();
    await world.begin(label(world, number));
    expect(github.statuses(head)["paddock/preview"]).toMatchObject({
      state: "failure",
      description: expect.stringContaining(`${FILE}:2:1`),
    });
    expect(world.records()).toEqual({});
  });
});
