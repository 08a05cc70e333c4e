// The bodies of OpenAI's routes. A field that is not listed here is refused.

import * as z from "zod";
import { messageContent } from "#base/documents/records.ts";

/** The most replies that one request may ask for, over all its prompts. */
export const MAX_REPLIES = 64;
/** Leaves room for the submission's own, within what the engine takes. */
const MAX_STOP_WORDS = 16;
const MAX_LOGPROBS = 20;

function fields<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodObject<Shape, z.core.$strict> {
  return z.strictObject(shape, {
    error: ({ code }) =>
      code === "unrecognized_keys"
        ? "this is not supported; leave it out"
        : undefined,
  });
}

/** A field that is accepted only with the values that ask for nothing. */
function neutral(...values: z.util.Literal[]): z.ZodType {
  const listed = values.map((value) => JSON.stringify(value)).join(" or ");
  return z.literal(values, `only ${listed} is supported`).nullish();
}

const noTools = z
  .array(z.unknown())
  .max(0, "tool calls are not supported")
  .nullish();
const penalty = z.number().min(-2).max(2).nullish();
const length = z.int().min(1).nullish();
const replyCount = z.int().min(1).max(MAX_REPLIES).nullish();
const stopWord = z.string().min(1).max(256);

const common = {
  model: z
    .string()
    .max(1024)
    .describe(
      "An id, a name, or a model_name that only one deployed version has.",
    ),
  stream: z.boolean().nullish(),
  stream_options: fields({
    include_usage: z.boolean().nullish(),
    include_obfuscation: neutral(false),
  }).nullish(),
  max_tokens: length,
  temperature: z.number().min(0).max(2).nullish(),
  top_p: z.number().gt(0).max(1).nullish(),
  top_k: z.int().min(-1).nullish(),
  min_p: z.number().min(0).max(1).nullish(),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  repetition_penalty: z.number().gt(0).max(2).nullish(),
  stop: z
    .union(
      [stopWord, z.array(stopWord).max(MAX_STOP_WORDS)],
      `it must be a text or a list of at most ${MAX_STOP_WORDS} texts, each of 1 to 256 characters`,
    )
    .nullish(),
  n: replyCount,
  best_of: replyCount,
  seed: z.int().nullish(),
  logit_bias: z
    .record(z.string().regex(/^\d+$/), z.number().min(-100).max(100))
    .nullish(),
  user: z.string().nullish().describe("Has no effect on a reply."),
};

const messageSchema = fields({
  role: z.enum(
    ["system", "developer", "user", "assistant"],
    "it must be system, developer, user or assistant",
  ),
  content: messageContent,
  name: z.string().nullish().describe("The formatter's user_name or bot_name."),
  // Clients send earlier replies back whole. As in chat templates, their thinking is left out of the prompt.
  reasoning: z.string().nullish(),
  reasoning_content: z.string().nullish(),
  annotations: z
    .array(z.unknown())
    .transform(() => undefined)
    .nullish(),
  tool_calls: noTools,
  function_call: neutral(null),
  refusal: neutral(null),
  audio: neutral(null),
  parsed: neutral(null),
});

export const chatRequestSchema = fields({
  ...common,
  messages: z.array(messageSchema).min(1),
  max_completion_tokens: length,
  logprobs: neutral(false),
  top_logprobs: neutral(0),
  tools: noTools,
  tool_choice: neutral("none", "auto"),
  parallel_tool_calls: z.boolean().nullish(),
  response_format: fields({ type: neutral("text") }).nullish(),
  store: neutral(false),
  safety_identifier: common.user,
  prompt_cache_key: common.user,
});

const tokenIds = z.array(z.int().min(0)).min(1);
const prompt = z.union([z.string().min(1), tokenIds]);

export const textRequestSchema = fields({
  ...common,
  prompt: z.union(
    [prompt.transform((one): [typeof one] => [one]), z.tuple([prompt], prompt)],
    "it must be a text or a list of token ids, or a list of either, and none may be empty",
  ),
  max_tokens: z.int().min(0).nullish(),
  echo: z.boolean().nullish(),
  logprobs: z.int().min(0).max(MAX_LOGPROBS).nullish(),
  suffix: neutral(""),
});

export type ChatRequest = z.infer<typeof chatRequestSchema>;
export type TextRequest = z.infer<typeof textRequestSchema>;
