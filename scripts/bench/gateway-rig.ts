// The built gateway and its peer, in front of a stand-in engine.

import { hash, randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import getPort from "get-port";
import { request } from "undici";
import type * as z from "zod";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { PlatformError } from "#base/errors.ts";
import { ChildProcess } from "#base/io/child-process.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import type { Supervision } from "#base/progress.ts";
import { KIB, MINUTE_MS } from "#base/units.ts";
import { waitUntil } from "#base/wait.ts";
import { openSource, pythonSettings } from "#connect/adapters.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { readText } from "#model/weights/checkpoint/source.ts";
import {
  ROUTING_KEY,
  type routingSchema,
} from "#pipeline/arena/leaderboard/routing.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { PADDOCK } from "./commands.ts";
import { CONTEXT_TOKENS, HUNG, SERVED, startEngine } from "./gateway-engine.ts";

const HOST = "127.0.0.1";
const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const [TOKEN, KEY] = [randomUUID(), randomUUID()];
const HEADERS = {
  "content-type": "application/json",
  authorization: `Bearer ${KEY}`,
};
/** They are counted, and never reached. */
const KEY_LIMITS = { requests_per_minute: 1e9, tokens_per_minute: 1e12 };

export const CHAT = "/v1/chat/completions";
export const INPUT_TOKENS = 1024;

const OWN_TEMPLATE = {
  preset: "chat_template",
  truncate_by_message: false,
} as const;
const LIMITED = { max_input_tokens: INPUT_TOKENS };
const KINDS = {
  own: { formatter: OWN_TEMPLATE, generation_params: {} },
  limited: { formatter: OWN_TEMPLATE, generation_params: LIMITED },
  templates: {
    formatter: { ...PRESETS.pygmalion, truncate_by_message: false },
    generation_params: LIMITED,
  },
};

export type Route = z.input<typeof routingSchema>["models"][number];

export interface Reply {
  status: number;
  text: string;
  /** Whether the gateway says that it has cut the prompt. */
  isCut: boolean;
  ms: number;
}

export interface Proxy {
  url: string;
  child: ChildProcess;
}

export interface Rig extends Proxy {
  engineUrl: string;
  /** The contents of SmolLM2's tokenizer.json. */
  tokenizer: string;
  /** Stores a tokenizer as a version's weights, and returns its route. */
  route(id: string, kind: keyof typeof KINDS, json?: string): Promise<Route>;
  /** Returns when the gateway serves these, and no others. Each has a name and a key, and the first key opens all. */
  publish(models: Route[]): Promise<void>;
  metric(name: string): Promise<number>;
  /** The most resident memory so far, as Linux counts it. */
  peakBytes(): Promise<number>;
  stop(): Promise<void>;
}

export async function send(
  url: string,
  body: Buffer,
  signal?: AbortSignal,
): Promise<Reply> {
  const start = performance.now();
  const options = { method: "POST", headers: HEADERS, body, signal };
  const response = await request(url, options);
  return {
    status: response.statusCode,
    text: await response.body.text(),
    isCut: "paddock-truncated" in response.headers,
    ms: performance.now() - start,
  };
}

export function bytesOf(body: object): Buffer {
  return Buffer.from(JSON.stringify(body));
}

async function untilReady(
  { url, child }: Proxy,
  signal: AbortSignal,
  isReady: () => Promise<boolean> | boolean = () => true,
): Promise<void> {
  const failure = (): PlatformError =>
    new PlatformError(`The server at ${url} did not become ready.`, {
      fix: "See its output.",
      log: child.lastLines(),
    });
  const isOver = async (): Promise<boolean> =>
    child.outcome !== undefined || ((await isHealthy(url)) && isReady());
  await waitUntil(isOver, {
    limitMs: 5 * MINUTE_MS,
    intervalMs: 200,
    signal,
    timeoutError: failure,
  });
  if (child.outcome) {
    throw failure();
  }
}

export async function startRouter(
  engineUrls: string[],
  supervision: Supervision,
): Promise<Proxy> {
  const spec = {
    name: "vllm-router",
    requirementsFile: "scripts/peer/vllm-router.txt",
    ...pythonSettings(),
  };
  const bin = await ensureEnvironment(spec, supervision);
  const port = await getPort({ host: HOST });
  const child = new ChildProcess({
    program: join(bin, "vllm-router"),
    args: [
      "--worker-urls",
      ...engineUrls,
      "--policy=cache_aware",
      `--host=${HOST}`,
      `--port=${port}`,
      `--prometheus-host=${HOST}`,
      `--prometheus-port=${await getPort({ host: HOST })}`,
      // The gateway does not log each request either.
      "--log-level=warning",
    ],
  });
  const router = { url: `http://${HOST}:${port}`, child };
  await untilReady(router, supervision.signal);
  return router;
}

export async function startRig(
  scratch: string,
  signal: AbortSignal,
  env: Record<string, string> = {},
): Promise<Rig> {
  const source = await openSource(
    { model_repo: MODEL },
    settingsSchema.parse({}),
    signal,
  );
  const config = (await readText(source, "tokenizer_config.json")) ?? "";
  const tokenizer = (await readText(source, "tokenizer.json")) ?? "";
  const store = new FolderObjects(scratch);
  await store.write(
    "paddock.yaml",
    "gateway: {requests_per_minute: 1000000, poll_s: 1}",
  );
  const engine = await startEngine();
  const port = await getPort({ host: HOST });
  const url = `http://${HOST}:${port}`;
  const [program = "", ...args] = PADDOCK;
  const child = new ChildProcess({
    program,
    args: [
      ...args,
      "gateway",
      `--port=${port}`,
      `--store=${scratch}`,
      `--config=${join(scratch, "paddock.yaml")}`,
    ],
    env: { ...env, PADDOCK_GATEWAY_TOKEN: TOKEN },
  });
  const get = async (path: string): Promise<string> =>
    (
      await request(url + path, {
        headers: { authorization: `Bearer ${TOKEN}` },
      })
    ).body.text();
  return {
    url,
    child,
    engineUrl: engine.url,
    tokenizer,
    async route(id, kind, json = tokenizer) {
      await store.write(`${id}/tokenizer.json`, json);
      await store.write(`${id}/tokenizer_config.json`, config);
      const model = id === HUNG ? HUNG : SERVED;
      return {
        id,
        name: id,
        endpoint: { url: engine.url, engine: "vllm", model },
        weights: { url: join(scratch, id) },
        context_tokens: CONTEXT_TOKENS,
        template: {
          reads_tools: false,
          thinks: "never",
          opens_thinking: false,
        },
        ...KINDS[kind],
      };
    },
    async publish(models) {
      const routing = {
        format_version: 2,
        battle_budget: 1,
        models,
        blends: [],
        names: models.map(({ id }) => ({
          name: id,
          id,
          members: [{ id, weight: 1 }],
        })),
        keys: Object.fromEntries(
          models.map(({ id }, index) => [
            id,
            {
              sha256: hash("sha256", index === 0 ? KEY : id),
              models: index === 0 ? [id, "*"] : [id],
              ...KEY_LIMITS,
            },
          ]),
        ),
      };
      await store.write(ROUTING_KEY, JSON.stringify(routing));
      await untilReady({ url, child }, signal, async () => {
        const listed = await get("/models");
        return (
          listed.match(/"id":/g)?.length === models.length &&
          models.every(({ id }) => listed.includes(`"${id}"`))
        );
      });
    },
    metric: async (name) =>
      Number(new RegExp(`^${name} (.+)`, "m").exec(await get("/metrics"))?.[1]),
    async peakBytes() {
      const status = await readFile(`/proc/${child.pid}/status`, "utf8");
      return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) * KIB;
    },
    async stop() {
      engine.stop();
      await child.stop();
    },
  };
}
