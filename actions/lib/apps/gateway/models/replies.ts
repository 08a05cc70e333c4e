// Gets a reply from one version, and accounts for what goes wrong.

import type { ServerResponse } from "node:http";
import { orderBy, range } from "es-toolkit";
import type { Json } from "#base/documents/parse-json.ts";
import { TransientError, explain } from "#base/errors.ts";
import type { PostOptions } from "#base/io/json-post.ts";
import type { Progress } from "#base/progress.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Completion } from "#serving/replies/completion-reader.ts";
import { hasOwnTemplate } from "#serving/replies/profile.ts";
import { trimmed, trimming } from "#serving/replies/reply-text.ts";
import { Refusal } from "#serving/replies/refusal.ts";
import { candidatesOf } from "#serving/replies/request.ts";
import type { Choice } from "#serving/replies/reward.ts";
import { type Exchange, drained, withSalt } from "../http/exchange.ts";
import { HttpError, SEE_THE_LOG, invalid, notYet } from "../http/http-error.ts";
import type { Metrics } from "./metrics.ts";
import type { Visit } from "./failover.ts";
import type { Replicas } from "./replicas.ts";
import type { Services } from "./services.ts";
import { estimateTokens } from "./usage.ts";
import type { Version } from "./version.ts";

/** A last resort, since the request has a time limit of its own. */
const LONGEST_REPLY_S = 3600;

/** Without a conversation, `fields` has a `prompt`. */
export interface Question {
  conversation?: Conversation;
  fields?: Json;
}

/** Gets the replies as they are made. */
export interface Stream {
  onText(text: string, index: number): void;
  onThought?(text: string, index: number): void;
}

export interface Listener
  extends PostOptions, Pick<Exchange, "caller" | "account" | "extend"> {
  stream?: Stream;
  drained?: () => Promise<unknown> | undefined;
  /** Gets the header for a prompt that was cut. */
  response?: ServerResponse;
}

export interface Answer extends Pick<Completion, "candidates" | "usage"> {
  promptTokens: number;
  pick: Choice;
}

export function patiently(signal: AbortSignal): PostOptions {
  return { signal, timeoutSeconds: LONGEST_REPLY_S };
}

export function listenerOf(
  exchange: Exchange,
  stream: Stream | undefined,
): Listener {
  const { signal, response, streams, caller, account, extend } = exchange;
  return {
    ...patiently(signal),
    caller,
    account,
    extend,
    response,
    stream: streams ? stream : undefined,
    drained: () => drained(exchange),
  };
}

/** A request that is tried on another version may not be cut there. */
export function noteCut(
  response: ServerResponse | undefined,
  tokens: number,
): void {
  if (response?.headersSent === false) {
    response.removeHeader("paddock-truncated");
    if (tokens > 0) {
      response.setHeader("paddock-truncated", tokens);
    }
  }
}

interface Dependencies {
  services: Services;
  replicas: Replicas;
  metrics: Metrics;
  progress: Progress;
}

export class Replies {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  /** For work that passes the engine's own answer on. */
  async passed<T>(
    version: Version,
    request: Json,
    { signal, extend, account, response }: Exchange,
    work: (replica: Version) => Promise<T>,
  ): Promise<T> {
    const hasBegun = (): boolean => response.headersSent;
    const visit = { signal, extend, account, request, hasBegun };
    const result = await this.#attend(version, visit, work);
    this.#deps.metrics.replies.inc({ pick: "single" });
    return result;
  }

