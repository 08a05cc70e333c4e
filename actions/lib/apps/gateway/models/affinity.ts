// Keeps a user, or else a conversation, on one side of a canary, and a conversation on one pod.

import { hash } from "node:crypto";
import { crc32 } from "node:zlib";
import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";

/** The start of a text is enough to tell it from others, and stays the same when it grows. */
const KEY_CHARACTERS = 4096;
/** A shorter prefix saves too little to choose a pod for. */
const SHARED_CHARACTERS = 1024;

/** What every later request of a conversation repeats: its settings, and its turns up to the user's first. */
function openingOf(request: Json): { settings: unknown[]; turns: unknown[] } {
  const { system, instructions, memory, prompt } = request;
  const input = request["messages"] ?? request["input"];
  const all =
    typeof input === "string"
      ? [{ role: "user", content: input }]
      : listIn(input);
  return {
    settings: [system, instructions, memory, prompt],
    turns: all.slice(
      0,
      all.findIndex((turn) => fieldOf(turn, "role") === "user") + 1,
    ),
  };
}

/** The request's user, or else its opening. */
export function affinityOf(request: Json): unknown {
  const { user, safety_identifier, metadata } = request;
  const { settings, turns } = openingOf(request);
  return (
    user ??
    safety_identifier ??
    fieldOf(metadata, "user_id") ?? [...settings, turns]
  );
}

export interface Prefixes {
  conversation: number;
  /** Set if what comes before the user's first turn is long. Other conversations may share it. */
  shared?: number;
}

/** Hashes of a request's prefixes. Each `cache`, such as an adapter's or a key's, has its own. */
export function prefixesOf(request: Json, cache: string): Prefixes {
  const { settings, turns } = openingOf(request);
  const [shared = "", first = ""] = [
    [settings, turns.slice(0, -1), request["tools"]],
    turns.slice(-1),
  ].map((part) => JSON.stringify(part).slice(0, KEY_CHARACTERS));
  const sharedHash = crc32(cache + shared);
  return {
    conversation: crc32(first, sharedHash),
    shared: shared.length > SHARED_CHARACTERS ? sharedHash : undefined,
  };
}

/** A number in [0, 1) that is the same in every gateway. A canary takes the lowest, so raising its share moves nobody off it. */
export function placeOf(name: string, affinity: unknown): number {
  return (
    hash("sha256", JSON.stringify([name, affinity]), "buffer").readUInt32BE() /
    2 ** 32
  );
}
