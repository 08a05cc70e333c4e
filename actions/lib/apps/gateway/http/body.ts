// Parses and validates the body of a request.

import * as z from "zod";
import { decodeStrictly, encodingOf } from "#base/documents/decode.ts";
import { parseToFirstError } from "#base/documents/first-error.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { pathText } from "#base/documents/problem.ts";
import { KIB } from "#base/units.ts";

const MAX_MESSAGE_LENGTH = 300;
/** A body of many tiny parts takes over a millisecond for each KiB, so larger ones go to a thread. */
export const SMALL_BYTES = 16 * KIB;

/** Plain data, since it may come from another thread. `param` is the field at fault. */
export type Parsed<T> = { data: T } | { message: string; param?: string };

export function parseBody<T>(
  schema: z.ZodType<T>,
  bytes: Uint8Array,
): Parsed<T> {
  const text =
    encodingOf(bytes) === "utf-8" ? decodeStrictly(bytes) : undefined;
  const json = parseJson(text ?? "", z.unknown());
  if (json === undefined) {
    return { message: "The body is not JSON in UTF-8." };
  }
  // A small body cannot hold many errors, so it is spared the first of two passes.
  const direct =
    bytes.length <= SMALL_BYTES ? schema.safeParse(json) : undefined;
  const result = direct?.success
    ? { data: direct.data }
    : parseToFirstError(schema, json);
  if ("data" in result) {
    return result;
  }
  const { issue } = result;
  const keys = issue.code === "unrecognized_keys" ? issue.keys : [];
  const param = excerpt(
    pathText([...issue.path, ...keys.slice(0, 1)]),
    MAX_MESSAGE_LENGTH,
  );
  return {
    message: `${param || "The body"}: ${excerpt(issue.message, MAX_MESSAGE_LENGTH)}.`,
    param: param || undefined,
  };
}
