import { readFileSync } from "node:fs";
import { join } from "node:path";
import { sum } from "es-toolkit";
import { expect } from "vitest";
import { stringify } from "yaml";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import type {
  Leaderboard,
  Row,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { rowFromBattles } from "#pipeline/arena/leaderboard/leaderboard.ts";
import {
  ROUTING_KEY,
  type Route,
  type Routing,
} from "#pipeline/arena/leaderboard/routing.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { FORMER_DEFAULTS } from "#spec/submission/defaults.ts";
import { startEngine } from "./engine.ts";
import {
  type Options,
  scratchFolder,
  startPaddock,
  startWarmPaddock,
  writeFile,
} from "./paddock.ts";
import { writeTokenizer } from "./tokenizer.ts";

export { startEngine };

export const TOKEN = "the-token-of-the-team";
export const SECRET = "a-secret-that-only-the-replicas-share";
export const HELLO = { messages: [{ role: "user", text: "Hello" }] };
export const CHAIVERSE_PARAMS = {
  ...FORMER_DEFAULTS,
  presence_penalty: 0,
  frequency_penalty: 0,
};
export const PATIENTLY = { timeout: 30_000 };

export type Gateway = Awaited<ReturnType<typeof startGateway>>;

export interface GatewayOptions {
  /** A folder or an s3:// URL. */
  store: string;
  /** Such as MinIO's. An empty PADDOCK_GATEWAY_TOKEN starts it without a token. */
  env?: Options["env"];
  settings?: Partial<GatewaySettings>;
  /** False where there is no routing snapshot yet. */
  awaitsReady?: boolean;
  port?: string;
  args?: string[];
  /** In a new process, for a test of how that ends. */
  isCold?: boolean;
}

/** Runs the built gateway on loopback until the test ends. */
export async function startGateway({
  store,
  env,
  settings,
  awaitsReady = true,
  port = "0",
  args = [],
  isCold = false,
}: GatewayOptions) {
  const gateway = { poll_s: 0.1, requests_per_minute: 100_000, ...settings };
  const config = writeFile(
    scratchFolder(),
    "paddock.yaml",
    stringify({ gateway }),
  );
  const started = (isCold ? startPaddock : startWarmPaddock)(
    [
      "gateway",
      `--port=${port}`,
      `--store=${store}`,
      `--config=${config}`,
      ...args,
    ],
    {
      env: {
        PADDOCK_GATEWAY_TOKEN: TOKEN,
        PADDOCK_GATEWAY_SECRET: SECRET,
        ...env,
      },
    },
  );
  const { output } = started;
  await expect
    .poll(() => output.stdout + output.stderr, PATIENTLY)
    .toMatch(/Listening on .*\n/);
  const url = /http\S+/.exec(output.stdout)?.[0] ?? "";

  /** A POST where there is a body. */
  async function call(path: string, body?: unknown, headers = {}) {
    const request = body !== undefined && {
      method: "POST",
      body: typeof body === "string" ? body : JSON.stringify(body),
    };
    const response = await fetch(url + path, {
      ...request,
      headers: {
        authorization: `Bearer ${TOKEN}`,
        "content-type": "application/json",
        ...headers,
      },
    });
    const text = await response.text();
    const isJson = response.headers.get("content-type") === "application/json";
    return {
      status: response.status,
      headers: response.headers,
      text,
      body: JSON.parse(isJson ? text : "null"),
    };
  }

  if (awaitsReady) {
    await expect
      .poll(async () => (await call("/ready")).status, PATIENTLY)
      .toBe(200);
  }
  return {
    ...started,
    url,
    call,
    chat: (id: string, conversation: object = HELLO) =>
      call(`/models/${id}/chat`, conversation),
    battle: (conversation: object = HELLO) => call("/battles", conversation),
    vote: (id: string, winner: string) =>
      call(`/battles/${id}/vote`, { winner }),
    models: async (): Promise<string[]> =>
      (await call("/models")).body.models.map(({ id }: { id: string }) => id),
  };
}

export function routeOf(id: string, url: string, weights: string): Route {
  return {
    id,
    name: `The ${id}`,
    endpoint: { url, engine: "vllm", model: id },
    weights: { url: weights },
    formatter: { ...PRESETS.pygmalion, truncate_by_message: false },
    generation_params: { ...CHAIVERSE_PARAMS, best_of: 3 },
  };
}

/** What a file with only model_repo gives, for a model whose template reads tools. */
export const OWN_TEMPLATE = {
  formatter: { preset: "chat_template", truncate_by_message: false },
  generation_params: {
    temperature: 0.6,
    top_p: 0.9,
    min_p: 0,
    top_k: 20,
    presence_penalty: 0,
    frequency_penalty: 0,
    stopping_words: [],
    best_of: 1,
  },
  context_tokens: 2048,
  tool_parser: "hermes",
  template: { reads_tools: true, thinks: "never", opens_thinking: false },
} satisfies Partial<Route>;

export function nameFor(name: string, id: string) {
  return { name, id, members: [{ id, weight: 1 }] };
}

export function routingOf(
  models: Route[],
  blends: Routing["blends"] = [],
  names?: Routing["names"],
  rest?: Partial<Routing>,
) {
  return JSON.stringify({
    format_version: 2,
    battle_budget: 1000,
    models,
    blends,
    names,
    ...rest,
  } satisfies Routing);
}

export function leaderboardOf(
  rows: (Partial<Row> & Pick<Row, "submission_id">)[],
  anchor: string | null = null,
) {
  return JSON.stringify({
    format_version: 1,
    anchor,
    min_battles: 100,
    rows: rows.map((row) => ({
      ...rowFromBattles(row.submission_id, undefined, settingsSchema.parse({})),
      status: "deployed",
      timestamp: "2026-01-01T12:00:00Z",
      us_pacific_date: "2026-01-01",
      ...row,
    })),
  } satisfies Leaderboard);
}

export const NAMES = ["ant_v1", "a-much-longer-caterpillar_v12"];
export const [ANT = "", CATERPILLAR = ""] = NAMES;

/** A store that routes to two models of one stand-in engine. */
export async function arena(
  store: ObjectStore = new FolderObjects(scratchFolder()),
  env = {},
) {
  const engine = await startEngine();
  const folder = writeTokenizer(scratchFolder());
  for (const name of ["tokenizer.json", "tokenizer_config.json"]) {
    await store.write(
      `weights/${name}`,
      readFileSync(join(folder, name), "utf8"),
    );
  }
  const route = (id: string) =>
    routeOf(id, engine.url, `${store.location}weights/`);
  const publish = (...parts: Parameters<typeof routingOf>) =>
    store.write(ROUTING_KEY, routingOf(...parts));
  await publish(NAMES.map(route));
  const start = (options: Partial<GatewayOptions> = {}) =>
    startGateway({ store: store.location, env, ...options });
  return { engine, store, route, publish, start, hold: engine.hold };
}

/** The sum of a metric's series whose labels contain all of `parts`. */
export function metricIn(text: string, name: string, ...parts: string[]) {
  return sum(
    text
      .split("\n")
      .filter(
        (line) =>
          line.startsWith(`${name}{`) &&
          parts.every((part) => line.includes(part)),
      )
      .map((line) => Number(line.split(" ").at(-1))),
  );
}
