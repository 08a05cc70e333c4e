// Passes an engine's answer to the client as it comes, under the version's id.

import { PaddockError, TransientError, messageOf } from "#base/errors.ts";
import {
  type Json,
  fieldOf,
  wellFormedJson,
} from "#base/documents/parse-json.ts";
import { dispatcher } from "#base/io/json-post.ts";
import { KIB } from "#base/units.ts";
import { refusalIn } from "#serving/replies/refusal.ts";
import { APIS } from "#serving/replies/request.ts";
import { type Exchange, STREAM_HEADERS } from "./http/exchange.ts";
import { USAGE, estimateTokens, readUsage } from "./models/usage.ts";
import type { Version } from "./models/version.ts";

/** An answer that is not a stream is held up to this size, so that a failure within it still gets its status. */
const HELD_BYTES = 256 * KIB;
const JSON_HEADERS = { "content-type": "application/json" };
/** Within a JSON string every quote is escaped, so neither matches what a model writes. */
const FAILURE =
  /^data: ?\{"(?:error"|type": ?"error").*|"finish_reason": ?"abort"/m;
/** The Responses API sends these before the engine has taken the request. */
const PREAMBLE = /^(?:event: response\.(?:created|in_progress)\n.*\n\n)*$/;
/** vLLM adds these lists to a response's usage, where OpenAI's Agents SDK takes only numbers. */
const PER_TURN = /,"\w+_tokens_per_turn":\[[\d,]*\]/g;

const USAGE_EVENT = /^data: ?\{.*"choices": ?\[\].*\n\n/m;

function failureOf(bytes: string, status: number): Error {
  const text = Buffer.from(bytes.replace(/^data: ?/, ""), "latin1").toString();
  return (
    refusalIn(text, status) ??
    new TransientError(`status ${status}: ${text.slice(0, KIB)}`, { fix: "" })
  );
}

/**
 * Rejects with a Refusal or a TransientError, before the headers if it can. It reads no faster than
 * the client does. Bytes are handled as Latin-1, which leaves them as they are, and is the cheapest.
 */
export function relay(
  { route, origin, basePath, dispatcher: own }: Version,
  { path, body }: { path: string; body: Json },
  { response, signal, extend, account, streams }: Exchange,
): Promise<void> {
  const [theirs, ours] = [
    `"model":"${route.endpoint.model}"`,
    `"model":"${route.id}"`,
  ];
  const options = body["stream_options"];
  // OpenAI's two older APIs give a stream's usage only on request.
  const addsUsage =
    streams &&
    (path === APIS.chat.path || path === APIS.text.path) &&
    !fieldOf(options, "include_usage");
  const sent = addsUsage
    ? { ...body, stream_options: { include_usage: true } }
    : body;
  let [status, isStream, held, pieces] = [0, false, "", 0];
  /** The text from the start of the usage, which a cut may have parted from its end. */
  let usage = "";
  return new Promise((resolve, reject) => {
    /** The first `length` bytes, ready to be written. */
    const take = (length: number): string => {
      const text = held.slice(0, length);
      const failure = FAILURE.exec(text);
      if (failure) {
        throw failureOf(failure[0], status);
      }
      held = held.slice(length);
      const hasUsage = USAGE.test(text);
      if (hasUsage || (usage && !isStream)) {
        usage = hasUsage ? text : usage + text.slice(0, KIB);
        readUsage(account, usage);
      }
      const named = (
        hasUsage && addsUsage ? text.replace(USAGE_EVENT, "") : text
      ).replaceAll(theirs, ours);
      return path === APIS.responses.path ? named.replace(PER_TURN, "") : named;
    };
    (own ?? dispatcher).dispatch(
      {
        origin,
        path: basePath + path,
        method: "POST",
        headers: JSON_HEADERS,
        body: wellFormedJson(sent),
      },
      {
        onRequestStart(controller) {
          signal.throwIfAborted();
          signal.addEventListener("abort", () => {
            estimateTokens(account, body, pieces);
            controller.abort(new Error("aborted"));
          });
        },
        onResponseStart(_, statusCode, headers) {
          status = statusCode;
          isStream = String(headers["content-type"]).startsWith(
            "text/event-stream",
          );
        },
        onResponseData(controller, chunk) {
          held += chunk.toString("latin1");
          // A stream is cut between events, and anything else after a comma, which the model's name does not hold.
          const end = isStream
            ? held.lastIndexOf("\n\n") + 2
            : held.length > HELD_BYTES
              ? held.lastIndexOf(",") + 1
              : 0;
          if (
            status !== 200 ||
            end < 2 ||
            (!response.headersSent && PREAMBLE.test(held.slice(0, end)))
          ) {
            return;
          }
          const text = take(end);
          if (!response.headersSent) {
            response.writeHead(200, isStream ? STREAM_HEADERS : JSON_HEADERS);
            account.firstMs = isStream ? performance.now() : undefined;
          }
          pieces += 1;
          extend();
          if (!response.write(text, "latin1")) {
            controller.pause();
            response.once("drain", () => controller.resume());
          }
        },
        onResponseEnd() {
          if (status !== 200 || (isStream && !response.headersSent)) {
            throw failureOf(held, status);
          }
          const text = take(held.length);
          if (!response.headersSent) {
            response.setHeader("content-type", "application/json");
          }
          response.end(text, "latin1");
          resolve();
        },
        onResponseError(_, error) {
          const isOwn = error instanceof PaddockError;
          const failure = isOwn
            ? error
            : new TransientError(messageOf(error), { fix: "" });
          reject(signal.aborted ? signal.reason : failure);
        },
      },
    );
  });
}
