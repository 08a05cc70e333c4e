import { setMaxListeners } from "node:events";
import { Agent, type Dispatcher, request } from "undici";
import type * as z from "zod";
import { parseJson, wellFormedJson } from "../documents/parse-json.ts";
import { excerpt } from "../documents/printable.ts";
import {
  PaddockError,
  PlatformError,
  TransientError,
  messageOf,
} from "../errors.ts";
import { isTransient, requestedWaitMs } from "./http-reply.ts";

const MAX_ERROR_LENGTH = 300;
const UNTIMED = { headersTimeout: 0, bodyTimeout: 0 };

/** For model servers. Each request sets its own timeout. A Service balances connections, so they are renewed, to reach new replicas. */
export const dispatcher = new Agent({ ...UNTIMED, clientTtl: 2000 });
/** Opens a connection for each request. */
export const connectsAnew = new Agent({ ...UNTIMED, pipelining: 0 });

export interface PostOptions {
  timeoutSeconds: number;
  signal: AbortSignal;
  key?: string;
  dispatcher?: Dispatcher;
}

/** Posts JSON. The timeout includes `read`, unless that calls `extend` to start it again. Errors go to `recover`, except an abort or a PaddockError. */
export async function post<T>(
  { url, body }: { url: string; body: object },
  { timeoutSeconds, signal, key, dispatcher: own }: PostOptions,
  read: (response: Dispatcher.ResponseData, extend: () => void) => Promise<T>,
  recover: (cause: string, timedOut: boolean) => T,
): Promise<T> {
  signal.throwIfAborted();
  // AbortSignal.any would leak memory for every request, for as long as `signal` lives.
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  const timer = setTimeout(abort, timeoutSeconds * 1000);
  setMaxListeners(0, signal);
  signal.addEventListener("abort", abort);
  try {
    const headers = {
      "content-type": "application/json",
      authorization: key && `Bearer ${key}`,
    };
    return await read(
      await request(url, {
        method: "POST",
        headers,
        body: wellFormedJson(body),
        dispatcher: own ?? dispatcher,
        signal: controller.signal,
      }),
      () => void timer.refresh(),
    );
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof PaddockError) {
      throw error;
    }
    const timedOut = controller.signal.aborted;
    return recover(
      timedOut ? `no reply within ${timeoutSeconds} s` : messageOf(error),
      timedOut,
    );
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", abort);
  }
}

interface JsonRequest<T> {
  url: string;
  body: object;
  schema: z.ZodType<T>;
  /** Names the server in errors, as in "The judge". */
  subject: string;
  fix: string;
}

/** Sends one request, without retries. If it fails, the error quotes the response body. */
export function postJson<T>(
  call: JsonRequest<T>,
  options: PostOptions,
): Promise<T> {
  const { url, schema, subject, fix } = call;
  const read = async (response: Dispatcher.ResponseData): Promise<T> => {
    const { statusCode, body } = response;
    const text = await body.text();
    const answer = statusCode === 200 ? parseJson(text, schema) : undefined;
    if (answer === undefined) {
      const ErrorClass = isTransient(statusCode)
        ? TransientError
        : PlatformError;
      throw new ErrorClass(
        `${subject} at ${url} answered ${statusCode}: ${excerpt(text, MAX_ERROR_LENGTH)}.`,
        { fix, waitMs: requestedWaitMs(response) },
      );
    }
    return answer;
  };
  return post(call, options, read, (cause) => {
    throw new TransientError(
      `${subject} at ${url} cannot be reached: ${cause}.`,
      { fix },
    );
  });
}
