import { hideSecrets } from "./secrets.ts";

// oxlint-disable-next-line no-control-regex -- Terminal sequences start with ESC.
const COLOUR_OR_CURSOR = /\u001B\[[\d;?]*[A-Za-z]/g;
const ZERO_WIDTH_SPACE = "\u200B";

/**
 * Makes text from a model, a file or another program safe for a terminal and a runner's log:
 * no control characters, no workflow commands and no credentials.
 */
export function printable(text: string): string {
  return hideSecrets(text.replaceAll(COLOUR_OR_CURSOR, ""))
    .replaceAll(/\r\n?/g, "\n")
    .replaceAll(
      /(?![\n\t])[\p{Cc}\p{Cs}\u202A-\u202E\u2066-\u2069]/gu,
      "\uFFFD",
    )
    .replaceAll(/^([^\S\n]*:):/gm, `$1${ZERO_WIDTH_SPACE}:`)
    .replaceAll("##[", `#${ZERO_WIDTH_SPACE}#[`);
}

/** Printable text of at most `length` code units, from its start or its end. */
export function excerpt(
  text: string,
  length: number,
  keep: "start" | "end" = "start",
): string {
  // Secrets are hidden before the cut, because a truncated secret would not be recognized.
  const whole = printable(text);
  if (whole.length <= length) {
    return whole;
  }
  const cut =
    keep === "start"
      ? `${whole.slice(0, length - 1)}…`
      : `…${whole.slice(1 - length)}`;
  return cut.replaceAll(/\p{Cs}/gu, "");
}
