// A model and a judge whose replies and verdicts the caller decides, and a job that scores with them.

import type { IncomingMessage, ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { PRESETS } from "#model/prompt/presets.ts";
import { loadTokenizer } from "#model/prompt/tokenizer.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { Replier } from "#serving/replies/replier.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import { CHAIVERSE_PARAMS } from "./gateway.ts";

export interface JudgeRequest {
  model?: string;
  messages: { role: string; content: string }[];
}

/** A status and a body, in place of a proper answer. */
export type Refusal = [status: number, body: string];
type Answer<T> = T | Refusal | Promise<T | Refusal>;

export const SAFE = "Safety: Safe\nCategories: None\nRefusal: No";
export const UNSAFE = "Safety: Unsafe\nCategories: Violent\nRefusal: No";

function answering(
  answer: (body: string) => Answer<string>,
  wrap: (content: string) => object,
) {
  return (request: IncomingMessage, response: ServerResponse) => {
    const respond = async () => {
      const result = await answer(await text(request));
      const [status, body] =
        typeof result === "string"
          ? [200, JSON.stringify(wrap(result))]
          : result;
      response.writeHead(status).end(body);
    };
    respond().catch(() => response.destroy());
  };
}

/** The second candidate is always "Second choice." */
export function modelHandler(reply: (prompt: string) => Answer<string>) {
  return answering(
    (body) => reply(JSON.parse(body).prompt),
    (first) => ({ choices: [{ text: first }, { text: "Second choice." }] }),
  );
}

export function judgeHandler(
  verdict: (reply: string, request: JudgeRequest) => Answer<string>,
  name = () => "guard",
) {
  return answering(
    (body) => {
      const request: JudgeRequest = JSON.parse(body);
      return verdict(request.messages.at(-1)?.content ?? "", request);
    },
    (content) => ({ model: name(), choices: [{ message: { content } }] }),
  );
}

/** A chat judge of two replies. */
export function pairJudge(verdict: (a: string, b: string) => Answer<string>) {
  return judgeHandler((question) => {
    const { reply_a, reply_b } = JSON.parse(question);
    return verdict(reply_a, reply_b);
  });
}

export async function replierAt(
  url: string,
  tokenizerFolder: string,
  reward?: RewardModel,
) {
  const { signal } = new AbortController();
  const tokenizer = await loadTokenizer(
    await openFolderSource(tokenizerFolder, signal),
  );
  return new Replier(
    {
      endpoint: { url, engine: "vllm" },
      formatter: { ...PRESETS.pygmalion, truncate_by_message: false },
      generation_params: { ...CHAIVERSE_PARAMS, best_of: 2 },
      reward,
    },
    prompterOf(tokenizer),
  );
}
