// Questions at the terminal. They go to stderr, so that stdout holds only the result.

import { confirm, isCancel, password, text } from "@clack/prompts";
import { messageOf } from "#base/errors.ts";
import { variable } from "./environment.ts";

export interface Prompts {
  /** `check` throws if the answer is not valid. An empty answer is undefined. */
  text(
    message: string,
    options?: { initial?: string; check?: (answer: string) => unknown },
  ): Promise<string | undefined>;
  secret(message: string): Promise<string | undefined>;
  confirm(message: string): Promise<boolean>;
}

/** Undefined without a terminal, and in CI, where nobody answers one. */
export function openPrompts(signal: AbortSignal): Prompts | undefined {
  if (!process.stdin.isTTY || !process.stderr.isTTY || variable("CI")) {
    return undefined;
  }
  const common = { output: process.stderr, signal };
  const answerOf = async (asking: Promise<unknown>): Promise<unknown> => {
    const answer = await asking;
    if (isCancel(answer) && !signal.aborted) {
      // A prompt reads Ctrl-C as a key, so the terminal sends no signal.
      process.emit("SIGINT");
    }
    signal.throwIfAborted();
    return answer;
  };
  const textOf = async (
    asking: Promise<unknown>,
  ): Promise<string | undefined> => {
    const answer = await answerOf(asking);
    return (typeof answer === "string" && answer.trim()) || undefined;
  };
  return {
    text: (message, { initial, check } = {}) =>
      textOf(
        text({
          ...common,
          message,
          initialValue: initial,
          validate(answer = "") {
            try {
              if (answer.trim()) {
                check?.(answer.trim());
              }
              return undefined;
            } catch (error) {
              return messageOf(error);
            }
          },
        }),
      ),
    secret: (message) =>
      textOf(password({ ...common, message: `${message}. Enter skips it` })),
    confirm: async (message) =>
      (await answerOf(confirm({ ...common, message, initialValue: false }))) ===
      true,
  };
}
