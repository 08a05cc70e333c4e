import { json } from "node:stream/consumers";
import { expect } from "vitest";
import { stringify } from "yaml";
import * as z from "zod";
import { PRESETS } from "#model/prompt/presets.ts";
import type {
  Leaderboard,
  Row,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { rowFromBattles } from "#pipeline/arena/leaderboard/leaderboard.ts";
import type { Route, Routing } from "#pipeline/arena/leaderboard/routing.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { generationSchema } from "#spec/submission/schema.ts";
import { sendJson, serve } from "./http.ts";
import {
  type Options,
  scratchFolder,
  startPaddock,
  writeFile,
} from "./paddock.ts";

export const TOKEN = "the-token-of-the-team";
export const SECRET = "a-secret-that-only-the-replicas-share";
export const HELLO = { messages: [{ role: "user", text: "Hello" }] };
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
}

/** Runs the built gateway on loopback until the test ends. */
export async function startGateway({
  store,
  env,
  settings,
  awaitsReady = true,
}: GatewayOptions) {
  const gateway = { poll_s: 0.1, requests_per_minute: 100_000, ...settings };
  const config = writeFile(
    scratchFolder(),
    "paddock.yaml",
    stringify({ gateway }),
  );
  const started = startPaddock(
    ["gateway", "--port=0", `--store=${store}`, `--config=${config}`],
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

const engineRequestSchema = z.object({
  model: z.string().default("reward"),
  prompt: z.string().default(""),
  n: z.int().default(1),
  input: z.array(z.string()).optional(),
});

/** Every model's vLLM, and a reward model that likes the last candidate best. */
export async function startEngine() {
  const engine = {
    prompts: [] as string[],
    /** Models that answer 500, or "reward". */
    down: new Set<string>(),
    /** Answers wait for this. */
    gate: Promise.resolve(),
    textOf: (model: string, index: number) => `${model} says ${index}`,
  };
  const url = await serve(async (request, response) => {
    const parsed = engineRequestSchema.safeParse(
      await json(request).catch(() => null),
    );
    if (!parsed.success) {
      return;
    }
    const { model, prompt, n, input } = parsed.data;
    engine.prompts.push(prompt);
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
        text: engine.textOf(model, index),
      }));
      sendJson(response, { choices });
    }
  });
  return Object.assign(engine, { url });
}

export function routeOf(id: string, url: string, weights: string): Route {
  return {
    id,
    name: `The ${id}`,
    endpoint: { url, engine: "vllm", model: id },
    weights: { url: weights },
    formatter: { ...PRESETS.pygmalion, truncate_by_message: false },
    generation_params: generationSchema.parse({ best_of: 3 }),
  };
}

export function routingOf(models: Route[], blends: Routing["blends"] = []) {
  return JSON.stringify({
    format_version: 1,
    battle_budget: 1000,
    models,
    blends,
  } satisfies Routing);
}

export function leaderboardOf(
  rows: (Partial<Row> & Pick<Row, "submission_id">)[],
) {
  return JSON.stringify({
    format_version: 1,
    anchor: null,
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
