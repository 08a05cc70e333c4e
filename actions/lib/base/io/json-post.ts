import { setMaxListeners } from "node:events";
import { Agent, type Dispatcher, request } from "undici";
import type * as z from "zod";
import { parseJson } from "../documents/parse-json.ts";
import { excerpt } from "../documents/printable.ts";
import { PlatformError, TransientError, messageOf } from "../errors.ts";
import { isTransient } from "./http-reply.ts";

const LONGEST_ERROR = 300;

/** For the servers of models, where each request has its own deadline. */
export const dispatcher = new Agent({ headersTimeout: 0, bodyTimeout: 0 });

export interface Post {
  timeoutSeconds: number;
  signal: AbortSignal;
  key?: string;
}

/** Posts JSON, and has `read` take the reply before the deadline. `recover` gets any failure but an abort. */
export async function post<T>(
  { url, body }: { url: string; body: object },
  { timeoutSeconds, signal, key }: Post,
  read: (response: Dispatcher.ResponseData) => Promise<T>,
  recover: (cause: string, isLate: boolean) => T,
): Promise<T> {
  signal.throwIfAborted();
  // AbortSignal.any would keep a trace of every request for as long as `signal` lives.
  const ending = new AbortController();
  const end = (): void => ending.abort();
  const timer = setTimeout(end, timeoutSeconds * 1000);
  setMaxListeners(0, signal);
  signal.addEventListener("abort", end);
  try {
    const headers = {
      "content-type": "application/json",
      authorization: key && `Bearer ${key}`,
    };
    return await read(
      await request(url, {
        method: "POST",
        headers,
        body: JSON.stringify(body),
        dispatcher,
        signal: ending.signal,
      }),
    );
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof PlatformError) {
      throw error;
    }
    const isLate = ending.signal.aborted;
    return recover(
      isLate ? `no reply within ${timeoutSeconds} s` : messageOf(error),
      isLate,
    );
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", end);
  }
}

export interface Question<T> {
  url: string;
  body: object;
  schema: z.ZodType<T>;
  /** Names the server in errors, as in "The judge". */
  subject: string;
  fix: string;
}

/** Asks once. The server's refusal is quoted in the error. */
export function postJson<T>(question: Question<T>, options: Post): Promise<T> {
  const { url, schema, subject, fix } = question;
  const read = async ({
    statusCode,
    body,
  }: Dispatcher.ResponseData): Promise<T> => {
    const text = await body.text();
    const answer = statusCode === 200 ? parseJson(text, schema) : undefined;
    if (answer === undefined) {
      const Kind = isTransient(statusCode) ? TransientError : PlatformError;
      throw new Kind(
        `${subject} at ${url} answered ${statusCode}: ${excerpt(text, LONGEST_ERROR)}.`,
        { fix },
      );
    }
    return answer;
  };
  return post(question, options, read, (cause) => {
    throw new TransientError(
      `${subject} at ${url} cannot be reached: ${cause}.`,
      { fix },
    );
  });
}
