// The built gateway, in front of a stand-in engine that answers at once.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import getPort from "get-port";
import { request } from "undici";
import * as z from "zod";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { PlatformError } from "#base/errors.ts";
import { ChildProcess } from "#base/io/child-process.ts";
import { KIB, MINUTE_MS } from "#base/units.ts";
import { waitUntil } from "#base/wait.ts";
import { openSource } from "#connect/adapters.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { readText } from "#model/weights/checkpoint/source.ts";
import {
  ROUTING_KEY,
  type Route,
} from "#pipeline/arena/leaderboard/routing.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { FORMER_DEFAULTS } from "#spec/submission/defaults.ts";
import { PADDOCK } from "./commands.ts";

const HOST = "127.0.0.1";
const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const REPLY = " A reply of about the usual length, with nothing much to say.";

export const CHAT = "/v1/chat/completions";
/** The engine never answers the model of this name. */
export const HUNG = "hung";
export const FORMATTERS = {
  templates: { ...PRESETS.pygmalion, truncate_by_message: false },
  chat_template: { preset: "chat_template", truncate_by_message: false },
} as const;

export interface Timing {
  status: number;
  text: string;
  /** To the first piece of the body. */
  ms: number;
}

export interface Rig {
  url: string;
  /** The contents of SmolLM2's tokenizer.json. */
  tokenizer: string;
  /** Repeats the engine's last request without the gateway. */
  direct(): Promise<Timing>;
  /** Stores a tokenizer as a version's weights, and returns its route. The id chat_template gets that formatter. */
  route(id: string, tokenizer: string): Promise<Route>;
  /** Returns when the gateway serves these. */
  publish(models: Route[]): Promise<void>;
  metric(name: string): Promise<number>;
  /** The most resident memory so far, as Linux counts it. */
  peakBytes(): Promise<number>;
  stop(): Promise<void>;
}

export async function timed(
  url: string,
  body: object | string,
  signal?: AbortSignal,
): Promise<Timing> {
  const start = performance.now();
  const response = await request(url, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: typeof body === "string" ? body : JSON.stringify(body),
    signal,
  });
  let [text, ms] = ["", 0];
  for await (const piece of response.body) {
    ms ||= performance.now() - start;
    text += String(piece);
  }
  return { status: response.statusCode, text, ms };
}

/** Returns the milliseconds that a chat through the gateway took, and throws if it failed. */
export async function chat(rig: Rig, body: object): Promise<number> {
  const { status, text, ms } = await timed(
    rig.url + CHAT,
    JSON.stringify(body),
  );
  if (status !== 200) {
    throw new Error(`The gateway answered ${text}`);
  }
  return ms;
}

async function startEngine(): Promise<{
  url: string;
  last: () => object;
  stop: () => void;
}> {
  let last = {};
  const completion = (text: string, finish_reason?: string): string =>
    JSON.stringify({ choices: [{ index: 0, text, finish_reason }] });
  const server = createServer((incoming, response) => {
    const answer = (parsed: unknown): void => {
      const body = z.looseObject({}).parse(parsed);
      if (body["model"] === HUNG) {
        return;
      }
      last = body;
      if (body["stream"]) {
        response.writeHead(200, { "content-type": "text/event-stream" });
        response.write(`data: ${completion(" A")}\n\n`);
        setTimeout(
          () => response.end(`data: ${completion(REPLY, "stop")}\n\n`),
          2,
        );
      } else {
        response.end(completion(REPLY, "stop"));
      }
    };
    json(incoming).then(answer, () => undefined);
  });
  const port = await getPort({ host: HOST });
  await once(server.listen(port, HOST), "listening");
  return {
    url: `http://${HOST}:${port}`,
    last: () => last,
    stop: () => server.close().closeAllConnections(),
  };
}

export async function startRig(
  scratch: string,
  signal: AbortSignal,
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
  const gateway = new ChildProcess({
    program,
    args: [
      ...args,
      "gateway",
      `--port=${port}`,
      `--store=${scratch}`,
      `--config=${join(scratch, "paddock.yaml")}`,
    ],
    env: { PADDOCK_GATEWAY_TOKEN: "" },
  });
  const get = async (path: string): Promise<string> =>
    (await request(url + path)).body.text();
  return {
    url,
    tokenizer,
    direct: () => timed(`${engine.url}/v1/completions`, engine.last()),
    async route(id, definition) {
      await store.write(`${id}/tokenizer.json`, definition);
      await store.write(`${id}/tokenizer_config.json`, config);
      return {
        id,
        name: id,
        endpoint: { url: engine.url, engine: "vllm", model: id },
        weights: { url: join(scratch, id) },
        formatter: FORMATTERS[id === "chat_template" ? id : "templates"],
        generation_params: {
          ...FORMER_DEFAULTS,
          presence_penalty: 0,
          frequency_penalty: 0,
        },
      };
    },
    async publish(models) {
      const routing = {
        format_version: 1,
        battle_budget: 1,
        models,
        blends: [],
      };
      await store.write(ROUTING_KEY, JSON.stringify(routing));
      const isServed = async (): Promise<boolean> => {
        const listed = (await isHealthy(url)) ? await get("/models") : "";
        return models.every(({ id }) => listed.includes(`"${id}"`));
      };
      await waitUntil(isServed, {
        limitMs: 5 * MINUTE_MS,
        intervalMs: 200,
        signal,
        timeoutError: () =>
          new PlatformError("The gateway did not become ready.", {
            fix: "See its output.",
            log: gateway.lastLines(),
          }),
      });
    },
    metric: async (name) =>
      Number(new RegExp(`^${name} (.+)`, "m").exec(await get("/metrics"))?.[1]),
    async peakBytes() {
      const status = await readFile(`/proc/${gateway.pid}/status`, "utf8");
      return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) * KIB;
    },
    async stop() {
      engine.stop();
      await gateway.stop();
    },
  };
}
