import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { connect } from "node:net";
import { Ajv2020 } from "ajv/dist/2020.js";
import { request } from "undici";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { S3Objects } from "#adapters/s3/objects.ts";
import { BattleSeal } from "#apps/gateway/battle-seal.ts";
import { drawBattle } from "#apps/gateway/models/matchmaking.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { seededRandom } from "#base/statistics.ts";
import { DAY_MS } from "#base/units.ts";
import {
  limitsOf,
  transferSchema,
} from "#model/weights/recipe/transfer-limits.ts";
import { LEADERBOARD_KEY } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { ROUTING_KEY } from "#pipeline/arena/leaderboard/routing.ts";
import { SINGLE_VOTES } from "#pipeline/record/store-keys.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import {
  ANT,
  CATERPILLAR,
  NAMES,
  arena,
  HELLO,
  OWN_TEMPLATE,
  PATIENTLY,
  SECRET,
  TOKEN,
  leaderboardOf,
  routingOf,
} from "../../support/gateway.ts";
import { findMinio, startMinio } from "../../support/minio.ts";
import { paddock, scratchFolder } from "../../support/paddock.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

function times<T>(length: number, make: () => Promise<T>) {
  return Promise.all(Array.from({ length }, make));
}

const count = (store: ObjectStore) =>
  readVotes(store, { compacts: false, now: Date.now() });
const program = findMinio();

describe.skipIf(program === undefined)("with a bucket", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  beforeAll(async () => {
    minio = await startMinio(program ?? "", "arena");
    Object.assign(process.env, minio.env, {
      AWS_SESSION_TOKEN: "",
      AWS_EC2_METADATA_DISABLED: "true",
    });
  });
  afterAll(() => minio.stop());

  function bucketArena() {
    const limits = limitsOf(transferSchema.parse({}));
    const access = { endpoint: minio.endpoint, region: "us-east-1", limits };
    const store = new S3Objects(
      `s3://arena/${randomUUID()}`,
      access,
      new AbortController().signal,
    );
    return arena(store, minio.env);
  }

  test("two replicas count one vote once, and reject forged or expired battle ids", async () => {
    const { store, start } = await bucketArena();
    const [one, other] = await Promise.all([start(), start()]);
    const { id, reply_a } = (await one.battle()).body;
    const votes = await Promise.all(
      [one, other].flatMap((replica) =>
        ["model_a", "model_b"].map((winner) => replica.vote(id, winner)),
      ),
    );
    expect(["200,409,200,409", "409,200,409,200"]).toContain(
      votes.map(({ status }) => status).join(),
    );
    const { winner, model_a } =
      votes.find(({ status }) => status === 200)?.body ?? {};
    expect(reply_a).toBe(`${model_a.id} says 0`);
    expect((await other.vote(`${id}=`, winner)).status).toBe(200);
    expect((await other.vote(`${id}=`, "tie")).status).toBe(409);

    const battle = {
      model_a: ANT,
      model_b: CATERPILLAR,
      expires_ms: Date.now() + DAY_MS,
      reward_outage: false,
    };
    const altered = [0, 40, id.length - 5].map(
      (at) => id.slice(0, at) + (id[at] === "A" ? "B" : "A") + id.slice(at + 1),
    );
    for (const forged of [
      ...altered,
      id.slice(0, -4),
      "x",
      new BattleSeal(TOKEN).seal(battle),
    ]) {
      expect((await one.vote(forged, "tie")).status).toBe(404);
    }
    const expired = new BattleSeal(SECRET).seal({
      ...battle,
      expires_ms: Date.now() - 1,
    });
    expect((await one.vote(expired, "tie")).status).toBe(410);
    expect((await count(store)).tally.battles).toBe(1);
  });

  test("kill -9 under load loses no acknowledged vote", async () => {
    const { store, start } = await bucketArena();
    const gateway = await start();
    const acknowledged: string[] = [];
    await times(8, async () => {
      for (let turn = 0; turn < 100 && !gateway.child.killed; turn += 1) {
        const id = (await gateway.battle().catch(() => undefined))?.body.id;
        const vote = await gateway.vote(id, "tie").catch(() => undefined);
        if (vote?.status === 200 && acknowledged.push(id) === 50) {
          gateway.child.kill("SIGKILL");
        }
      }
    });
    expect(gateway.child.killed).toBe(true);

    const stored = (await store.list(SINGLE_VOTES)).map(({ key }) => key);
    const seal = new BattleSeal(SECRET);
    expect(stored).toEqual(
      expect.arrayContaining(
        acknowledged.map(
          (id) => `${SINGLE_VOTES}${seal.open(id)?.battle}.json`,
        ),
      ),
    );
    await times(2, () =>
      readVotes(store, { compacts: true, now: Date.now() + DAY_MS }),
    );
    expect((await count(store)).tally.battles).toBeGreaterThanOrEqual(
      stored.length,
    );
    expect((await count(store)).tally.battles).toBeLessThanOrEqual(
      acknowledged.length + 8,
    );
  });
});

