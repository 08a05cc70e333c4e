// Prints a subcommand's result or error.

import { printable } from "#base/documents/printable.ts";
import type { Supervision } from "#base/progress.ts";
import { supervise } from "#connect/supervise.ts";

export { EXIT } from "#connect/supervise.ts";

export interface CommonOptions {
  config?: string;
  json?: boolean;
}

/** Prints a result to stdout, as JSON or as text. */
export function printResult(
  options: CommonOptions,
  result: { json: unknown; text: string },
): void {
  // Escapes ##[ so that a GitHub Actions runner does not run a string as a workflow command.
  const json = (): string =>
    `${JSON.stringify(result.json, null, 2).replaceAll("##[", "#\\u0023[")}\n`;
  process.stdout.write(options.json ? json() : result.text);
}

export function supervised(
  subcommand: (supervision: Supervision) => Promise<number>,
): Promise<void> {
  return supervise(subcommand, ({ message, fix, log }) => {
    process.stderr.write(
      `${printable([`error: ${message}`, fix, log].filter(Boolean).join("\n"))}\n`,
    );
  });
}
