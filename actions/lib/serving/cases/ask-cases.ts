// Sends cases to a model as an app would, at temperature 0.

import { uniqBy } from "es-toolkit";
import { InputError, TransientError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { retry } from "#base/retry.ts";
import { conversationOfTurns } from "#model/prompt/conversation.ts";
import { mapRequests } from "../replies/map-requests.ts";
import { type Profile, hasOwnTemplate } from "../replies/profile.ts";
import { Refusal } from "../replies/refusal.ts";
import type { Replier } from "../replies/replier.ts";
import { type Case, type Replies, type Reply, turnText } from "./case.ts";

/** Requests at once, for each replica. The first is more than most servers batch, so that no slot waits for the next request. */
export const CASES_AT_ONCE = { alone: 96, besideApps: 8 };
/** As long as the gateway waits by default. */
const TIMEOUT_S = 600;

/** True for a case that five templates and transformers cannot take: one with tools, a response_format or an image. */
export function needsChatApi({ request }: Case): boolean {
  const { messages, tools, response_format } = request;
  return (
    (tools ?? response_format) !== undefined ||
    messages.some(
      ({ role, content, tool_calls }) =>
        role === "tool" || tool_calls || typeof content !== "string",
    )
  );
}

function canTake(profile: Profile, one: Case): boolean {
  return (
    (hasOwnTemplate(profile) && profile.endpoint.engine === "vllm") ||
    !needsChatApi(one)
  );
}

async function ask(
  replier: Replier,
  { request }: Case,
  signal: AbortSignal,
): Promise<Reply> {
  const options = { timeoutSeconds: TIMEOUT_S, signal };
  const conversation = conversationOfTurns(
    request.messages.map((turn) => ({
      ...turn,
      content: typeof turn.content === "string" ? turn.content : turnText(turn),
    })),
  );
  const fields = {
    ...(hasOwnTemplate(replier.profile) && request),
    temperature: 0,
    n: 1,
  };
  const completion = await replier.draw(
    await replier.requests.ofConversation(conversation, fields, options),
    options,
  );
  const { finish_reason = "", calls } = completion.candidates[0] ?? {};
  if (completion.error ?? ["abort", "error"].includes(finish_reason)) {
    throw (
      completion.refusal ??
      new TransientError(
        `The model at ${replier.profile.endpoint.url} did not answer a case: ${completion.error?.message ?? finish_reason}.`,
        { fix: "Check that it is healthy and not overloaded." },
      )
    );
  }
  const { text } = await replier.pick(conversation, completion, signal);
  return { text, calls, is_cut: finish_reason === "length" || undefined };
}

/** Adds to `replies` those that it lacks, also if it then throws. Returns the requests that the model has refused, by the case's id. */
export async function askCases(
  unbounded: Replier,
  cases: readonly Case[],
  { replies, concurrency }: { replies: Replies; concurrency: number },
  supervision: Supervision,
): Promise<Map<string, Refusal>> {
  const { signal } = supervision;
  const { replier } = unbounded.bounded("cases");
  const { endpoint } = replier.profile;
  const refusals = new Map<string, Refusal>();
  await mapRequests(
    uniqBy(
      cases.filter(
        (one) => !replies.has(one.key) && canTake(replier.profile, one),
      ),
      ({ key }) => key,
    ),
    {
      label: `Sending the cases to ${endpoint.url}`,
      concurrency: endpoint.engine === "vllm" ? concurrency : 1,
    },
    async (one) => {
      try {
        replies.set(
          one.key,
          await retry(() => ask(replier, one, signal), signal),
        );
      } catch (error) {
        if (!(error instanceof Refusal)) {
          throw error;
        }
        refusals.set(one.id, error);
      }
    },
    supervision,
  );
  return refusals;
}

/** A refused request is no failed case. But leaving it out would flatter the model. */
export function assertNoneRefused(
  refusals: ReadonlyMap<string, Refusal> = new Map(),
): void {
  for (const [id, { message, fix }] of refusals) {
    const others = refusals.size > 1 ? `, and ${refusals.size - 1} more` : "";
    throw new InputError(
      `The model refuses the case ${id}${others}. ${message}`,
      { fix, field: "evaluation.cases" },
    );
  }
}