test("follows the snapshot without a restart, and keeps the last good one", async () => {
  const { store, route, start } = await arena();
  await store.remove(ROUTING_KEY);
  const gateway = await start({ awaitsReady: false });
  const metrics = async () => (await gateway.call("/metrics")).text;
  const log = () => gateway.output.stderr;
  expect((await gateway.call("/health")).status).toBe(200);
  expect((await gateway.call("/ready")).status).toBe(503);
  expect((await gateway.call("/leaderboard")).status).toBe(404);

  const late = { ...route("late_v1"), weights: { url: scratchFolder() } };
  await store.write(ROUTING_KEY, routingOf([...NAMES.map(route), late]));
  await expect.poll(gateway.models, PATIENTLY).toEqual(NAMES);
  await expect
    .poll(log, PATIENTLY)
    .toMatch(/late_v1 cannot be served.*no tokenizer.json/);
  expect((await gateway.chat("late_v1")).status).toBe(503);
  writeTokenizer(late.weights.url);
  await expect.poll(gateway.models, PATIENTLY).toContain("late_v1");
  expect(await metrics()).toContain("paddock_gateway_tokenizers 1\n");

  rmSync(`${store.location}weights`, { recursive: true });
  await store.write(ROUTING_KEY, routingOf([route("new_v1")]));
  await expect.poll(gateway.models, PATIENTLY).toEqual(["new_v1"]);
  expect(await metrics()).toContain("paddock_gateway_tokenizers 1\n");
  expect((await gateway.chat(ANT)).status).toBe(404);
  expect((await gateway.battle()).status).toBe(503);

  await store.write(ROUTING_KEY, '{"format_version": 1, "mod');
  await expect.poll(log, PATIENTLY).toContain("routing.json is damaged");
  expect(await metrics()).toContain("paddock_gateway_routing_stale 1\n");
  expect((await gateway.chat("new_v1")).body.reply).toBe("new_v1 says 0");
});

test("serves through an outage of the store, but acknowledges no vote", async () => {
  const { store, start } = await arena();
  const gateway = await start();
  rmSync(`${store.location}arena`, { recursive: true });
  await store.write("arena", "a file in the folder's way");
  await expect
    .poll(() => gateway.output.stderr, PATIENTLY)
    .toMatch(/ENOTDIR.*routing/);
  const { id } = (await gateway.battle()).body;
  const failed = await gateway.vote(id, "tie");
  expect(failed.status).toBe(503);
  expect(failed.text).not.toMatch(/_v1/);
  await store.remove("arena");
  expect((await gateway.vote(id, "tie")).status).toBe(200);
});

