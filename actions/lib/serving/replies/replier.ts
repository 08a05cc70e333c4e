// Gets a version's replies as an app would get them. Shared by the gateway, every measurement and chat.

import type { Json } from "#base/documents/parse-json.ts";
import { TransientError } from "#base/errors.ts";
import type { PostOptions } from "#base/io/json-post.ts";
import type { Prompter } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Completion } from "./completion-reader.ts";
import { type CompletionOptions, complete } from "./completions.ts";
import { MEASURED_TOKENS, type Profile, hasOwnTemplate } from "./profile.ts";
import { type Reading, trimmed } from "./reply-text.ts";
import { type Built, RequestBuilder } from "./request-builder.ts";
import {
  APIS,
  candidatesOf,
  inDialectOf,
  stopWordsOf,
  willThink,
} from "./request.ts";
import { type Choice, pickCandidate } from "./reward.ts";

export interface DrawOptions extends CompletionOptions {
  streams?: boolean;
  /** Further fields of the engine's request. */
  extra?: Json;
}

export class Replier {
  readonly profile: Profile;
  readonly requests: RequestBuilder;
  readonly #prompter: Prompter;
  readonly #built = new WeakMap<Conversation, Built>();

  constructor(profile: Profile, prompter: Prompter) {
    this.profile = profile;
    this.requests = new RequestBuilder(profile, prompter);
    this.#prompter = prompter;
  }

  /** For a measurement, whose replies must end. `slowdown` is how much longer they may take than those that stress.timeout_s is for. */
  bounded(kind: keyof typeof MEASURED_TOKENS): {
    replier: Replier;
    slowdown: number;
  } {
    const { generation_params: params } = this.profile;
    const tokens = MEASURED_TOKENS[kind];
    const generation_params = { max_output_tokens: tokens, ...params };
    return {
      replier: new Replier(
        { ...this.profile, generation_params },
        this.#prompter,
      ),
      slowdown: params.max_output_tokens ? 1 : tokens / MEASURED_TOKENS.timed,
    };
  }

  /** The request for a reply's candidates, which is built once for each conversation. */
  async requestFor(
    conversation: Conversation,
    options: PostOptions,
  ): Promise<Built> {
    const fields = { n: candidatesOf(this.profile) };
    const built =
      this.#built.get(conversation) ??
      (await this.requests.ofConversation(conversation, fields, options));
    this.#built.set(conversation, built);
    return built;
  }

  #readingOf({ api, body, prompt }: Built): Reading {
    const { profile } = this;
    const { endpoint, template, reasoning_parser } = profile;
    const thinks = (api === "chat" || prompt) && willThink(profile, body);
    const isOpen =
      prompt ?? (!reasoning_parser && template?.opens_thinking !== false);
    // Stop words are for the answer alone. And unlike vLLM, transformers includes them.
    const stops =
      thinks || endpoint.engine !== "vllm"
        ? stopWordsOf(profile, api, body)
        : [];
    return {
      thinking: thinks ? (isOpen ? "open" : "possible") : "none",
      stops: stops.map(String),
    };
  }

  /** Server and network errors are returned in `error`, not thrown. */
  draw(built: Built, options: DrawOptions): Promise<Completion> {
    const { url, engine } = this.profile.endpoint;
    const reading = this.#readingOf(built);
    const stopsEarly = reading.stops.length > 0 || undefined;
    // Only a stream can be ended at a stop word, and only there does transformers notice that its client has left.
    const stream =
      options.streams || stopsEarly || engine !== "vllm" || undefined;
    const body = inDialectOf(this.profile, {
      ...built.body,
      ...options.extra,
      ...(reading.thinking !== "none" && {
        stop: undefined,
        skip_special_tokens: false,
      }),
      stream,
      stream_options: stream && {
        include_usage: true,
        continuous_usage_stats: stopsEarly,
      },
    });
    return complete(
      { url: url + APIS[built.api].path, body },
      reading,
      options,
    );
  }

  /** The candidate that an app would get. */
  async pick(
    conversation: Conversation,
    { candidates }: Completion,
    signal: AbortSignal,
  ): Promise<{ text: string; pick: Choice }> {
    const texts = candidates.map(({ text }) => text);
    const pick = await pickCandidate(
      this.profile.reward,
      conversation,
      texts,
      signal,
    );
    const text = texts[pick.index] ?? "";
    return { text: hasOwnTemplate(this.profile) ? text : trimmed(text), pick };
  }

  /** Throws a TransientError if the model does not answer. What the server said may quote a reply, so it is in the error's `log`. */
  async candidates(
    conversation: Conversation,
    options: DrawOptions,
  ): Promise<Completion> {
    const completion = await this.draw(
      await this.requestFor(conversation, options),
      options,
    );
    const { error, refusal } = completion;
    if (error) {
      throw new TransientError(
        `The model at ${this.profile.endpoint.url} did not answer: ${refusal?.message ?? `${error.message.split(":")[0]}.`}`,
        {
          fix:
            refusal?.fix ??
            "Check that it is deployed, healthy and not overloaded.",
          log: error.message,
        },
      );
    }
    return completion;
  }
}
