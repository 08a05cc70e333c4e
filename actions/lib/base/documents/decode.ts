import { isUtf8 } from "node:buffer";

/** Paddock's inputs start with a byte order mark or an ASCII character, which tells UTF-16 from the rest. */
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

/** The one place where a file's bytes become text. Each reader says which encodings it takes. */
export function decode(bytes: Uint8Array): { text: string; encoding: string } {
  const encoding = encodingOf(bytes);
  // Unless it streams, Node 20 takes Windows-1252 for Latin-1.
  const stream = encoding === "windows-1252";
  return {
    text: new TextDecoder(encoding).decode(bytes, { stream }),
    encoding,
  };
}

export function withLineFeeds(text: string): string {
  return text.replaceAll(/\r\n?/g, "\n");
}
