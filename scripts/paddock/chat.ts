import { createInterface } from "node:readline/promises";
import { printable } from "#base/documents/printable.ts";
import type { Supervision } from "#base/progress.ts";
import { orElse } from "#base/tolerate.ts";
import type { Conversation } from "#model/prompt/conversation.ts";
import { type Reply, describeFallback } from "#serving/replies/replier.ts";
import type { RemoteOptions } from "./arguments.ts";
import { EXIT, printResult } from "./frame.ts";
import { deployedAs, servedAt } from "./served-model.ts";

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
    ? deployedAs(target, options.remote, supervision)
    : servedAt(target, { ...options, url }, supervision));
  const sending = { timeoutSeconds: submission.stress.timeout_s, signal };
  let conversation: Conversation = {
    bot_name: botName,
    user_name: userName,
    memory,
    prompt: scene,
    messages: [],
  };
  let status: number = EXIT.done;
  let told: string | undefined;

  // Not as a terminal, which would keep Ctrl-C from stopping a reply.
  const lines = createInterface({
    input: process.stdin,
    terminal: false,
    signal,
  });
  const invite = (): unknown =>
    process.stdin.isTTY && process.stderr.write(`${printable(userName)}: `);
  invite();
  for await (const line of lines) {
    const asked = {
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
        () => replier.reply(asked, sending),
        (cause) => cause,
      ));
    if (typeof reply === "object") {
      const fallback = describeFallback(reply.pick, submission.reward_model);
      if (fallback !== undefined && fallback !== told) {
        progress.warn(fallback);
      }
      told = fallback;
      printResult(options, { json: reply, text: replyText(reply, options) });
      conversation = {
        ...asked,
        messages: [...asked.messages, { role: "bot", text: reply.text }],
      };
    } else if (reply !== "") {
      progress.note(`error: ${reply}`);
      status = EXIT.platform;
    }
    invite();
  }
  return status;
}
