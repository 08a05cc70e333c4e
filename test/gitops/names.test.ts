// A file's name, as a client of the gateway sees it while the file changes.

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
  const ask = async () => {
    const { status, body, headers } = await gateway.call(
      "/v1/chat/completions",
      REQUEST,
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
  test("answers all through an edit that fails its gate and one that passes, and goes back on a revert", async () => {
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

    world.revert(edit.number);
    const { jobs } = await world.run();
    await eventually(() => seen.at(-1)).toBe("org-model_v1");
    expect(jobs.map(({ log }) => log).join()).not.toContain(
      "Waiting for the gateways",
    );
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
