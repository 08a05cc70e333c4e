// Generates the reply that a user would get. Shared by the stress check, the scorer and chat.

import { TransientError } from "#base/errors.ts";
import { type Prompt, promptBuilder } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { thinkingMarksOf } from "#model/prompt/thinking.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import type { Completion } from "./completion-reader.ts";
import type { CompletionOptions } from "./completions.ts";
import { type DrawOptions, draw } from "./draw.ts";
import { type Choice, pickCandidate } from "./reward.ts";

export interface ReplyTarget {
  endpoint: Endpoint;
  submission: Pick<
    ModelSubmission,
    "formatter" | "generation_params" | "thinking"
  >;
  tokenizer: ModelTokenizer;
  /** Undefined if paddock.yaml does not define the reward model that the submission names. */
  reward: RewardModel | undefined;
}

export interface Reply {
  text: string;
  prompt: Prompt;
  candidates: string[];
  pick: Choice;
}

/** Explains why the reward model `name` did not pick the reply. Undefined if it did, or was not needed. */
export function describeFallback(
  { by, outage }: Choice,
  name: string,
): string | undefined {
  if (by === "outage") {
    return `The first candidate was taken. ${outage}`;
  }
  return by === "unconfigured"
    ? `paddock.yaml has no reward model ${name}, so the gateway draws one candidate for each reply, not best_of.`
    : undefined;
}

export class Replier {
  readonly target: ReplyTarget;
  readonly promptOf: (conversation: Conversation) => Prompt;

  constructor(target: ReplyTarget) {
    const { formatter, generation_params, thinking } = target.submission;
    this.target = target;
    this.promptOf = promptBuilder(
      formatter,
      target.tokenizer,
      generation_params.max_input_tokens,
      thinking,
    );
  }

  /** Requests the candidates. Server and network errors are returned in `error`, not thrown. */
  draw(prompt: Prompt, options: DrawOptions): Promise<Completion> {
    const { endpoint, submission, tokenizer } = this.target;
    const marks = submission.thinking ? thinkingMarksOf(tokenizer) : undefined;
    const params = submission.generation_params;
    return draw({ endpoint, params, marks }, prompt, options);
  }

  pick(
    conversation: Conversation,
    candidates: readonly string[],
    signal: AbortSignal,
  ): Promise<Choice> {
    return pickCandidate(this.target.reward, conversation, candidates, signal);
  }

  /** Throws a TransientError if the model does not answer. */
  async reply(
    conversation: Conversation,
    options: CompletionOptions,
  ): Promise<Reply> {
    const prompt = this.promptOf(conversation);
    const completion = await this.draw(prompt, options);
    if (completion.error) {
      throw new TransientError(
        `The model at ${this.target.endpoint.url} did not answer: ${completion.error.message}.`,
        { fix: "Check that it is deployed and healthy." },
      );
    }
    const candidates = completion.candidates.map((candidate) => candidate.text);
    const pick = await this.pick(conversation, candidates, options.signal);
    const text = (candidates[pick.index] ?? "").trim();
    return { text, prompt, candidates, pick };
  }
}