  async answer(
    version: Version,
    question: Question,
    listener: Listener,
  ): Promise<Answer> {
    let pieces = 0;
    const { account, stream: own } = listener;
    const stream: Stream | undefined = own && {
      onText(text, index) {
        pieces += 1;
        own.onText(text, index);
      },
      onThought(text, index) {
        pieces += 1;
        own.onThought?.(text, index);
      },
    };
    const request = { ...question.conversation, ...question.fields };
    const visit = { ...listener, request, hasBegun: () => pieces > 0 };
    listener.signal.addEventListener("abort", () =>
      estimateTokens(account, request, pieces),
    );
    const answer = await this.#attend(version, visit, (replica) =>
      this.#answer(replica, question, {
        ...listener,
        stream,
        dispatcher: replica.dispatcher,
      }),
    );
    account.inputTokens += answer.usage?.prompt_tokens ?? answer.promptTokens;
    account.outputTokens += answer.usage?.completion_tokens ?? pieces;
    if (listener.response) {
      this.#deps.metrics.replies.inc({ pick: answer.pick.by });
    }
    return answer;
  }

  async #attend<T>(
    version: Version,
    visit: Visit,
    work: (replica: Version) => Promise<T>,
  ): Promise<T> {
    const { services, replicas } = this.#deps;
    if (!services.hasRoom(version.service)) {
      throw new HttpError(
        503,
        `${version.route.id} has too many requests in flight.`,
        "Try again shortly, or raise gateway.max_concurrent.",
        { headers: { "retry-after": "1" } },
      );
    }
    try {
      return await services.hold(version, visit.signal, () =>
        replicas.ask(version, visit, work),
      );
    } catch (error) {
      throw this.#httpErrorOf(version, error);
    }
  }

  /** A failure's cause contains server addresses, so it is logged but not returned. */
  #httpErrorOf(version: Version, error: unknown): HttpError {
    const { id, endpoint } = version.route;
    const { services, metrics, progress } = this.#deps;
    if (error instanceof Refusal) {
      const details = { param: error.field, code: error.code };
      return new HttpError(
        error.status,
        `${id} refused the request: ${error.message}`,
        error.fix,
        details,
      );
    }
    if (
      error instanceof TransientError ||
      (error instanceof HttpError && error.status === 504)
    ) {
      progress.warn(
        `${id} at ${endpoint.url} did not answer: ${error.message}`,
      );
      metrics.failures.inc();
      services.noteFailure(version);
    }
    if (error instanceof HttpError) {
      return error;
    }
    if (error instanceof TransientError) {
      return new HttpError(502, `${id} did not answer.`, SEE_THE_LOG);
    }
    if (error instanceof RangeError && error.message.includes("call stack")) {
      return invalid("", "it is nested too deeply", "Flatten it.");
    }
    const { message, fix, fault } = explain(error);
    progress.warn(`${id}: ${message} ${fix}`);
    return fault === "input"
      ? new HttpError(
          422,
          message,
          `Check the conversation, bot_name and user_name. If they are correct: ${fix}`,
        )
      : notYet(id, SEE_THE_LOG);
  }

  async #answer(
    { route, replier }: Version,
    { conversation, fields = {} }: Question,
    { stream, response, ...options }: Listener,
  ): Promise<Answer> {
    const count = Number(fields["n"] ?? 1);
    const hasChoice =
      conversation !== undefined && candidatesOf(route, fields) > count;
    const picks = hasChoice && route.reward !== undefined;
    const given = {
      ...withSalt(fields, options.caller),
      best_of: undefined,
      n: picks ? candidatesOf(route, fields) : count,
    };
    const prepared = conversation
      ? await replier.requests.ofConversation(conversation, given, options)
      : await replier.requests.ofRequest("text", given, options);
    noteCut(response, prepared.cut);

    const trims = conversation !== undefined && !hasOwnTemplate(route);
    const senders = range(count).map((index) => {
      const send = (text: string): unknown =>
        text && stream?.onText(text, index);
      return trims ? trimming(send) : send;
    });
    const send = (piece: string, index: number): unknown =>
      senders[index]?.(piece);
    const completion = await replier.draw(prepared, {
      ...options,
      streams: stream !== undefined,
      timesPieces: stream !== undefined,
      onText: ({ thought, answer }, index) => {
        // With a pick, it is not yet known whose thinking is the reply's.
        if (!picks && thought) {
          stream?.onThought?.(thought, index);
        }
        send(picks ? "" : answer, index);
      },
    });
    const { refusal, error, candidates: all, usage } = completion;
    if (error ?? all.some(({ finish_reason }) => finish_reason === "abort")) {
      throw (
        refusal ??
        new TransientError(`${error?.message ?? "it aborted the reply"}.`, {
          fix: "",
        })
      );
    }
    const pick: Choice = picks
      ? (await replier.pick(conversation, completion, options.signal)).pick
      : { index: 0, by: hasChoice ? "unconfigured" : "single" };
    if (pick.outage !== undefined) {
      this.#deps.progress.warn(`${route.id}: ${pick.outage}`);
    }
    const best = orderBy(
      [...all.entries()],
      [([index]) => pick.scores?.[index] ?? 0],
      ["desc"],
    ).slice(0, count);
    const candidates = best.map(([, one], index) => {
      if (picks && one.reasoning) {
        stream?.onThought?.(one.reasoning, index);
      }
      send(picks ? one.text : "", index);
      return { ...one, text: trims ? trimmed(one.text) : one.text };
    });
    return {
      candidates,
      usage,
      pick,
      promptTokens: prepared.prompt?.tokens || (usage?.prompt_tokens ?? 0),
    };
  }
}