test("routes blends by weight, truncates, and favours models with few battles", async () => {
  const { engine, store, route, start } = await arena();
  const members = [
    { id: ANT, weight: 4 },
    { id: CATERPILLAR, weight: 1 },
  ];
  const models = [...NAMES, "new_v1"].map(route);
  await store.write(
    ROUTING_KEY,
    routingOf(models, [{ id: "blend-0123abcd_v1", name: "Mix", members }]),
  );
  await store.write(
    LEADERBOARD_KEY,
    leaderboardOf(
      NAMES.map((id) => ({ submission_id: id, num_battles: 5000 })),
    ),
  );
  // One service may hold only half of the places, and all these requests may be open at once.
  const gateway = await start({ settings: { max_concurrent: 1000 } });

  // Each bound is five standard deviations or more from what is expected.
  const chats = await times(200, () => gateway.chat("blend-0123abcd_v1"));
  const ofAnt = chats.filter(
    ({ body }) => body.model === ANT && body.reply.startsWith(ANT),
  );
  expect(ofAnt.length).toBeGreaterThan(130);
  expect(ofAnt.length).toBeLessThan(190);
  const votes = await times(100, async () =>
    gateway.vote((await gateway.battle()).body.id, "tie"),
  );
  const betweenNew = votes.filter(
    ({ text }) => text.includes("blend-0123abcd_v1") && text.includes("new_v1"),
  );
  expect(betweenNew.length).toBeGreaterThan(50);

  const content = `${"old ".repeat(500)}{bot_name}`;
  const long = await gateway.chat(ANT, {
    messages: [{ role: "user", content }],
  });
  expect(long.body.prompt_tokens).toBe(1024);
  expect(engine.prompts.at(-1)).toMatch(/old \{bot_name\}\nBot:$/);
});

test("sides are random, and a blend keeps its weights against every opponent", () => {
  const [a, b] = [
    { id: "a", weight: 9 },
    { id: "b", weight: 1 },
  ];
  const contenders = [
    { id: "a", members: [a] },
    { id: "b", members: [b] },
    { id: "mix", members: [a, b] },
    { id: "other mix", members: [a, b] },
  ];
  const counts = { budget: 10, battles: new Map([["b", 10]]) };
  const random = seededRandom(1);
  const battles = Array.from(
    { length: 10_000 },
    () => drawBattle(contenders, counts, random) ?? [],
  );
  expect(battles.filter(([one, other]) => one?.id === other?.id)).toEqual([]);
  const onSide = (side: number) =>
    battles.filter((sides) => sides[side]?.id === "b").length;
  expect(onSide(0) / onSide(1)).toBeCloseTo(1, 0.6);
  for (const opponent of ["a", "b", "other mix"]) {
    const blendSides = battles
      .filter((sides) => sides.some(({ id }) => id === opponent))
      .flatMap((sides) => sides.filter(({ id }) => id === "mix"));
    const ofA = blendSides.filter(({ member }) => member === a);
    expect(ofA.length / blendSides.length, `against ${opponent}`).toBeCloseTo(
      0.9,
      1,
    );
  }
  expect(drawBattle(contenders.slice(0, 1), counts)).toBeUndefined();
});

test("says how a reply was picked, and does not rate a battle held during a reward model outage", async () => {
  const { engine, store, route, start } = await arena();
  const reward = rewardModelSchema.parse(engine.url);
  await store.write(
    ROUTING_KEY,
    routingOf([{ ...route(ANT), reward }, route(CATERPILLAR)]),
  );
  const gateway = await start();
  expect((await gateway.chat(ANT)).body).toMatchObject({
    reply: "ant_v1 says 2",
    pick: "reward",
  });
  expect((await gateway.chat(CATERPILLAR)).body.pick).toBe("unconfigured");
  const before = await gateway.battle();
  engine.down.add("reward");
  expect((await gateway.chat(ANT)).body).toMatchObject({
    reply: "ant_v1 says 0",
    pick: "outage",
  });
  const during = await gateway.battle();
  engine.down.clear();
  expect((await gateway.vote(before.body.id, "tie")).body.rated).toBe(true);
  expect((await gateway.vote(during.body.id, "tie")).body.rated).toBe(false);
  const { tally, leftOut } = await count(store);
  expect([tally.battles, leftOut]).toEqual([1, 1]);
});

