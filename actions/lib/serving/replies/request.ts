import { pick } from "es-toolkit";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import { CLOSING_TOKENS } from "#model/prompt/thinking.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import {
  type GenerationParams,
  THINKING_TOKENS,
} from "#spec/submission/schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Endpoint } from "../manifest/endpoint.ts";

/** The `n` to request, as vLLM has no best_of. vLLM refuses n > 1 at temperature 0, and transformers always does. */
export function candidatesOf(
  { engine }: Pick<Endpoint, "engine">,
  { temperature, best_of }: GenerationParams,
): number {
  return temperature === 0 || engine !== "vllm" ? 1 : best_of;
}

function vllmRequest(
  model: string | undefined,
  prompt: Prompt,
  params: GenerationParams,
  cache_salt: string | undefined,
): object {
  return {
    model,
    prompt: prompt.text,
    add_special_tokens: prompt.ownPrefix === undefined,
    n: candidatesOf({ engine: "vllm" }, params),
    max_tokens: params.max_output_tokens,
    ...pick(params, ["temperature", "top_p", "min_p", "top_k"]),
    presence_penalty: params.presence_penalty,
    frequency_penalty: params.frequency_penalty,
    repetition_penalty: params.repetition_penalty,
    stop: params.stopping_words,
    // Otherwise stop words that are special tokens never match.
    skip_special_tokens: false,
    cache_salt,
  };
}

function transformersRequest(prompt: Prompt, params: GenerationParams): object {
  const { temperature, top_p, min_p, top_k, stopping_words } = params;
  const sampling =
    temperature === 0
      ? { do_sample: false }
      : {
          do_sample: true,
          temperature,
          top_p,
          top_k: Math.max(0, top_k),
          min_p: min_p || undefined,
        };
  return {
    // transformers always adds the tokenizer's prefix, so remove the prompt's own.
    prompt: prompt.text.slice(prompt.ownPrefix?.length),
    max_tokens: params.max_output_tokens,
    stop: stopping_words.length > 0 ? stopping_words : undefined,
    // transformers refuses an integer for either of these.
    generation_config: JSON.stringify({
      ...sampling,
      repetition_penalty: params.repetition_penalty ?? 1,
    }).replaceAll(/"(temperature|repetition_penalty)":\d+(?=[,}])/g, "$&.0"),
  };
}

/** The body of a request to /v1/completions. A new `salt` bypasses the prefix cache. */
export function completionRequest(
  endpoint: Endpoint,
  prompt: Prompt,
  params: GenerationParams,
  { streams = false, salt }: { streams?: boolean; salt?: string } = {},
): object {
  const stream = streams || undefined;
  // transformers refuses stream_options, and reports token usage without that field.
  return endpoint.engine === "vllm"
    ? {
        ...vllmRequest(endpoint.model, prompt, params, salt),
        stream,
        stream_options: stream && { include_usage: true },
      }
    : { ...transformersRequest(prompt, params), stream };
}

/** The most tokens that follow a prompt: the reply's, and any thinking before it. */
export function outputTokensOf({
  thinking,
  generation_params,
}: Pick<ModelSubmission, "thinking" | "generation_params">): number {
  const { max_output_tokens, max_thinking_tokens = THINKING_TOKENS } =
    generation_params;
  return (
    max_output_tokens + (thinking ? max_thinking_tokens + CLOSING_TOKENS : 0)
  );
}

/** Notes for the report on how this engine differs from vLLM for this submission. */
export function engineLimits(
  { engine }: Endpoint,
  params: GenerationParams,
  { added }: ModelTokenizer,
): string[] {
  if (engine === "vllm") {
    return [];
  }
  const limits = [
    "transformers served this on the CPU, without quantizing activations, so the latencies do not predict those of vLLM on a GPU.",
  ];
  if (candidatesOf({ engine: "vllm" }, params) > 1) {
    limits.push(
      `transformers draws one candidate for each reply, where best_of asks for ${params.best_of}.`,
    );
  }
  if (params.presence_penalty !== 0 || params.frequency_penalty !== 0) {
    limits.push(
      "transformers has no presence or frequency penalty, so they were not applied.",
    );
  }
  if (added.after.length > 0) {
    limits.push(
      `transformers lets the tokenizer end each prompt with ${added.after.join("")}, which harms replies. Save it with add_eos_token=False.`,
    );
  }
  return limits;
}
