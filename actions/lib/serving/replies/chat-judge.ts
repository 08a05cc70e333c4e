// Asks a judge model, behind /v1/chat/completions.

import { isNull, omitBy } from "es-toolkit";
import * as z from "zod";
import { type Json, parseJson } from "#base/documents/parse-json.ts";
import { PlatformError, TransientError } from "#base/errors.ts";
import { isTransient, requestedWaitMs } from "#base/io/http-reply.ts";
import { post } from "#base/io/json-post.ts";
import type { Settings } from "#spec/settings/schema.ts";

const answerSchema = z.object({
  model: z.string().nullish(),
  choices: z.array(z.object({ message: z.object({ content: z.string() }) })),
});

export interface ChatJudge {
  url: string;
  model?: string;
  timeout_s: number;
  key: string | undefined;
  /** Laid over a request's body. A null removes a field. */
  params?: Json;
}

export function chatJudgeOf(
  { evaluation: { judge } }: Settings,
  key: string | undefined,
): ChatJudge | undefined {
  return judge?.url === undefined
    ? undefined
    : { ...judge, url: judge.url, key };
}

export interface JudgeAnswer {
  /** Empty if the answer is not a chat completion. */
  content: string;
  /** The model name that the judge's server reported. */
  model: string;
  /** The server's whole answer, which may quote what was judged. */
  body: string;
}

/** Breaks control tokens with a space, so that they cannot end a turn in the judge's chat template. */
function breakControlTokens(text: string): string {
  return text.replaceAll(/<(?=\||(?:BEGIN|END) [A-Z ]+>)/g, "< ");
}

/** Does not retry. A response body may quote a reply, so it goes into an error's `log`, never its message. */
export function askJudge(
  { url: base, model, timeout_s, key, params }: ChatJudge,
  request: Json & { messages: { role: string; content: string }[] },
  setting: string,
  signal: AbortSignal,
): Promise<JudgeAnswer> {
  const url = `${base.replace(/(\/v1(\/chat\/completions)?)?\/*$/, "")}/v1/chat/completions`;
  const fix = `Check ${setting} in paddock.yaml, the judge's key, and that server.`;
  const messages = request.messages.map(({ role, content }) => ({
    role,
    content: breakControlTokens(content),
  }));
  return post(
    { url, body: omitBy({ ...request, model, messages, ...params }, isNull) },
    { timeoutSeconds: timeout_s, signal, key },
    async (response): Promise<JudgeAnswer> => {
      const body = await response.body.text();
      const { statusCode: status } = response;
      if (status !== 200) {
        const Kind = isTransient(status) ? TransientError : PlatformError;
        throw new Kind(`The judge at ${url} answered ${status}.`, {
          fix,
          log: body,
          waitMs: requestedWaitMs(response),
        });
      }
      const answer = parseJson(body, answerSchema);
      return {
        content: answer?.choices[0]?.message.content ?? "",
        model: answer?.model ?? "",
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

/**
 * Returns what the evaluation's judge says of `data` after any thinking, in lower case. The request has no temperature and
 * no length limit: OpenAI's reasoning models refuse both in their usual form, and a model that thinks loops or is cut off under them.
 */
export async function askAbout(
  judge: ChatJudge,
  instructions: string,
  data: Record<string, string>,
  signal: AbortSignal,
): Promise<string> {
  // A label in a reply must not pass for the verdict when the judge quotes it.
  const question = JSON.stringify(data, null, 1).replaceAll(/\[(?=\[)/g, "[ ");
  const messages = [
    { role: "system", content: instructions },
    { role: "user", content: question },
  ];
  const { content } = await askJudge(
    judge,
    { messages },
    "evaluation.judge",
    signal,
  );
  return content.replace(/^[^]*<\/think>|<think>[^]*$/, "").toLowerCase();
}
