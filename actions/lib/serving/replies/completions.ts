import { lookup } from "node:dns/promises";
import { pick } from "es-toolkit";
import { request } from "undici";
import * as z from "zod";
import { withDeadline } from "#base/deadline.ts";
import { type Json, parseJson } from "#base/documents/parse-json.ts";
import { PlatformError, TransientError, messageOf } from "#base/errors.ts";
import { headerOf } from "#base/io/http-reply.ts";
import { type PostOptions, dispatcher, post } from "#base/io/json-post.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import {
  type Completion,
  CompletionReader,
  type TextListener,
} from "./completion-reader.ts";
import { refusalIn } from "./refusal.ts";
import type { Reading } from "./reply-text.ts";

const HEALTH_TIMEOUT_MS = 5000;
const DISCOVERY_TIMEOUT_MS = 20_000;
const OVERLOADED = [429, 503, 504];

/** The fields of a chat that its prompt depends on. */
const COUNTED = [
  "messages",
  "tools",
  "chat_template_kwargs",
  "add_generation_prompt",
  "continue_final_message",
];

const modelsSchema = z.object({
  data: z.array(z.object({ id: z.string(), max_model_len: z.int().nullish() })),
});
const countSchema = z.object({ count: z.int() });

export interface CompletionOptions extends PostOptions {
  /** When the request was scheduled, as a `performance.now()` timestamp. Default: now. */
  start?: number;
  onText?: TextListener;
  /** Applies the timeout to each piece of a stream, not to the whole. */
  timesPieces?: boolean;
  /** No more of a stream is read until this has resolved. */
  drained?: () => Promise<unknown> | undefined;
}

/** Sends one request and times it. Server and network errors are returned in `error`, not thrown. */
export async function complete(
  call: { url: string; body: Json },
  reading: Reading,
  options: CompletionOptions,
): Promise<Completion> {
  const reader = new CompletionReader(
    options.start ?? performance.now(),
    reading,
    options.onText,
  );
  // After thinking, the engine has not been given the stop words.
  const count =
    reading.thinking === "none" ? undefined : Number(call.body["n"] ?? 1);
  await post(
    call,
    options,
    async (response, extend) => {
      const { statusCode: status } = response;
      if (status !== 200) {
        const kind = OVERLOADED.includes(status) ? "overloaded" : "status";
        reader.failWithStatus(kind, status, await response.body.text());
      } else if (headerOf(response, "content-type")?.includes("event-stream")) {
        const onBytes = (): Promise<unknown> | undefined => {
          if (options.timesPieces) {
            extend();
          }
          return options.drained?.();
        };
        await reader.readStream(response.body, onBytes, count);
      } else {
        reader.readWhole(await response.body.text());
      }
    },
    (cause, timedOut) => {
      const kind = reader.hasBegun ? "cut" : "connection";
      reader.fail(timedOut ? "timeout" : kind, cause);
    },
  );
  return reader.result();
}

/** Has vLLM render a chat and count its tokens. */
export function countTokens(
  { url, model }: Endpoint,
  chat: Json,
  options: PostOptions,
): Promise<number> {
  const failure = (cause: string): TransientError =>
    new TransientError(
      `The model at ${url} did not count the prompt: ${cause}.`,
      {
        fix: "Check that it is deployed and healthy.",
      },
    );
  return post(
    { url: `${url}/tokenize`, body: { model, ...pick(chat, COUNTED) } },
    options,
    async ({ statusCode: status, body }) => {
      const text = await body.text();
      const count = parseJson(text, countSchema)?.count;
      if (count === undefined) {
        throw refusalIn(text, status) ?? failure(`status ${status}`);
      }
      return count;
    },
    (cause) => {
      throw failure(cause);
    },
  );
}

/** Asks a vLLM server for the name and the context of its model. */
export async function discoverEndpoint(
  url: string,
  signal: AbortSignal,
): Promise<Endpoint & { context_tokens?: number }> {
  try {
    const response = await request(`${url}/v1/models`, {
      dispatcher,
      signal: withDeadline(signal, DISCOVERY_TIMEOUT_MS),
    });
    const models = parseJson(await response.body.text(), modelsSchema);
    const { id: model, max_model_len } = models?.data[0] ?? {};
    return {
      url,
      engine: "vllm",
      model,
      context_tokens: max_model_len ?? undefined,
    };
  } catch (cause) {
    signal.throwIfAborted();
    throw new PlatformError(
      `No server answers at ${url}: ${messageOf(cause)}.`,
      {
        fix: "Check the URL, and that the server has finished starting.",
        cause,
      },
    );
  }
}

/** False for an address inside a cluster, on a machine outside it. */
export function hasKnownHost(url: string): Promise<boolean> {
  return lookup(new URL(url).hostname.replaceAll(/[[\]]/g, "")).then(
    () => true,
    () => false,
  );
}

export async function isHealthy(url: string): Promise<boolean> {
  try {
    const reply = await request(`${url}/health`, {
      dispatcher,
      signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS),
    });
    await reply.body.dump();
    return reply.statusCode === 200;
  } catch {
    return false;
  }
}
