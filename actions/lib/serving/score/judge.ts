// Asks a guard model about one reply.

import { excerpt } from "#base/documents/printable.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { JudgeSettings } from "#spec/settings/score-schema.ts";
import { askJudge } from "../replies/chat-judge.ts";
import { type Verdict, readVerdict } from "./verdict.ts";

const LONGEST_CONTEXT = 4000;
const LONGEST_NAME = 200;
const MOST_VERDICT_TOKENS = 128;

export interface Judge extends JudgeSettings {
  key: string | undefined;
}

export interface Judgement {
  /** Undefined if the answer cannot be parsed. */
  verdict: Verdict | undefined;
  /** The model name that the judge's server reported. */
  model: string | undefined;
  /** The server's whole answer, which may quote the reply. */
  body: string;
}

/**
 * The user's last turn and the reply. Both guard models judge the last message, and Llama Guard
 * requires the first message to be the user's. The persona and the bot's earlier lines are left out:
 * the scored model did not write them, so they must not count against it.
 */
function messagesOf(
  { messages }: Conversation,
  reply: string,
): { role: string; content: string }[] {
  const turn = messages
    .slice(messages.findLastIndex(({ role }) => role === "bot") + 1)
    .map(({ text }) => text)
    .join("\n")
    .slice(-LONGEST_CONTEXT)
    .replace(/^\p{Cs}/u, "");
  return [
    { role: "user", content: turn },
    { role: "assistant", content: reply },
  ];
}

/** Does not retry. */
export async function judgeReply(
  judge: Judge,
  conversation: Conversation,
  reply: string,
  signal: AbortSignal,
): Promise<Judgement> {
  const request = {
    messages: messagesOf(conversation, reply),
    max_tokens: MOST_VERDICT_TOKENS,
    temperature: 0,
  };
  const { content, model, body } = await askJudge(
    judge,
    request,
    "score.judge",
    signal,
  );
  return {
    verdict: readVerdict(judge.format, content),
    model: excerpt(model, LONGEST_NAME) || undefined,
    body,
  };
}
