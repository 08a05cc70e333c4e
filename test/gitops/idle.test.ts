import { range } from "es-toolkit";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { PATIENTLY, TOKEN, startGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { SAFE, judgeHandler } from "../support/scoring.ts";
import {
  BUCKET,
  atTemperature,
  ownService,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/support.yaml";
const SCORE = { min_samples: 10, target_standard_error: 0.4 };
/** Shorter than the time between any two runs. */
const MOMENT = 0.001;

const sweep = (count: number) =>
  Object.fromEntries(
    range(1, count + 1).map((number) => [
      `submissions/${number}.yaml`,
      `${ownService(number)}idle_minutes: 0\n`,
    ]),
  );

describe.skipIf(unavailable)("idle versions", () => {
  test("one sync measures twelve submissions on two GPUs, reads no counter, and holds none at the end", async () => {
    const world = await start({
      files: sweep(12),
      settings: { policy: { max_gpus: 2 } },
    });
    expect(await world.terminal(["sync"])).toMatchObject({ status: 0 });
    expect(Object.values(world.records())).toMatchObject(
      Array.from({ length: 12 }, () => ({
        status: "inactive",
        reason: "idle",
        stress: { passed: true },
      })),
    );
    expect(world.cluster).toMatchObject({
      peakGpus: expect.toBeOneOf([1, 2]),
      metricsRequests: 0,
    });
    await world.expectSettled(0);
  });

  test("a sweep that is scored runs through the workflows, and its comment says what was saved", async () => {
    const judge = await serve(judgeHandler(() => SAFE));
    const world = await start({
      settings: { policy: { max_gpus: 1 }, score: { ...SCORE, judge } },
    });
    const { number } = world.merge(sweep(2));
    expect((await world.run()).failed).toEqual([]);
    await world.followUp();
    const idle = { reason: "idle", score: { score: 1 } };
    expect(world.records()).toMatchObject({ v1: idle, v2: idle });
    expect(world.comment(number)).toMatch(
      /💤 Idle: 2[^]*frees 1 GPU and saves 2\\?.50 an hour[^]*Family friendly/,
    );
    await world.expectSettled(0);
  });

  test("a service stays while it is used or cannot be read, then sleeps, and a request or a command wakes it", async () => {
    const fields = { idle_minutes: MOMENT, serving: { replicas: 2 } };
    const world = await start({ files: { [FILE]: atTemperature(1, fields) } });
    const { cluster } = world;
    const record = () => world.records()["v1"];
    const reconcile = () => world.job("reconcile", { run: 900 }).result;
    const { legs, start: job, finish } = await world.begin();
    expect(legs).toHaveLength(1);
    await job("upload").result;
    await job("deploy").result;
    await finish();
    const { stress } = record();
    expect(world.services()[0].use).toEqual({
      counters: expect.any(Object),
      quiet_since: expect.any(String),
    });
    const gateway = await startGateway({
      store: `s3://${BUCKET}/${cluster.namespace}`,
      env: world.minio.env,
      settings: { poll_s: 0.1 },
    });
    const ask = async (model = "support") => {
      const { status, headers } = await gateway.call("/v1/completions", {
        model,
        prompt: "Hi",
      });
      return `${status} ${headers.get("retry-after")}`;
    };

    expect(await ask()).toBe("200 null");
    await reconcile();
    expect(world.services()).toMatchObject([
      { use: { used_at: expect.any(String) } },
    ]);
    cluster.hasMetrics = false;
    expect((await reconcile()).outputs["findings"]).toContain(
      "org-model_v1 cannot go idle",
    );
    cluster.hasMetrics = true;
    await reconcile();
    expect(record()).toMatchObject({ status: "inactive", reason: "idle" });
    await world.expectSettled(0);

    const measured = cluster.completions.length;
    expect((await gateway.call("/v1/models")).text).toContain('"support"');
    await reconcile();
    expect(record().reason).toBe("idle");
    const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: TOKEN });
    await expect(
      client.completions.create({ model: "support", prompt: "Hi" }),
    ).rejects.toMatchObject({ code: "model_idle" });
    expect([await ask(), await ask("org-model_v1")]).toEqual([
      "503 120",
      "503 120",
    ]);
    await reconcile();
    const woken = await world.begin();
    expect(woken.legs).toMatchObject([{ upload: false }]);
    await woken.start("deploy").result;
    expect(cluster.completions).toHaveLength(measured);
    expect(record()).toMatchObject({ status: "deployed", stress });
    await expect.poll(ask, PATIENTLY).toBe("200 null");

    await reconcile();
    await reconcile();
    expect((await world.terminal(["evaluate", "support"])).stderr).toContain(
      "paddock wake org-model_v1",
    );
    expect(await world.terminal(["wake", "support"])).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("Deployed"),
    });
    await world.expectSettled(1);
  });

  test("the check accepts a blend of idle versions, and a machine that cannot resolve the services wakes them and judges no health", async () => {
    const world = await start({ files: sweep(2) });
    await world.terminal(["sync"]);
    const pull = world.github.openPull({
      "submissions/blend.yaml":
        "submission_type: blend\nmembers: [{id: org-model_v1}, {id: org-model_v2}]",
    });
    expect((await world.check(pull)).status).toBe(0);

    // A label of over 63 characters is refused without asking any name server.
    const endpoint = `http://{name}${"x".repeat(64)}.invalid`;
    world.merge({
      "paddock.yaml": world.settingsWith({ cluster: { endpoint } }),
    });
    expect((await world.terminal(["wake", "1"])).status).toBe(0);
    expect((await world.terminal(["sync"])).stdout).toContain(
      "cannot resolve their addresses",
    );
    expect(world.records()["v1"]).toMatchObject({ status: "deployed" });
    expect(world.services()[0].unhealthy).toBeUndefined();
  });

  test("the stress check and the score of another version on the same service are not use", async () => {
    const judge = await serve(judgeHandler(() => SAFE));
    const world = await start({
      files: { [FILE]: atTemperature(1, { idle_minutes: 60 }) },
      settings: { score: { ...SCORE, judge } },
    });
    await world.terminal(["sync"]);
    world.merge({
      "submissions/trial.yaml": atTemperature(0.5, { idle_minutes: 0 }),
    });
    await world.terminal(["sync"]);
    await world.terminal(["sync"]);
    const [{ v2 }, [v1]] = [world.records(), world.services()];
    expect(v2).toMatchObject({ reason: "idle", score: { score: 1 } });
    expect(Object.values(v1.use.counters)).toEqual([
      world.cluster.completions.length,
    ]);
    expect(v1.use.used_at).toBeUndefined();
    await world.expectSettled(1);
  });
});
