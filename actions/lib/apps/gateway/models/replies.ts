// Gets the reply to a question from one version.

import { orderBy, range } from "es-toolkit";
import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";
import type { Progress } from "#base/progress.ts";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { CLOSING_TOKENS } from "#model/prompt/thinking.ts";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import type { Completion } from "#serving/replies/completion-reader.ts";
import {
  type DrawOptions,
  type Generation,
  draw,
} from "#serving/replies/draw.ts";
import { candidatesOf } from "#serving/replies/request.ts";
import { type Choice, pickCandidate } from "#serving/replies/reward.ts";
import type { GenerationParams } from "#spec/submission/schema.ts";
import { HttpError, SEE_THE_LOG, notYet } from "../http/http-error.ts";
import type { Metrics } from "./metrics.ts";
import type { Services } from "./services.ts";
import type { Prompter, Version } from "../prompts/version.ts";

/** A last resort, since the request has a time limit of its own. */
const LONGEST_REPLY_S = 3600;
const MAX_REFUSAL_LENGTH = 300;

/** A conversation gets the formatter and the truncation, a text only the truncation, and `verbatim` neither. */
export type Input =
  | { conversation: Conversation }
  | { text: string }
  | { verbatim: string | number[] };

export interface Question {
  inputs: [Input, ...Input[]];
  params: GenerationParams;
  /** The replies wanted for each input. */
  count: number;
  /** Set if the client chose parameters. An engine's refusal is then the client's fault, not the model's. */
  hasClientParams?: boolean;
  /** The request's field that set max_output_tokens, which then includes any thinking. */
  lengthField?: string;
  extra?: object;
}

/** Gets a reply as it is made. `version` is the id of its author. */
export interface Stream {
  hasBegun: () => boolean;
  /** The index counts on from one input's replies to the next's. */
  onText(text: string, index: number, version: string): void;
  onThought?(text: string, version: string): void;
}

export interface Listener {
  signal: AbortSignal;
  timeoutSeconds?: number;
  stream?: Stream;
}

export interface Answer extends Pick<
  Completion,
  "candidates" | "thinking" | "usage"
> {
  /** The id of the version that replied. */
  version: string;
  prompt: Prompt;
  pick: Choice;
}

/** One for each input. */
export type Answers = [Answer, ...Answer[]];

/** Passes on a text that comes in pieces, without the white space at its two ends. */
function trimming(send: (text: string) => void): (piece: string) => void {
  let held: string | undefined;
  return (piece) => {
    const text = held === undefined ? piece.trimStart() : held + piece;
    const sure = text.trimEnd();
    held = text === "" ? held : text.slice(sure.length);
    send(sure);
  };
}

function promptOf(prompter: Prompter, input: Input): Promise<Prompt> | Prompt {
  if ("verbatim" in input) {
    // The engine refuses one that is too long.
    return { text: "", tokens: 0 };
  }
  return "text" in input
    ? prompter.ofText(input.text)
    : prompter.ofConversation(input.conversation);
}

function checkRoom(
  { id, thinking, context_tokens = Infinity }: Route,
  { params, lengthField: param }: Question,
  prompt: Prompt,
): void {
  const room = context_tokens - prompt.tokens - (thinking ? CLOSING_TOKENS : 0);
  if (param !== undefined && params.max_output_tokens > room) {
    throw new HttpError(
      400,
      `${param}: ${id} has a context of ${context_tokens} tokens, which leaves ${room} after this prompt.`,
      `Lower ${param}, or leave it out.`,
      { param, code: "context_length_exceeded" },
    );
  }
}

interface Dependencies {
  services: Services;
  metrics: Metrics;
  progress: Progress;
}

export class Replies {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  fromVersion(
    version: Version,
    question: Question,
    listener: Listener,
  ): Promise<Answers> {
    const { services } = this.#deps;
    if (!services.hasRoom(version.service)) {
      throw new HttpError(
        503,
        `${version.route.id} is already working on its share of the gateway's requests.`,
        "Try again, or raise gateway.max_concurrent.",
        { headers: { "retry-after": "1" } },
      );
    }
    const [first, ...others] = question.inputs;
    const answer = (input: Input, position: number): Promise<Answer> =>
      this.#answer(version, { ...question, input, position }, listener);
    return services.hold(version.service, () =>
      Promise.all([
        answer(first, 0),
        ...others.map((input, index) => answer(input, index + 1)),
      ]),
    );
  }

