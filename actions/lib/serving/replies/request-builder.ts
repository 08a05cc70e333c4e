// Turns an app's request, or a conversation, into the request that a version's engine gets.

import { isEqual, sumBy } from "es-toolkit";
import type { Json } from "#base/documents/parse-json.ts";
import { explain } from "#base/errors.ts";
import type { PostOptions } from "#base/io/json-post.ts";
import type { Prompt, Prompter } from "#model/prompt/build-prompt.ts";
import { type Conversation, turnsOf } from "#model/prompt/conversation.ts";
import { countTokens } from "./completions.ts";
import { fit } from "./fit.ts";
import type { Profile } from "./profile.ts";
import { tooLong } from "./refusal.ts";
import { type Api, promptFields, willThink, withDefaults } from "./request.ts";

export interface Built {
  api: Api;
  body: Json;
  /** The tokens that max_input_tokens took from the prompt. */
  cut: number;
  /** Set if five templates have made it. */
  prompt?: Prompt;
}

export class RequestBuilder {
  readonly #profile: Profile;
  readonly #prompter: Prompter;
  readonly #cuts: boolean;
  readonly #limit: number;

  /** `prompter` is called only for five templates, for max_input_tokens, and on transformers. */
  constructor(profile: Profile, prompter: Prompter) {
    const { generation_params, endpoint, context_tokens = Infinity } = profile;
    const { max_input_tokens: limit } = generation_params;
    this.#profile = profile;
    this.#prompter = prompter;
    this.#cuts = limit !== undefined;
    // vLLM refuses a prompt that is too long for it. transformers does not, so there it is counted.
    this.#limit =
      limit ?? (endpoint.engine === "vllm" ? Infinity : context_tokens - 1);
  }

  #checked(built: Built): Built {
    if (built.cut > 0 && !this.#cuts) {
      throw tooLong(
        `The prompt is too long for the model's context of ${this.#limit + 1} tokens.`,
      );
    }
    return built;
  }

  async render(chat: Json): Promise<Prompt> {
    const thinks = willThink(this.#profile, chat);
    const input = { messages: chat["messages"], thinks, limit: this.#limit };
    return (await this.#prompter(input)).prompt;
  }

  async #count(chat: Json, options: PostOptions): Promise<number> {
    const { endpoint } = this.#profile;
    return endpoint.engine === "vllm"
      ? countTokens(endpoint, chat, options)
      : (await this.render(chat)).tokens;
  }

  /** With the defaults and any truncation. A chat must be for the model's own template. */
  async ofRequest(api: Api, given: Json, options: PostOptions): Promise<Built> {
    const body = withDefaults(this.#profile, api, given);
    const limit = this.#limit;
    if (api !== "text" && limit < Infinity) {
      const byMessage = this.#profile.formatter.truncate_by_message;
      // A template that Paddock cannot render may still work in transformers.
      const count = (chat: Json): Promise<number> =>
        this.#count(chat, options).catch((error: unknown) =>
          this.#cuts ? Promise.reject(error) : 0,
        );
      return this.#checked({
        api,
        ...(await fit(api, body, { limit, byMessage }, count)),
      });
    }
    // Whoever sends token ids or asks for an echo counts on each token's position, so nothing is cut.
    const texts = [body["prompt"]].flat();
    if (
      limit === Infinity ||
      body["echo"] ||
      !texts.every((text) => typeof text === "string")
    ) {
      return { api, body, cut: 0 };
    }
    const all = await Promise.all(
      texts.map((text) => this.#prompter({ text, limit })),
    );
    const fields = promptFields(
      this.#profile.endpoint,
      all.map(({ prompt }) => prompt),
    );
    const cut = sumBy(all, (one) => one.cut);
    return this.#checked({ api, body: { n: 1, ...body, ...fields }, cut });
  }

  /** The plain layout, unless the template refuses that and takes alternating turns. */
  async #turnsOf(
    conversation: Conversation,
    options: PostOptions,
  ): Promise<object[]> {
    const [plain, other] = [turnsOf(conversation), turnsOf(conversation, true)];
    const isRefused = (turns: typeof plain): Promise<boolean> => {
      const messages = turns.map(({ role }) => ({ role, content: "." }));
      return this.#count({ messages }, options).then(
        () => false,
        (error: unknown) => explain(error).fault === "input",
      );
    };
    const alternates =
      !isEqual(plain, other) &&
      (await isRefused(plain)) &&
      !(await isRefused(other));
    return alternates ? other : plain;
  }

  /** `given` holds an app's fields. For the model's own template, its `messages` take the conversation's place. */
  async ofConversation(
    conversation: Conversation,
    given: Json,
    options: PostOptions,
  ): Promise<Built> {
    const { formatter, endpoint, thinking: thinks = false } = this.#profile;
    if ("preset" in formatter) {
      const messages =
        given["messages"] ?? (await this.#turnsOf(conversation, options));
      return this.ofRequest("chat", { ...given, messages }, options);
    }
    const limit = this.#limit;
    const { prompt, cut } = await this.#prompter({
      conversation,
      formatter,
      limit,
      thinks,
    });
    const fields = { ...given, ...promptFields(endpoint, [prompt]) };
    const body = withDefaults(this.#profile, "text", fields, thinks);
    return this.#checked({ api: "text", body, cut, prompt });
  }
}
