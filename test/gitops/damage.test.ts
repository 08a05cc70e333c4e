import { describe, expect, test } from "vitest";
import { runGit } from "../support/github/repository.ts";
import { serve } from "../support/http.ts";
import { FAULTS, type Fault, proxyTo } from "../support/proxy.ts";
import { BUCKET, ownService, useWorlds, type World } from "../support/world.ts";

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
      [`records/services/${JSON.parse(intact).service.name}.json`]: null,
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
      [RECORD]: JSON.stringify({ ...JSON.parse(intact), format_version: 3 }),
    });
    expect(await plan()).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("Upgrade Paddock"),
    });
  });
});

/** Puts a proxy in front of the store. While `fault` is set, it meets every request. */
async function unreliableStore(world: World) {
  const store = { fault: undefined as Fault | undefined, requests: 0 };
  const endpoint = await serve(
    proxyTo(world.minio.endpoint, () => {
      store.requests += 1;
      return store.fault;
    }),
  );
  const url = `s3://${BUCKET}/${world.cluster.namespace}`;
  const settings = { store: { url, endpoint } };
  world.github.push({ "paddock.yaml": world.settingsWith({ settings }) });
  return store;
}

describe.skipIf(unavailable)("a bucket that is down", () => {
  test("holds up no revert, even beside a new submission, and is not taken for an empty one", async () => {
    const world = await start();
    const store = await unreliableStore(world);
    world.github.push({ "submissions/a.yaml": ownService(1) });
    const { number } = world.merge({ "submissions/b.yaml": ownService(2) });
    await world.run();
    const kept = world.records()["v1"];

    Object.assign(store, { fault: FAULTS.stalledRequest, requests: 0 });
    world.revert(number);
    world.merge({ "submissions/c.yaml": ownService(3) });
    const run = await world.begin();
    expect(store.requests, "the plan job's requests").toBe(0);
    const { status, outputs } = await run.start("reconcile").result;
    expect(status).toBe(0);
    expect(JSON.parse(outputs["findings"] ?? "")).toEqual([
      expect.stringMatching(/routing. The store did not answer in time/),
      expect.stringMatching(/notes of use. The store did not answer in time/),
      expect.stringMatching(/still stored. The store did not answer in time/),
    ]);
    expect(await world.cluster.services()).toEqual([kept.service.name]);
    expect(world.records()).toMatchObject({
      v2: { status: "torndown" },
      v3: { status: "pending", provisional_id: true },
    });
    expect(world.records()["v1"]).toEqual(kept);

    store.fault = undefined;
    expect((await run.rest()).failed).toEqual([]);
    await world.expectSettled(2);
    expect(world.records()["v3"]).not.toHaveProperty("provisional_id");
  });
});

test.skipIf(unavailable)(
  "while the store refuses the routing, an edit keeps the old service, and the pull request is told",
  async () => {
    const world = await start();
    const store = await unreliableStore(world);
    world.github.push({ "submissions/a.yaml": ownService(1) });
    await world.run();
    const pass = proxyTo(world.minio.endpoint, () => undefined);
    store.fault = (exchange) => {
      const { request, response } = exchange;
      return request.method === "PUT" && request.url?.includes("routing")
        ? FAULTS.denied(exchange)
        : pass(request, response);
    };
    const { number } = world.merge({ "submissions/a.yaml": ownService(2) });
    await world.run();
    expect(await world.cluster.services()).toHaveLength(2);
    expect(world.comment(number)).toMatch(
      /Not routed[^]*Could not update the gateway's routing/,
    );

    store.fault = undefined;
    await world.followUp();
    await world.expectSettled(1);
    expect(world.comment(number)).toContain("✅ Deployed");
  },
);

describe.skipIf(unavailable)("the id of a lost record", () => {
  const FILE = "submissions/a.yaml";

  test("is not given again after a force-push, even if the plan job cannot reach the store", async () => {
    const world = await start();
    const { github } = world;
    const store = await unreliableStore(world);
    const empty = github.tip();
    const forcePush = () =>
      runGit(github.bare, ["update-ref", "refs/heads/main", empty]);
    github.push({ [FILE]: ownService(1) });
    await world.run();
    expect(runGit(github.bare, ["log", "-1", "--format=%B"])).toMatch(
      /\n\n\[skip ci\]\s+$/,
    );

    forcePush();
    const pull = github.openPull({ [FILE]: ownService(2) });
    expect((await world.check(pull)).summary).toContain("org-model_v2");
    github.merge(pull.number);
    expect(
      JSON.parse((await world.terminal(["plan", "--json"])).stdout).changes,
    ).toMatchObject([{ id: "org-model_v2" }]);

    store.fault = FAULTS.denied;
    const run = await world.begin();
    expect(run.legs).toMatchObject([{ ids: "org-model_v1", upload: true }]);
    store.fault = undefined;
    await run.rest();
    await world.followUp();
    await world.expectSettled(1);
    expect(world.states()).toEqual({ v1: "torndown", v2: "deployed" });
    expect(world.records()["v1"]).not.toHaveProperty("stress");
  });

  test("is not given again after a deletion long ago, and is not stressed while the store cannot confirm it", async () => {
    const world = await start();
    const { github } = world;
    const store = await unreliableStore(world);
    github.push({ "records/org-model_v4.json": "{}" });
    github.push({ "records/org-model_v4.json": null });
    // Deeper than the first fetch goes.
    for (let commit = 0; commit < 50; commit += 1) {
      github.push({});
    }
    github.push({ [FILE]: ownService(1) });
    const atResults =
      (fault: Fault): Fault =>
      (exchange) =>
        exchange.request.url?.includes("results")
          ? fault(exchange)
          : proxyTo(world.minio.endpoint, () => undefined)(
              exchange.request,
              exchange.response,
            );
    store.fault = atResults(FAULTS.fullDisk);
    await world.run();
    expect(world.records()["v5"].failure.message).toContain(
      "no earlier model had the id org-model_v5",
    );

    // Credentials that were made for the release may be unable to list the results.
    store.fault = atResults(FAULTS.denied);
    await world.run();
    await world.followUp();
    expect(world.states()).toEqual({ v5: "deployed" });
  });
});
