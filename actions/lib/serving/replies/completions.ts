import { lookup } from "node:dns/promises";
import { request } from "undici";
import * as z from "zod";
import { withDeadline } from "#base/deadline.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import { headerOf } from "#base/io/http-reply.ts";
import { type PostOptions, dispatcher, post } from "#base/io/json-post.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import {
  type Completion,
  CompletionReader,
  type TextListener,
} from "./completion-reader.ts";

const HEALTH_TIMEOUT_MS = 5000;
const DISCOVERY_TIMEOUT_MS = 20_000;
const OVERLOADED = [429, 503, 504];

const modelsSchema = z.object({ data: z.array(z.object({ id: z.string() })) });
const refusalSchema = z.object({
  error: z.object({ message: z.string(), param: z.string().nullish() }),
});

export interface CompletionOptions extends PostOptions {
  /** When the request was scheduled, as a `performance.now()` timestamp. Default: now. */
  start?: number;
  onText?: TextListener;
  /** Applies the timeout to each piece of a stream, not to the whole. */
  timesPieces?: boolean;
}

/** Sends one request and times it. Server and network errors are returned in `error`, not thrown. */
export async function complete(
  endpoint: Endpoint,
  body: object,
  options: CompletionOptions,
): Promise<Completion> {
  const reader = new CompletionReader(
    options.start ?? performance.now(),
    options.onText,
  );
  let refusal: Completion["refusal"];
  await post(
    { url: `${endpoint.url}/v1/completions`, body },
    options,
    async (response, extend) => {
      const { statusCode: status } = response;
      if (status !== 200) {
        const kind = OVERLOADED.includes(status) ? "overloaded" : "status";
        const text = await response.body.text();
        reader.fail(kind, `status ${status}: ${text}`);
        refusal =
          status === 400 ? parseJson(text, refusalSchema)?.error : undefined;
      } else if (headerOf(response, "content-type")?.includes("event-stream")) {
        await reader.readStream(
          response.body,
          options.timesPieces ? extend : undefined,
        );
      } else {
        reader.readWhole(await response.body.text());
      }
    },
    (cause, timedOut) => {
      const kind = reader.hasBegun ? "cut" : "connection";
      reader.fail(timedOut ? "timeout" : kind, cause);
    },
  );
  return { ...reader.result(), refusal };
}

/** Asks a vLLM server for the name of its model. */
export async function discoverEndpoint(
  url: string,
  signal: AbortSignal,
): Promise<Endpoint> {
  try {
    const response = await request(`${url}/v1/models`, {
      dispatcher,
      signal: withDeadline(signal, DISCOVERY_TIMEOUT_MS),
    });
    const models = parseJson(await response.body.text(), modelsSchema);
    return { url, engine: "vllm", model: models?.data[0]?.id };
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
