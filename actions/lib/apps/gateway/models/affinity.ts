// Keeps a user, or else a conversation, on one side of a canary.

import { hash } from "node:crypto";
import { type Json, fieldOf, listIn } from "#base/documents/parse-json.ts";

/** The request's user, or else its turns up to the user's first, which every later request of a conversation repeats. */
export function affinityOf(request: Json): unknown {
  const {
    user,
    safety_identifier,
    metadata,
    system,
    instructions,
    memory,
    prompt,
  } = request;
  const input = request["messages"] ?? request["input"];
  const turns =
    typeof input === "string"
      ? [{ role: "user", content: input }]
      : listIn(input);
  const first = turns.slice(
    0,
    turns.findIndex((turn) => fieldOf(turn, "role") === "user") + 1,
  );
  return (
    user ??
    safety_identifier ??
    fieldOf(metadata, "user_id") ?? [
      system,
      instructions,
      memory,
      prompt,
      first,
    ]
  );
}

/** A number in [0, 1) that is the same in every gateway. A canary takes the lowest, so raising its share moves nobody off it. */
export function placeOf(name: string, affinity: unknown): number {
  return (
    hash("sha256", JSON.stringify([name, affinity]), "buffer").readUInt32BE() /
    2 ** 32
  );
}
