import { createInterface } from "node:readline/promises";
import { printable } from "#base/documents/printable.ts";
import type { PostOptions } from "#base/io/json-post.ts";
import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";
import type { Prompt } from "#model/prompt/build-prompt.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import type { Replier } from "#serving/replies/replier.ts";
import { type Choice, describeFallback } from "#serving/replies/reward.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";
import { openDeployedModel, openServedModel } from "./served-model.ts";

export interface ChatOptions extends RemoteOptions {
  url?: string;
  botName: string;
  userName: string;
  memory: string;
  scene: string;
  showPrompt?: boolean;
  showCandidates?: boolean;
}

interface Reply {
  text: string;
  prompt: Prompt;
  candidates: string[];
  pick: Choice;
}

async function replyTo(
  conversation: Conversation,
  replier: Replier,
  options: PostOptions,
): Promise<Reply> {
  const { body, prompt } = await replier.requestFor(conversation, options);
  const extra = prompt ? {} : { return_prompt_text: true };
  const completion = await replier.candidates(conversation, {
    ...options,
    extra,
  });
  const { candidates, prompt_text, usage } = completion;
  // transformers does not say how it rendered the prompt.
  const text =
    prompt?.text ??
    prompt_text ??
    (await replier.requests.render(body).then(
      (own) => own.text,
      () => "",
    ));
  return {
    ...(await replier.pick(conversation, completion, options.signal)),
    prompt: {
      ...prompt,
      text,
      tokens: usage?.prompt_tokens ?? prompt?.tokens ?? 0,
    },
    candidates: candidates.map((candidate) => candidate.text),
  };
}

function replyText(
  { text, prompt, candidates, pick }: Reply,
  options: ChatOptions,
): string {
  const lines = candidates.map((candidate, index) => {
    const score = pick.scores?.[index]?.toFixed(3) ?? "";
    return `${index === pick.index ? "→" : " "} ${score.padStart(7)} ${JSON.stringify(candidate)}`;
  });
  return printable(
    [
      ...(options.showPrompt
        ? [`--- The prompt, ${prompt.tokens} tokens`, prompt.text, "---"]
        : []),
      ...(options.showCandidates ? lines : []),
      `${options.botName}: ${text}\n`,
    ].join("\n"),
  );
}

export async function chat(
  target: string,
  options: ChatOptions,
  supervision: Supervision,
): Promise<number> {
  const { progress, signal } = supervision;
  const { url, botName, userName, memory, scene } = options;
  const { submission, replier, adapters } = await (url === undefined
    ? openDeployedModel(target, options.remote, supervision)
    : openServedModel(target, { ...options, url }, supervision));
  const sending = {
    timeoutSeconds: submission.generation_params.max_output_tokens
      ? submission.stress.timeout_s
      : adapters.settings.gateway.timeout_s,
    signal,
  };
  let conversation: Conversation = {
    bot_name: botName,
    user_name: userName,
    memory,
    prompt: scene,
    messages: [],
  };
  let status: number = EXIT.done;
  let lastWarning: string | undefined;

  // In terminal mode, readline would capture Ctrl-C, which could then not interrupt a reply.
  const lines = createInterface({
    input: process.stdin,
    terminal: false,
    signal,
  });
  const printPrompt = (): unknown =>
    process.stdin.isTTY && process.stderr.write(`${printable(userName)}: `);
  printPrompt();
  for await (const line of lines) {
    const withUserMessage = {
      ...conversation,
      messages: [
        ...conversation.messages,
        { role: "user", text: line.trim() } as const,
      ],
    };
    const reply =
      line.trim() &&
      (await orElse(
        signal,
        () => replyTo(withUserMessage, replier, sending),
        (cause) => cause,
      ));
    if (typeof reply === "object") {
      const fallback = describeFallback(reply.pick, submission.reward_model);
      if (fallback !== undefined && fallback !== lastWarning) {
        progress.warn(fallback);
      }
      lastWarning = fallback;
      printResult(options, { json: reply, text: replyText(reply, options) });
      conversation = {
        ...withUserMessage,
        messages: [
          ...withUserMessage.messages,
          { role: "bot", text: reply.text },
        ],
      };
    } else if (reply !== "") {
      progress.note(`error: ${reply}`);
      status = EXIT.platform;
    }
    printPrompt();
  }
  return status;
}
