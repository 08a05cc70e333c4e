import { readFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect } from "vitest";
import { stringify } from "yaml";
import * as z from "zod";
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
import { sendJson, serve } from "./http.ts";
import {
  type Options,
  scratchFolder,
  startPaddock,
  writeFile,
} from "./paddock.ts";
import { writeTokenizer } from "./tokenizer.ts";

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
}

/** Runs the built gateway on loopback until the test ends. */
export async function startGateway({
  store,
  env,
  settings,
  awaitsReady = true,
  port = "0",
}: GatewayOptions) {
  const gateway = { poll_s: 0.1, requests_per_minute: 100_000, ...settings };
  const config = writeFile(
    scratchFolder(),
    "paddock.yaml",
    stringify({ gateway }),
  );
  const started = startPaddock(
    ["gateway", `--port=${port}`, `--store=${store}`, `--config=${config}`],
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

const engineRequestSchema = z.looseObject({
  model: z.string().default("reward"),
  prompt: z.union([z.string(), z.array(z.int())]).default(""),
  n: z.int().default(1),
  input: z.array(z.string()).optional(),
  stream: z.boolean().optional(),
});

/** Every model's vLLM, and a reward model that likes the last candidate best. */
export async function startEngine() {
  const engine = {
    prompts: [] as string[],
    requests: [] as Record<string, unknown>[],
    /** The requests whose clients left before the end. */
    cancelled: 0,
    /** Models that never answer. */
    hung: new Set<string>(),
    /** A stream waits for this after its first word. */
    midway: Promise.resolve(),
    /** Models that answer 500, or "reward". */
    down: new Set<string>(),
    /** Answers wait for this. */
    gate: Promise.resolve(),
    textOf: (model: string, index: number, _prompt: string) =>
      `${model} says ${index}`,
  };
  const url = await serve(async (request, response) => {
    const parsed = engineRequestSchema.safeParse(
      await json(request).catch(() => null),
    );
    if (!parsed.success) {
      return;
    }
    const { model, prompt, n, input, stream } = parsed.data;
    engine.prompts.push(String(prompt));
    engine.requests.push(parsed.data);
    response.on("close", () => {
      engine.cancelled += response.writableEnded ? 0 : 1;
    });
    if (engine.hung.has(model)) {
      return;
    }
    await engine.gate;
    if (engine.down.has(model)) {
      sendJson(response, { error: `${model} is down` }, 500);
    } else if (input) {
      sendJson(response, {
        data: input.map((_, index) => ({ index, probs: [index] })),
      });
    } else {
      const choices = Array.from({ length: n }, (_, index) => ({
        index,
        text: engine.textOf(model, index, String(prompt)),
        finish_reason: "stop",
      }));
      const usage = { prompt_tokens: 10, completion_tokens: 3 * n };
      if (!stream) {
        sendJson(response, { choices, usage });
        return;
      }
      const send = (event: object) =>
        response.write(`data: ${JSON.stringify(event)}\n\n`);
      response.writeHead(200, { "content-type": "text/event-stream" });
      for (const { index, text, finish_reason } of choices) {
        for (const word of text.split(/(?= )/)) {
          send({ choices: [{ index, text: word }] });
          await engine.midway;
          if (engine.down.has(model)) {
            response.destroy();
            return;
          }
        }
        send({ choices: [{ index, text: "", finish_reason }] });
      }
      send({ choices: [], usage });
      response.end("data: [DONE]\n\n");
    }
  });
  /** Holds answers back at one of the two points, until the returned function is called. */
  const hold = (point: "gate" | "midway" = "gate") => {
    let release = () => {};
    engine[point] = new Promise((resolve) => (release = resolve));
    return release;
  };
  return Object.assign(engine, { url, hold });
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

export function nameFor(name: string, id: string) {
  return { name, id, members: [{ id, weight: 1 }] };
}

export function routingOf(
  models: Route[],
  blends: Routing["blends"] = [],
  names?: Routing["names"],
) {
  return JSON.stringify({
    format_version: 1,
    battle_budget: 1000,
    models,
    blends,
    names,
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
