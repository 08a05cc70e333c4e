import { createInterface } from "node:readline/promises";
import { printable } from "#base/documents/printable.ts";
import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { type Reply, describeFallback } from "#serving/replies/replier.ts";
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
  const { submission, replier } = await (url === undefined
    ? openDeployedModel(target, options.remote, supervision)
    : openServedModel(target, { ...options, url }, supervision));
  const sending = { timeoutSeconds: submission.stress.timeout_s, signal };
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
        () => replier.reply(withUserMessage, sending),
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
