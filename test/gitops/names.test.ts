// A file's name, as a client of the gateway sees it while the file changes.

import { range } from "es-toolkit";
import { describe, expect, onTestFinished, test } from "vitest";
import { PATIENTLY, startGateway } from "../support/gateway.ts";
import {
  BUCKET,
  type World,
  type WorldOptions,
  eventually,
  ownService,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/support.yaml";
const REQUEST = {
  model: "support",
  messages: [{ role: "user", content: "Hello" }],
};
const POLL_S = 1;

async function deployed(options: WorldOptions = {}) {
  const settings = {
    gateway: { poll_s: POLL_S, url: "https://models.example/" },
  };
  const world = await start({ ...options, settings });
  const { number } = world.merge({ [FILE]: ownService(1) });
  expect((await world.run()).failed).toEqual([]);
  const gateway = await startGateway({
    store: `s3://${BUCKET}/${world.cluster.namespace}`,
    env: world.minio.env,
    settings: { poll_s: POLL_S },
  });
  const ask = async (user?: string) => {
    const { status, body, headers } = await gateway.call(
      "/v1/chat/completions",
      { ...REQUEST, user },
    );
    return status === 200
      ? String(body.model)
      : `${status}, retry after ${headers.get("retry-after")}`;
  };
  return { world, gateway, number, ask };
}

/** Calls all the time, with slow replies so that one is always open. `seen` gets each change in the outcome. */
function keepAsking({ cluster }: World, ask: () => Promise<string>) {
  const seen: string[] = [];
  const stopping = new AbortController();
  cluster.replyDelayMs = 200;
  const asking = (async () => {
    while (!stopping.signal.aborted) {
      const outcome = await ask();
      seen.push(...(outcome === seen.at(-1) ? [] : [outcome]));
    }
  })();
  onTestFinished(() => {
    stopping.abort();
    return asking;
  });
  return seen;
}

describe.skipIf(unavailable)("a name", () => {
  test("answers all through an edit that fails its gate and one that passes, and through a revert whose source is gone", async () => {
    const { world, gateway, number, ask } = await deployed();
    expect(world.comment(number)).toMatch(
      /curl 'https:\/\/models.example\/v1\/chat\/completions' .*"model":"support"/,
    );
    const seen = keepAsking(world, ask);
    world.cluster.reply = ({ temperature }) =>
      temperature === 0.02 ? "" : " Hello there.";
    world.merge({ [FILE]: ownService(2) });
    await world.run();
    expect(world.records()["v2"].failure.stage).toBe("stress");
    world.merge({ [FILE]: ownService(1) });

    const edit = world.merge({ [FILE]: ownService(3) });
    expect((await world.run()).failed).toEqual([]);
    await world.expectSettled(1);
    await eventually(() => seen).toEqual(["org-model_v1", "org-model_v3"]);
    // Not even a request that the gateway then sent to the successor.
    expect((await gateway.call("/metrics")).text).toContain(
      "model_failures_total 0\n",
    );

    world.hub.lost.push(world.hub.commit);
    const { stress } = world.records()["v1"];
    const requests = world.hub.requests.length;
    const revert = world.revert(edit.number);
    expect((await world.run()).failed).toEqual([]);
    await eventually(() => seen).toEqual([
      "org-model_v1",
      "org-model_v3",
      "org-model_v1",
    ]);
    await world.expectSettled(1);
    expect(world.records()["v1"].stress).toEqual(stress);
    expect(world.hub.requests).toHaveLength(requests);
    expect(world.comment(revert.number)).toContain(
      "It came back without being measured again",
    );
  });

  test("goes back to a standby with no new pod, no prompt of Paddock's and no failed request", async () => {
    const { world, ask } = await deployed();
    const { cluster } = world;
    const edit = world.merge({
      [FILE]: `${ownService(2)}rollout: {standby_minutes: 60}\n`,
    });
    await world.run();
    expect(world.comment(edit.number)).toContain("On standby: `org-model_v1`");
    await eventually(ask).toBe("org-model_v2");
    const sent = cluster.completions.length;
    let asked = 0;
    const seen = keepAsking(world, () => ((asked += 1), ask()));

    const revert = world.github.revert(edit.number);
    expect((await world.check(revert)).summary).toContain(
      "Its service is running, so it serves at once.",
    );
    world.github.merge(revert.number);
    const begun = performance.now();
    const syncing = world.terminal(["sync"]);
    await eventually(() => seen).toEqual(["org-model_v2", "org-model_v1"]);
    process.stderr.write(
      `The name moved ${Math.round(performance.now() - begun)} ms after sync began, with a poll of ${POLL_S} s.\n`,
    );
    expect((await syncing).status).toBe(0);
    await world.expectSettled(1);
    expect([seen.length, cluster.startedPods.length]).toEqual([2, 2]);
    expect(cluster.completions.length - sent).toBeLessThanOrEqual(asked);
  });

  test("is shared with a canary, which keeps its users, and whose failures go to the other side", async () => {
    const { world, ask } = await deployed();
    const withPercent = (percent: number) => ({
      [FILE]: `${ownService(2)}rollout: {percent: ${percent}}\n`,
    });
    const canaryUsers = async () => {
      const ids = await Promise.all(
        range(60).map((user) => ask(`user ${user}`)),
      );
      expect(ids.filter((id) => !id.startsWith("org-model_v"))).toEqual([]);
      return range(60).filter((user) => ids[user] === "org-model_v2");
    };
    const pull = world.github.openPull(withPercent(20));
    expect((await world.check(pull)).summary).toContain(
      "it gets 20% of the name's requests, and org-model_v1 the rest",
    );
    world.github.merge(pull.number);
    await world.run();
    expect(world.comment(pull.number)).toContain("It gets 20% of the requests");
    await eventually(async () => (await canaryUsers()).length).toBeGreaterThan(
      4,
    );
    const few = await canaryUsers();
    expect(few.length).toBeLessThan(22);

    const raise = world.merge(withPercent(60));
    expect((await world.run()).jobs).toHaveLength(3);
    expect(world.comment(raise.number)).toContain(
      "It gets 60% of the requests",
    );
    await eventually(async () => (await canaryUsers()).length).toBeGreaterThan(
      26,
    );
    expect(await canaryUsers()).toEqual(expect.arrayContaining(few));

    const promotion = world.github.openPull({
      [FILE]: `${ownService(2, { replicas: 2 })}rollout: {standby_minutes: 5}\n`,
    });
    expect((await world.check(promotion)).summary).toMatch(
      /2 replicas.*org-model_v2 the whole name, and org-model_v1 no more requests/,
    );

    const promoted = world.merge({
      [FILE]: `${ownService(2)}rollout: {standby_minutes: 5}\n`,
    });
    await world.run();
    expect(world.comment(promoted.number)).toMatch(
      /Deployed: `org-model_v2`[^]*On standby: `org-model_v1`/,
    );
    const demoted = world.merge(withPercent(60));
    await world.run();
    expect(world.comment(demoted.number)).toMatch(
      /^\| `org-model_v2`.*It gets 60% of its name/m,
    );

    const { name } = world.records()["v2"].service;
    world.cluster.behave = (service) =>
      service.name === name ? "crash" : "ready";
    await eventually(canaryUsers).toEqual([]);
  });

  test("answers 503 under replace, until the next version has passed", async () => {
    const { world, ask } = await deployed({
      cluster: { replace: true, max_gpus: 1 },
    });
    world.cluster.behave = () =>
      world.cluster.startedPods.length > 1 ? "starting" : "ready";
    world.merge({ [FILE]: ownService(2) });
    const running = world.run();
    await eventually(ask).toBe("503, retry after 5");
    world.cluster.behave = () => "ready";
    expect((await running).failed).toEqual([]);
    await expect.poll(ask, PATIENTLY).toBe("org-model_v2");
  });
});