test("a battle reveals nothing of its models, even when they fail", async () => {
  const { engine, store, route, start } = await arena();
  await store.write(ROUTING_KEY, routingOf([...NAMES, "bee_v1"].map(route)));
  engine.textOf = () => "Hi";
  const gateway = await start();
  const battles = await times(20, () => gateway.battle());
  expect(new Set(battles.map(({ text }) => text.length)).size).toBe(1);
  engine.down.add(ANT);
  const around = await times(20, () => gateway.battle());
  expect(around.filter(({ status }) => status !== 200)).toEqual([]);
  const unfit = await gateway.battle({ ...HELLO, bot_name: "B".repeat(2000) });
  engine.down.add("bee_v1");
  const failed = await gateway.battle();
  expect([failed.status, unfit.text]).toEqual([502, failed.text]);

  for (const { text, headers, body } of [
    ...battles,
    failed,
    await gateway.call("/metrics"),
  ]) {
    const seen = [
      text,
      ...headers,
      Buffer.from(body?.id ?? "", "base64url"),
    ].join();
    expect(seen).not.toMatch(/ant_v1|bee_v1|caterpillar|127\.0/);
  }
  expect(gateway.output.stderr).toContain("bee_v1 is down");
});

test("answers as its OpenAPI description says, and keeps its metric labels bounded", async () => {
  const { store, route, publish, start } = await arena();
  await publish([route(ANT), { ...route(CATERPILLAR), ...OWN_TEMPLATE }]);
  await store.write(LEADERBOARD_KEY, leaderboardOf([{ submission_id: ANT }]));
  const gateway = await start();
  const { paths } = (await gateway.call("/openapi.json")).body;
  const battle = await gateway.battle();
  const answers = {
    "/models": await gateway.call("/models"),
    "/models/{id}/chat": await gateway.chat(ANT),
    "/battles": battle,
    "/battles/{id}/vote": await gateway.vote(battle.body.id, "tie"),
    "/leaderboard": await gateway.call("/leaderboard"),
    "/v1/models": await gateway.call("/v1/models"),
    "/v1/models/{id}": await gateway.call(`/v1/models/${ANT}`),
    "/v1/chat/completions": await gateway.call("/v1/chat/completions", {
      model: ANT,
      messages: [{ role: "user", content: "Hello" }],
    }),
    "/v1/completions": await gateway.call("/v1/completions", {
      model: ANT,
      prompt: "Once",
    }),
    "/v1/responses": await gateway.call("/v1/responses", {
      model: CATERPILLAR,
    }),
    "/v1/messages": await gateway.call("/v1/messages", { model: CATERPILLAR }),
    "/v1/messages/count_tokens": await gateway.call(
      "/v1/messages/count_tokens",
      { model: CATERPILLAR },
    ),
  };
  expect(Object.keys(paths)).toEqual(Object.keys(answers));
  const ajv = new Ajv2020({ validateFormats: false, strictTuples: false });
  for (const [path, { status, body }] of Object.entries(answers)) {
    expect(status).toBe(200);
    const { responses } = paths[path].get ?? paths[path].post;
    ajv.validate(responses[200].content["application/json"].schema, body);
    expect(ajv.errors).toBeNull();
  }
  const takes = ajv.compile(
    paths["/battles"].post.requestBody.content["application/json"].schema,
  );
  expect([takes(HELLO), takes({})]).toEqual([true, false]);

  expect((await gateway.call("/unheard-of")).status).toBe(404);
  await gateway.chat("unheard-of");
  const { text } = await gateway.call("/metrics");
  expect(text).toContain(
    'seconds_count{route="/models/:id/chat",status="404"} 1',
  );
  expect(text).not.toContain("unheard-of");
});