  async #prompt(
    version: Version,
    input: Input,
  ): Promise<Pick<Prompter, "marks"> & { prompt: Prompt }> {
    const { id } = version.route;
    const prompter = await version.prompter().catch(() => {
      throw notYet(id, SEE_THE_LOG);
    });
    try {
      const marks = "conversation" in input ? prompter.marks : undefined;
      return { prompt: await promptOf(prompter, input), marks };
    } catch (error) {
      const { message, fix, fault } = explain(error);
      this.#deps.progress.warn(`${id}: ${message} ${fix}`);
      throw fault === "input"
        ? new HttpError(
            422,
            message,
            `Check the conversation, bot_name and user_name. If they are correct: ${fix}`,
          )
        : notYet(id, SEE_THE_LOG);
    }
  }

  async #answer(
    version: Version,
    question: Question & { input: Input; position: number },
    { signal, timeoutSeconds = LONGEST_REPLY_S, stream }: Listener,
  ): Promise<Answer> {
    const { id, endpoint, reward } = version.route;
    const { input, position, count, params } = question;
    const { prompt, marks } = await this.#prompt(version, input);
    checkRoom(version.route, question, prompt);
    const conversation =
      "conversation" in input ? input.conversation : undefined;
    const hasChoice =
      conversation !== undefined && candidatesOf(endpoint, params) > count;
    const picks = hasChoice && reward !== undefined;
    const senders = range(count).map((index) => {
      const send = (text: string): unknown =>
        text && stream?.onText(text, position * count + index, id);
      return conversation ? trimming(send) : send;
    });

    const completion = await this.#draw(
      version,
      {
        endpoint,
        params: picks ? params : { ...params, best_of: count },
        marks,
        limitsThinking: question.lengthField !== undefined,
        extra:
          "verbatim" in input
            ? { ...question.extra, prompt: input.verbatim }
            : question.extra,
      },
      prompt,
      {
        signal,
        timeoutSeconds,
        timesPieces: stream !== undefined,
        relaysRefusal: question.hasClientParams,
        // transformers notices only in a stream that its client has left.
        streams: stream !== undefined || endpoint.engine === "transformers",
        onThought: (text) => text && stream?.onThought?.(text, id),
        onText: picks ? undefined : (text, index) => senders[index]?.(text),
      },
    );
    const texts = completion.candidates.map(({ text }) => text);
    const pick: Choice = picks
      ? await pickCandidate(reward, conversation, texts, signal)
      : { index: 0, by: hasChoice ? "unconfigured" : "single" };
    if (pick.outage !== undefined) {
      this.#deps.progress.warn(`${id}: ${pick.outage}`);
    }
    const candidates = orderBy(
      [...completion.candidates.entries()],
      [([index]) => pick.scores?.[index] ?? 0],
      ["desc"],
    )
      .slice(0, count)
      .map(([, one]) =>
        conversation ? { ...one, text: one.text.trim() } : one,
      );
    if (picks) {
      candidates.forEach(({ text }, index) => senders[index]?.(text));
    }
    return { ...completion, candidates, version: id, prompt, pick };
  }

  /** A failure's cause contains server addresses, so it is logged but not returned. */
  async #draw(
    { route: { id }, service }: Version,
    generation: Generation,
    prompt: Prompt,
    options: DrawOptions & { relaysRefusal?: boolean },
  ): Promise<Completion> {
    const { services, metrics, progress } = this.#deps;
    const fail = (cause: string): HttpError => {
      progress.warn(
        `${id} at ${generation.endpoint.url} did not answer: ${cause}.`,
      );
      metrics.failures.inc();
      services.noteFailure(service);
      return new HttpError(502, `${id} did not answer.`, SEE_THE_LOG);
    };
    const completion = await draw(generation, prompt, options).catch(
      (error: unknown) => {
        if (error instanceof HttpError && error.status === 504) {
          fail("the request timed out");
        }
        throw error;
      },
    );
    const { refusal, error, candidates } = completion;
    if (refusal && options.relaysRefusal) {
      throw new HttpError(
        400,
        `${id} refused the request: ${excerpt(refusal.message, MAX_REFUSAL_LENGTH)}`,
        "Change what it names.",
        { param: refusal.param ?? undefined },
      );
    }
    if (
      error ||
      candidates.some(({ finish_reason }) => finish_reason === "abort")
    ) {
      throw fail(error?.message ?? "it aborted the reply");
    }
    return completion;
  }
}
