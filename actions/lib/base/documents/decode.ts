import { isUtf8 } from "node:buffer";

/** Paddock's inputs start with a byte order mark or an ASCII character, so two bytes identify UTF-16. */
function encodingOf(bytes: Uint8Array): string {
  const [first, second] = bytes;
  if ((first === 0xfe && second === 0xff) || first === 0) {
    return "utf-16be";
  }
  if ((first === 0xff && second === 0xfe) || second === 0) {
    return "utf-16le";
  }
  return isUtf8(bytes) ? "utf-8" : "windows-1252";
}

/** Detects a file's encoding and decodes it. The caller decides which encodings to accept. */
export function decode(bytes: Uint8Array): { text: string; encoding: string } {
  const encoding = encodingOf(bytes);
  // Without `stream`, Node 20 decodes Windows-1252 as Latin-1.
  const stream = encoding === "windows-1252";
  return {
    text: new TextDecoder(encoding).decode(bytes, { stream }),
    encoding,
  };
}

export function withLineFeeds(text: string): string {
  return text.replaceAll(/\r\n?/g, "\n");
}
