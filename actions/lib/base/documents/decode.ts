import { isUtf8 } from "node:buffer";

/** Paddock's inputs start with a byte order mark or an ASCII character, so two bytes identify UTF-16. */
export function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xfe && second === 0xff) || first === 0) {
    return "utf-16be";
  }
  return (first === 0xff && second === 0xfe) || second === 0
    ? "utf-16le"
    : "utf-8";
}

/**
 * The one place where a file's bytes become text. Invalid bytes are replaced with U+FFFD by default.
 * `onInvalid` may instead throw a TypeError, or read a file that is not UTF-8 as Windows-1252.
 */
export function decode(
  bytes: Uint8Array,
  onInvalid: "replace" | "throw" | "windows-1252" = "replace",
): string {
  const encoding = encodingOf(bytes);
  const isLegacy =
    onInvalid === "windows-1252" && encoding === "utf-8" && !isUtf8(bytes);
  // Unless it streams, Node 20 decodes Windows-1252 as Latin-1.
  return new TextDecoder(isLegacy ? onInvalid : encoding, {
    fatal: onInvalid === "throw",
  }).decode(bytes, { stream: isLegacy });
}

/** Undefined if the bytes are not valid UTF-8 or UTF-16. */
export function decodeStrictly(bytes: Uint8Array): string | undefined {
  try {
    return decode(bytes, "throw");
  } catch {
    return undefined;
  }
}

export function withLineFeeds(text: string): string {
  return text.replaceAll(/\r\n?/g, "\n");
}
