// Calls the gateway's API. Paths are relative, so that a proxy may serve the page under a prefix.

import { createParser } from "eventsource-parser";
import type { ErrorBody } from "../http/http-error.ts";
import type { OperationName, Piece, ResultOf } from "../http/operations.ts";

const TOKEN_KEY = "paddock-token";
/** The status of an error that did not come from the gateway. */
export const UNREACHABLE = 0;

const LOST = "The connection to the gateway was lost.";

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, body?: ErrorBody["error"]) {
    super(body ? `${body.message} ${body.fix}` : LOST);
    this.status = body ? status : UNREACHABLE;
  }
}

/** Whatever else a call throws means that the connection broke. */
export function statusOf(error: unknown): number {
  return error instanceof ApiError ? error.status : UNREACHABLE;
}

/** The gateway's own cause and fix. */
export function messageOf(error: unknown): string {
  return error instanceof ApiError ? error.message : LOST;
}

/** The token is kept until the tab is closed. */
export function saveToken(token: string): void {
  sessionStorage.setItem(TOKEN_KEY, token.replaceAll(/[^!-~]/g, ""));
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

/** For JSON that this page or its server wrote, with the same types. */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters
export function parseOwn<T>(text: string): T {
  // oxlint-disable-next-line typescript/no-unsafe-return
  return JSON.parse(text);
}

async function request(
  path: string,
  body: object | undefined,
  signal: AbortSignal,
): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = {
    "content-type": "application/json",
    ...(token ? { authorization: `Bearer ${token}` } : {}),
  };
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, signal, ...post });
  if (!response.ok) {
    const { error } = parseOwn<Partial<ErrorBody>>(await response.text());
    throw new ApiError(response.status, error);
  }
  return response;
}

const CALL_TIMEOUT_MS = 15_000;

export async function call<Name extends OperationName>(
  path: string,
  body?: object,
): Promise<ResultOf<Name>> {
  const signal = AbortSignal.timeout(CALL_TIMEOUT_MS);
  return parseOwn(await (await request(path, body, signal)).text());
}

export async function stream<Name extends "chat" | "battle">(
  path: string,
  body: object,
  onPiece: (piece: Piece) => void,
  signal: AbortSignal,
): Promise<ResultOf<Name>> {
  const response = await request(`${path}?stream=true`, body, signal);
  let last: Piece & Partial<ErrorBody> & { result?: ResultOf<Name> } = {};
  const parser = createParser({
    onEvent({ data }) {
      last = parseOwn(data);
      onPiece(last);
    },
  });
  await response.body
    ?.pipeThrough(new TextDecoderStream())
    .pipeTo(new WritableStream({ write: (text) => parser.feed(text) }));
  if (last.result === undefined) {
    throw new ApiError(502, last.error);
  }
  return last.result;
}
