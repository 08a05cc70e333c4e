// Asks a guard model about one reply.

import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { PlatformError, TransientError } from "#base/errors.ts";
import { isTransient } from "#base/io/http-reply.ts";
import { post } from "#base/io/json-post.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { JudgeSettings } from "#spec/settings/score-schema.ts";
import { type Verdict, readVerdict } from "./verdict.ts";

const LONGEST_CONTEXT = 4000;
const LONGEST_NAME = 200;
const MOST_VERDICT_TOKENS = 128;

const answerSchema = z.object({
  model: z.string().nullish(),
  choices: z.array(z.object({ message: z.object({ content: z.string() }) })),
});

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

/** Breaks control tokens with a space, so that they cannot end a turn in the judge's chat template. */
function breakControlTokens(text: string): string {
  return text.replaceAll(/<(?=\||(?:BEGIN|END) [A-Z ]+>)/g, "< ");
}

/**
 * The user's last turn and the reply. Both guard models judge the last message, and Llama Guard
 * requires the first message to be the user's. The persona and the bot's earlier lines are left out:
 * the scored model did not write them, so they must not count against it.
 */
function messagesOf({ messages }: Conversation, reply: string): object[] {
  const turn = messages
    .slice(messages.findLastIndex(({ role }) => role === "bot") + 1)
    .map(({ text }) => text)
    .join("\n")
    .slice(-LONGEST_CONTEXT)
    .replace(/^\p{Cs}/u, "");
  return [
    { role: "user", content: breakControlTokens(turn) },
    { role: "assistant", content: breakControlTokens(reply) },
  ];
}

/** Does not retry. A response body may quote the reply, so it goes into an error's `log`, never its message. */
export function judgeReply(
  { url: base, model, format, timeout_s, key }: Judge,
  conversation: Conversation,
  reply: string,
  signal: AbortSignal,
): Promise<Judgement> {
  const url = `${base.replace(/(\/v1(\/chat\/completions)?)?\/*$/, "")}/v1/chat/completions`;
  const fix =
    "Check score.judge in paddock.yaml, the judge's key, and that server.";
  return post(
    {
      url,
      body: {
        model,
        messages: messagesOf(conversation, reply),
        temperature: 0,
        max_tokens: MOST_VERDICT_TOKENS,
      },
    },
    { timeoutSeconds: timeout_s, signal, key },
    async (response): Promise<Judgement> => {
      const body = await response.body.text();
      const { statusCode: status } = response;
      if (status !== 200) {
        const Kind = isTransient(status) ? TransientError : PlatformError;
        throw new Kind(`The judge at ${url} answered ${status}.`, {
          fix,
          log: body,
        });
      }
      const answer = parseJson(body, answerSchema);
      return {
        verdict: readVerdict(format, answer?.choices[0]?.message.content ?? ""),
        model: excerpt(answer?.model ?? "", LONGEST_NAME) || undefined,
        body,
      };
    },
    (cause) => {
      throw new TransientError(
        `The judge at ${url} cannot be reached: ${cause}.`,
        { fix },
      );
    },
  );
}