describe("limits", () => {
  test.each([
    [{}, "PADDOCK_GATEWAY_TOKEN is not set"],
    [{ PADDOCK_GATEWAY_TOKEN: TOKEN }, "PADDOCK_GATEWAY_SECRET is not set"],
    [{ PADDOCK_GATEWAY_TOKEN: "short" }, "shorter than 16"],
    [
      { PADDOCK_GATEWAY_TOKEN: SECRET, PADDOCK_GATEWAY_SECRET: SECRET },
      "equals the token",
    ],
  ])(
    "does not start on a non-loopback address with %j",
    async (env, message) => {
      // If the secrets check were broken, the invalid store URL would still stop the gateway before it listened.
      const { status, stderr } = await paddock(
        ["gateway", "--host=0.0.0.0", "--port=0", "--store=s3://"],
        {
          env: {
            PADDOCK_GATEWAY_TOKEN: "",
            PADDOCK_GATEWAY_SECRET: "",
            ...env,
          },
        },
      );
      expect([status, stderr]).toEqual([1, expect.stringContaining(message)]);
    },
  );

  test("without a token, other sites and other host names are refused", async () => {
    const { url } = await (
      await arena()
    ).start({ env: { PADDOCK_GATEWAY_TOKEN: "" } });
    const statuses = [
      {},
      { origin: url },
      { origin: "https://elsewhere.example" },
      { origin: "null" },
      { host: "localhost.elsewhere.example" },
      { "sec-fetch-site": "cross-site" },
    ].map(
      async (headers) =>
        (await request(`${url}/models`, { headers })).statusCode,
    );
    expect(await Promise.all(statuses)).toEqual([200, 200, 403, 403, 403, 403]);
  });

  test("enforces the token, the body limits and the rate limit", async () => {
    const settings = {
      max_body_kib: 1,
      requests_per_minute: 5,
      trusted_proxies: 1,
    };
    const { call, battle } = await (await arena()).start({ settings });
    for (const path of ["/models", "/leaderboard", "/metrics"]) {
      expect(
        (await call(path, undefined, { authorization: `Bearer ${SECRET}` }))
          .status,
      ).toBe(401);
    }
    expect((await battle({ ...HELLO, memory: "x".repeat(1024) })).status).toBe(
      413,
    );
    expect(
      (await call("/battles", HELLO, { "content-type": "text/plain" })).status,
    ).toBe(415);
    expect((await call("/battles", "{")).status).toBe(400);
    expect(
      (await battle({ messages: [{ role: "cat", text: "" }] })).body.error
        .message,
    ).toMatch(/^messages\[0\]\.role: /);
    expect((await battle()).status).toBe(200);
    const tooMany = await battle();
    expect([tooMany.status, tooMany.headers.has("retry-after")]).toEqual([
      429,
      true,
    ]);

    const statuses = [];
    for (let claim = 0; claim < 6; claim += 1) {
      const headers = { "x-forwarded-for": `192.0.2.${claim}, 198.51.100.1` };
      statuses.push((await call("/models", undefined, headers)).status);
    }
    expect(statuses).toEqual([200, 200, 200, 200, 200, 429]);
    expect((await call("/ready")).status).toBe(200);
  });

  test("times out slow clients and slow models", async () => {
    const { start, hold } = await arena();
    const gateway = await start({
      settings: { receive_timeout_s: 0.5, timeout_s: 1.5 },
    });
    hold();
    const head = `POST /battles HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer ${TOKEN}\r\n`;
    const slow = [
      head,
      `${head}content-type: application/json\r\ncontent-length: 9\r\n\r\n{`,
    ].map(async (text) => {
      const socket = connect(Number(new URL(gateway.url).port), "127.0.0.1");
      socket.write(text);
      return String(await once(socket, "data")).split("\r\n")[0];
    });
    expect((await gateway.chat(ANT)).status).toBe(504);
    expect(await Promise.all(slow)).toEqual(
      Array(2).fill("HTTP/1.1 408 Request Timeout"),
    );
  });

  test("rejects requests over max_concurrent, and finishes open ones on SIGTERM", async () => {
    const { engine, start, hold } = await arena();
    const gateway = await start({
      settings: { max_concurrent: 1 },
      isCold: true,
    });
    const release = hold();
    const open = gateway.chat(ANT);
    await expect.poll(() => engine.prompts, PATIENTLY).toHaveLength(1);
    expect((await gateway.chat(ANT)).status).toBe(503);
    gateway.child.kill("SIGTERM");
    await expect
      .poll(() => gateway.output.stderr, PATIENTLY)
      .toContain("Finishing");
    release();
    expect((await open).body.reply).toBe("ant_v1 says 0");
    expect((await gateway.result).status).toBe(0);
  });
});
