// The API, as the schemas that both check requests and describe them.

import * as z from "zod";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { leaderboardSchema } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { winnerSchema } from "#pipeline/arena/votes/vote.ts";
import type { RefusalStatus } from "./refusal.ts";

export interface Operation<Body = unknown, Result = unknown> {
  method: "get" | "post";
  /** In OpenAPI's form. */
  path: string;
  summary: string;
  /** Read only for a POST. */
  body: z.ZodType<Body>;
  result: z.ZodType<Result>;
  /** Beside those that any operation may give. */
  refusals: readonly RefusalStatus[];
}

const named = z.object({ id: z.string(), name: z.string() });

export const OPERATIONS = {
  models: {
    method: "get",
    path: "/models",
    summary: "The models and blends that can be talked to",
    body: z.undefined(),
    result: z.object({
      models: z.array(named.extend({ type: z.enum(["basic", "blend"]) })),
    }),
    refusals: [],
  },
  chat: {
    method: "post",
    path: "/models/{id}/chat",
    summary: "A model's next message in a conversation",
    body: conversationSchema,
    result: z.object({
      reply: z.string(),
      model: z.string().describe("Who wrote it: for a blend, the member."),
      pick: z
        .enum(["reward", "single", "unconfigured", "outage"])
        .describe(
          "With unconfigured and outage, the first of several candidates was taken in place of a reward model's pick.",
        ),
      prompt_tokens: z.int(),
    }),
    refusals: [404, 422, 502],
  },
  battle: {
    method: "post",
    path: "/battles",
    summary: "Two anonymous replies to a conversation",
    body: conversationSchema,
    result: z.object({
      id: z.string(),
      reply_a: z.string(),
      reply_b: z.string(),
      expires_at: z.iso.datetime(),
    }),
    refusals: [502],
  },
  vote: {
    method: "post",
    path: "/battles/{id}/vote",
    summary: "Stores a battle's one vote, and reveals its sides",
    body: z.object({ winner: winnerSchema }),
    result: z.object({
      winner: winnerSchema,
      model_a: named,
      model_b: named,
      rated: z.boolean().describe("False where a reward model was down."),
    }),
    refusals: [404, 409, 410],
  },
  leaderboard: {
    method: "get",
    path: "/leaderboard",
    summary: "The leaderboard, as it was last published",
    body: z.undefined(),
    result: leaderboardSchema,
    refusals: [404],
  },
} as const satisfies Record<string, Operation>;

export const refusalSchema = z.object({
  error: z.object({ message: z.string(), fix: z.string() }),
});

export type OperationName = keyof typeof OPERATIONS;
export type ResultOf<Name extends OperationName> = z.infer<
  (typeof OPERATIONS)[Name]["result"]
>;
export type RefusalBody = z.infer<typeof refusalSchema>;
