import { getBOMEncoding } from "@exodus/bytes/encoding-lite.js";

/** Reads UTF-8, or the UTF-16 that a byte order mark announces. Unless `fatal`, an invalid byte becomes U+FFFD. */
export function decode(bytes: Uint8Array, fatal = false): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? "utf-8", { fatal }).decode(
    bytes,
  );
}

/** Undefined if a byte is invalid or zero. UTF-16 without its mark has zeros, and text has none. */
export function decodeStrictly(bytes: Uint8Array): string | undefined {
  try {
    const text = decode(bytes, true);
    return text.includes("\0") ? undefined : text;
  } catch {
    return undefined;
  }
}

export function withLineFeeds(text: string): string {
  return text.replaceAll(/\r\n?/g, "\n");
}
