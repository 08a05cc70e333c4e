// The API's schemas, which both validate requests and generate the OpenAPI description.

import * as z from "zod";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { leaderboardSchema } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { winnerSchema } from "#pipeline/arena/votes/vote.ts";
import type { ErrorStatus } from "./http-error.ts";

export interface Operation<Body = unknown, Result = unknown> {
  method: "get" | "post";
  /** In OpenAPI's syntax, such as /models/{id}/chat. */
  path: string;
  summary: string;
  /** Used only for a POST. */
  body: z.ZodType<Body>;
  result: z.ZodType<Result>;
  /** Error statuses in addition to those that every operation can return. */
  errors: readonly ErrorStatus[];
}

const named = z.object({ id: z.string(), name: z.string() });

export const OPERATIONS = {
  models: {
    method: "get",
    path: "/models",
    summary: "The models and blends that are available for chat",
    body: z.undefined(),
    result: z.object({
      models: z.array(named.extend({ type: z.enum(["basic", "blend"]) })),
    }),
    errors: [],
  },
  chat: {
    method: "post",
    path: "/models/{id}/chat",
    summary: "A model's next message in a conversation",
    body: conversationSchema,
    result: z.object({
      reply: z.string(),
      model: z.string().describe("The author: for a blend, the member."),
      pick: z
        .enum(["reward", "single", "unconfigured", "outage"])
        .describe(
          "With unconfigured and outage, no reward model was available, so the first candidate was used.",
        ),
      prompt_tokens: z.int(),
    }),
    errors: [404, 422, 502],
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
    errors: [502],
  },
  vote: {
    method: "post",
    path: "/battles/{id}/vote",
    summary: "Stores a battle's only vote, and reveals its two models",
    body: z.object({ winner: winnerSchema }),
    result: z.object({
      winner: winnerSchema,
      model_a: named,
      model_b: named,
      rated: z.boolean().describe("False if a reward model was down."),
    }),
    errors: [404, 409, 410],
  },
  leaderboard: {
    method: "get",
    path: "/leaderboard",
    summary: "The leaderboard, as it was last published",
    body: z.undefined(),
    result: leaderboardSchema,
    errors: [404],
  },
} as const satisfies Record<string, Operation>;

export type OperationName = keyof typeof OPERATIONS;
export type ResultOf<Name extends OperationName> = z.infer<
  (typeof OPERATIONS)[Name]["result"]
>;
