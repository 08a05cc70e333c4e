// A test case: a request, and what a reply to it must satisfy.

import * as z from "zod";

export const replySchema = z.object({
  text: z.string(),
  /** The arguments are JSON, as the model wrote it. */
  calls: z
    .array(z.object({ name: z.string(), arguments: z.string() }))
    .optional(),
  /** It ended at its length limit. */
  is_cut: z.boolean().optional(),
});

export type Reply = z.infer<typeof replySchema>;

/** By the key of the case that each answers. */
export type Replies = Map<string, Reply>;

/** `expects` says in words what passes. Only a judge can apply a rubric. */
export type Check = { expects: string; isNegated?: boolean } & (
  { holds: (reply: Reply) => boolean } | { rubric: string }
);

export interface Turn {
  role: string;
  content?: string | object[];
  name?: string;
  tool_calls?: { id?: string; function: { name: string; arguments: string } }[];
  tool_call_id?: string;
}

export interface Case {
  id: string;
  /** A digest of the request alone, so that a stored reply outlives a change of the checks. */
  key: string;
  request: {
    messages: Turn[];
    tools?: object[];
    tool_choice?: unknown;
    response_format?: object;
  };
  checks: Check[];
  isRequired: boolean;
}

export function replyText({ text, calls = [] }: Reply): string {
  const called = calls.map((call) => `${call.name}(${call.arguments})`);
  return [text.trim(), ...called].filter(Boolean).join("\n");
}

export function turnText({ content = "", tool_calls }: Turn): string {
  return replyText({
    text: typeof content === "string" ? content : "(a message with an image)",
    calls: tool_calls?.map((call) => call.function),
  });
}
