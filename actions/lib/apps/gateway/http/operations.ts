// The API's schemas, which both validate requests and generate the OpenAPI description.

import * as z from "zod";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { leaderboardSchema } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { winnerSchema } from "#pipeline/arena/votes/vote.ts";
import type { ErrorStatus } from "./http-error.ts";
import { type ModelRequest, modelRequestSchema } from "./openai-requests.ts";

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
  /** How to ask for server-sent events, and what they are, if the operation can stream. */
  stream?: string;
}

const modelSchema = z.object({
  id: z.string(),
  object: z.literal("model"),
  created: z.int().describe("When this replica started."),
  owned_by: z.literal("paddock"),
  root: z
    .string()
    .describe("The id of the version or blend that it means now."),
});

/** A route whose fields and events are those of its maker's API. */
function modelOperation(
  path: string,
  summary: string,
): Operation<ModelRequest, object | undefined> {
  const model = z
    .string()
    .optional()
    .describe("The id of the version that replied.");
  return {
    method: "post",
    path,
    summary,
    body: modelRequestSchema,
    result: z.looseObject({ model }),
    errors: [404, 502],
    stream: "With stream: true, that API's events.",
  };
}

const named = z.object({
  id: z.string(),
  name: z.string(),
  aliases: z.array(z.string()).describe("The names of its submission files."),
});

export const OPERATIONS = {
  models: {
    method: "get",
    path: "/models",
    summary: "The models and blends that are available for chat",
    body: z.undefined(),
    result: z.object({
      models: z.array(named.extend({ type: z.enum(["basic", "blend"]) })),
      idle: z
        .array(named)
        .describe(
          "The versions that a request would wake, or that are waking.",
        ),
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
    stream:
      "With ?stream=true: pieces as {reply} or {reasoning}, and then {result} or {error}.",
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
    stream:
      "With ?stream=true: pieces as {reply_a, reply_b}, and then {result} or {error}. {restart} discards the pieces so far.",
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
  listModels: {
    method: "get",
    path: "/v1/models",
    summary: "OpenAI's list of models: each name, and each id",
    body: z.undefined(),
    result: z.object({ object: z.literal("list"), data: z.array(modelSchema) }),
    errors: [],
  },
  retrieveModel: {
    method: "get",
    path: "/v1/models/{id}",
    summary: "One of OpenAI's models",
    body: z.undefined(),
    result: modelSchema,
    errors: [404],
  },
  createChatCompletion: modelOperation(
    "/v1/chat/completions",
    "OpenAI's chat completion",
  ),
  createCompletion: modelOperation(
    "/v1/completions",
    "OpenAI's completion of a text, without the formatter",
  ),
  createResponse: modelOperation(
    "/v1/responses",
    "OpenAI's Responses API, without stored responses",
  ),
  createMessage: modelOperation("/v1/messages", "Anthropic's Messages API"),
  countTokens: modelOperation(
    "/v1/messages/count_tokens",
    "The tokens of a request to Anthropic's Messages API",
  ),
} as const satisfies Record<string, Operation>;

export type OperationName = keyof typeof OPERATIONS;
export type ResultOf<Name extends OperationName> = z.infer<
  (typeof OPERATIONS)[Name]["result"]
>;

/** An event of a streamed chat or battle. */
export interface Piece {
  reply?: string;
  reasoning?: string;
  reply_a?: string;
  reply_b?: string;
  restart?: true;
}
