// Requests the candidates of a reply from an engine, after any thinking.

import { range } from "es-toolkit";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import type { ThinkingMarks } from "#model/prompt/thinking.ts";
import {
  type GenerationParams,
  THINKING_TOKENS,
} from "#spec/submission/schema.ts";
import type { Endpoint } from "../manifest/endpoint.ts";
import type { Completion } from "./completion-reader.ts";
import { type CompletionOptions, complete } from "./completions.ts";
import { completionRequest } from "./request.ts";

export interface Generation {
  endpoint: Endpoint;
  params: GenerationParams;
  /** Set if the model thinks before it answers. */
  marks?: ThinkingMarks;
  /** Whether the thinking counts against max_output_tokens. It may then take half of them. */
  limitsThinking?: boolean;
  /** Further fields of the engine's request. */
  extra?: object;
}

export interface DrawOptions extends CompletionOptions {
  streams?: boolean;
  salt?: string;
  onThought?: (text: string) => void;
}

function beforeStopWords(text: string, words: readonly string[]): string {
  const stops = words
    .map((word) => text.indexOf(word))
    .filter((index) => index >= 0);
  return text.slice(0, Math.min(text.length, ...stops));
}

/** Returns the part of each piece that is sure to come before the first stop word. */
function stopWordFilter(words: readonly string[]): (piece: string) => string {
  let held = "";
  const mayStop = (start: number): boolean =>
    words.some((word) =>
      word.startsWith(held.slice(start, start + word.length)),
    );
  return (piece) => {
    held += piece;
    const sure = held.slice(0, range(held.length).find(mayStop));
    held = held.slice(sure.length);
    return sure;
  };
}

async function request(
  { endpoint, params, extra }: Generation,
  prompt: Prompt,
  options: DrawOptions,
): Promise<Completion> {
  const body = {
    ...completionRequest(endpoint, prompt, params, options),
    ...extra,
  };
  if (endpoint.engine === "vllm") {
    return complete(endpoint, body, options);
  }
  // Unlike vLLM, transformers includes the stop word. It draws only one candidate.
  const filter = stopWordFilter(params.stopping_words);
  let sent = "";
  const send = (text: string): void => {
    sent += text;
    options.onText?.(text, 0);
  };
  const completion = await complete(endpoint, body, {
    ...options,
    onText: (piece) => send(filter(piece)),
  });
  for (const candidate of completion.candidates) {
    candidate.text = beforeStopWords(candidate.text, params.stopping_words);
    send(candidate.text.slice(sent.length));
  }
  return completion;
}

/**
 * Thinks once, and then requests the candidates with the thinking closed. So stop words and
 * max_output_tokens apply to the answer alone, and thinking that is cut off still gets one.
 */
async function drawAfterThinking(
  generation: Generation,
  { closing, bridge }: ThinkingMarks,
  prompt: Prompt,
  given: DrawOptions,
): Promise<Completion> {
  const options = { ...given, start: given.start ?? performance.now() };
  const { params, limitsThinking } = generation;
  const {
    max_output_tokens: total,
    max_thinking_tokens: most = THINKING_TOKENS,
  } = params;
  const thinkingParams = {
    ...params,
    best_of: 1,
    stopping_words: [closing],
    max_output_tokens: limitsThinking
      ? Math.min(most, Math.ceil(total / 2))
      : most,
  };
  const first = await request(
    { ...generation, params: thinkingParams },
    prompt,
    {
      ...options,
      onText: options.onThought,
    },
  );
  const [thought] = first.candidates;
  if (first.error || thought === undefined) {
    return { ...first, candidates: [], thinking: thought };
  }
  const tokens = first.usage?.completion_tokens;
  const max_output_tokens = limitsThinking
    ? Math.max(1, total - (tokens ?? 0))
    : total;
  const answer = await request(
    { ...generation, params: { ...params, max_output_tokens } },
    { ...prompt, text: prompt.text + thought.text + closing + bridge },
    {
      ...options,
      timeoutSeconds: Math.max(
        0,
        options.timeoutSeconds - (options.timesPieces ? 0 : first.seconds),
      ),
    },
  );
  return {
    ...answer,
    first_token_s: first.first_token_s,
    thinking: { ...thought, tokens, answer_s: answer.first_token_s },
    usage: first.usage &&
      answer.usage && {
        ...first.usage,
        completion_tokens:
          first.usage.completion_tokens + answer.usage.completion_tokens,
      },
  };
}

/** Server and network errors are returned in `error`, not thrown. */
export function draw(
  generation: Generation,
  prompt: Prompt,
  options: DrawOptions,
): Promise<Completion> {
  return generation.marks
    ? drawAfterThinking(generation, generation.marks, prompt, options)
    : request(generation, prompt, options);
}
