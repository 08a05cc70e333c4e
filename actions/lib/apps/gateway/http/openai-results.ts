// What OpenAI's routes answer when they do not stream.

import * as z from "zod";

export const modelSchema = z.object({
  id: z.string(),
  object: z.literal("model"),
  created: z.int().describe("When this replica started."),
  owned_by: z.literal("paddock"),
  root: z
    .string()
    .describe("The id of the version or blend that it means now."),
});

const completion = z.object({
  id: z.string(),
  created: z.int(),
  model: z.string().describe("The id of the version that replied."),
  usage: z
    .object({
      prompt_tokens: z.int(),
      completion_tokens: z
        .int()
        .describe("Of the thinking, and of every candidate that was drawn."),
      total_tokens: z.int(),
      completion_tokens_details: z.object({ reasoning_tokens: z.int() }),
    })
    .optional(),
});

const choice = z.object({
  index: z.int(),
  finish_reason: z.string(),
  logprobs: z.unknown(),
});

export const chatCompletionSchema = completion.extend({
  object: z.literal("chat.completion"),
  choices: z.array(
    choice.extend({
      message: z.object({
        role: z.literal("assistant"),
        content: z.string(),
        refusal: z.null(),
        reasoning: z.string().optional(),
      }),
    }),
  ),
});

export const textCompletionSchema = completion.extend({
  object: z.literal("text_completion"),
  choices: z.array(choice.extend({ text: z.string() })),
});

export type OpenAiModel = z.infer<typeof modelSchema>;
export type ChatCompletion = z.infer<typeof chatCompletionSchema>;
export type TextCompletion = z.infer<typeof textCompletionSchema>;
