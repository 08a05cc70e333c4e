// What the gateway itself reads of a request under /v1. The engine validates the rest.

import * as z from "zod";
import { messageContent } from "#base/documents/records.ts";

/** The most replies that one request may ask for, over all its prompts. */
export const MAX_REPLIES = 64;

const count = z.int().min(1).max(MAX_REPLIES).nullish();
const length = z.int().min(0).nullish();
const penalty = z.number().min(-2).max(2).nullish();
const stopWord = z.string().min(1).max(256);

export const modelRequestSchema = z.looseObject({
  model: z
    .string()
    .max(1024)
    .describe(
      "An id, a name, or a model_name that only one deployed version has.",
    ),
  stream: z.boolean().nullish(),
  n: count,
  best_of: count,
  max_tokens: length,
  max_completion_tokens: length,
  max_output_tokens: length,
});

export type ModelRequest = z.infer<typeof modelRequestSchema>;

/** The fields of a reply that the gateway writes itself. transformers validates none of them. */
export const writtenRequestSchema = z.object({
  stream_options: z.object({ include_usage: z.boolean().nullish() }).optional(),
  temperature: z.number().min(0).max(2).optional(),
  top_p: z.number().gt(0).max(1).optional(),
  top_k: z.int().min(-1).optional(),
  min_p: z.number().min(0).max(1).optional(),
  presence_penalty: penalty,
  frequency_penalty: penalty,
  repetition_penalty: z.number().gt(0).max(2).optional(),
  stop: z
    .union(
      [stopWord, z.array(stopWord).max(16)],
      "it must be a text or a list of at most 16 texts, each of 1 to 256 characters",
    )
    .optional(),
  seed: z.int().optional(),
});

const ONLY_TEXT = "this version takes no tool calls or their results";

export const textMessagesSchema = z.object({
  messages: z
    .array(
      z.object({
        role: z.enum(["system", "developer", "user", "assistant"], ONLY_TEXT),
        tool_calls: z.array(z.unknown()).max(0, ONLY_TEXT).nullish(),
        content: messageContent,
        name: z.string().nullish(),
      }),
    )
    .min(1),
});
