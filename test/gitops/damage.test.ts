import { describe, expect, test } from "vitest";
import { ownService, useWorlds, type World } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const RECORD = "records/org-model_v1.json";

/** Two deployed versions with a service each. The second came from the returned pull request. */
async function twoServices() {
  const world = await start({ files: { "submissions/a.yaml": ownService(1) } });
  await world.run();
  const { number } = world.merge({ "submissions/b.yaml": ownService(2) });
  await world.run();
  await world.expectSettled(2);
  return { world, number, intact: world.github.read(RECORD) ?? "" };
}

const alertOf = ({ github }: World) => github.issues.at(-1)?.body;

describe.skipIf(unavailable)("a damaged record", () => {
  test("stops neither another version's revert nor its own, and the operator is told", async () => {
    const { world, number, intact } = await twoServices();
    const { github, cluster } = world;
    const before = github.tip();
    github.push({ [RECORD]: intact.slice(0, 200), "records/gc.json": "{" });
    github.push({ [RECORD]: "" });
    world.revert(number);
    expect((await world.run({ scheduled: true })).failed).toEqual([]);
    expect(await cluster.services()).toEqual([JSON.parse(intact).service.name]);
    expect(world.manifests()).toHaveLength(1);
    expect(cluster.startedPods).toHaveLength(2);
    expect(alertOf(world)).toContain(`git checkout ${before} -- ${RECORD}`);
    expect(alertOf(world)).toContain("records/gc.json is damaged");

    world.merge({ "submissions/a.yaml": null });
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(0);
    expect(world.states()).toEqual({ v1: "torndown", v2: "torndown" });
  });

  test("with no intact copy keeps its service, its weights and its id", async () => {
    const { world, number, intact } = await twoServices();
    const { github, cluster } = world;
    const lost = "records/org-model_v7.json";
    // As after a force-push: the service's only record has never been readable.
    github.push({
      [RECORD]: null,
      "submissions/a.yaml": null,
      [lost]: intact.slice(0, 200),
    });
    world.revert(number);
    expect((await world.run({ scheduled: true })).failed).toEqual([]);
    expect(await cluster.services()).toEqual([JSON.parse(intact).service.name]);
    expect(world.manifests()).toHaveLength(1);
    expect(alertOf(world)).toContain(
      `${lost} is damaged, and git's history has no intact copy`,
    );
    const keys = await world.storedKeys();
    const gc = await world.terminal(["gc", "--grace-days", "0", "--json"]);
    expect(JSON.parse(gc.stdout).troubles).toEqual([
      expect.stringContaining(`${lost} is damaged`),
    ]);
    expect(await world.storedKeys()).toEqual(keys);

    world.merge({ "submissions/a.yaml": ownService(1) });
    await world.run();
    github.push({ [lost]: null });
    await world.expectSettled(1);
    expect(world.states()).toEqual({ v2: "torndown", v8: "deployed" });
    expect(cluster.startedPods).toHaveLength(2);
  });

  test("is not one with a byte order mark and CRLF, or one of a newer format", async () => {
    const world = await start({
      files: { "submissions/a.yaml": ownService(1) },
    });
    await world.run();
    const intact = world.github.read(RECORD) ?? "";
    const plan = () => world.terminal(["plan", "--json"]);
    world.github.push({ [RECORD]: `\uFEFF${intact.replaceAll("\n", "\r\n")}` });
    expect(JSON.parse((await plan()).stdout)).toEqual({
      changes: [],
      troubles: [],
    });

    world.github.push({
      [RECORD]: JSON.stringify({ ...JSON.parse(intact), format_version: 2 }),
    });
    expect(await plan()).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("Upgrade Paddock"),
    });
  });
});
