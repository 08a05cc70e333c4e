// Files of data that a submission or the settings name.

import type * as z from "zod";
import { InputError, messageOf } from "../errors.ts";
import { formatBytes } from "../format.ts";
import { MIB } from "../units.ts";
import { decode, withLineFeeds } from "./decode.ts";
import { parseToFirstFault } from "./first-fault.ts";

const LARGEST_BYTES = 32 * MIB;

/** The repository at a commit, or folders on this machine. Undefined where there is no such file. */
export type OpenFile = (
  path: string,
) => Promise<{ size: number; read: () => Promise<Uint8Array> } | undefined>;

export interface JsonLines<T> {
  path: string;
  /** The field that names the file. */
  field: string;
  schema: z.ZodType<T>;
  /** A line as it should be. */
  example: string;
}

type Parsed = { value: unknown } | { syntaxError: string };

/** What keeps a line from being JSON, where the parser's words would not tell. */
const SLIPS: readonly (readonly [RegExp, string])[] = [
  [/^```/, "it is a Markdown code fence"],
  [/^(#|\/\/)/, "it is a comment"],
  [/^\{$/, "the object goes on over several lines"],
  [/^\{.*\},$/, "it ends with a comma"],
  [/^\{\s*['‘“]/, "its quotes are not straight double ones"],
];

function parse(text: string): Parsed {
  try {
    return { value: JSON.parse(text) };
  } catch (error) {
    return { syntaxError: messageOf(error) };
  }
}

/** Parses a line only when it is asked for, so that a refusal does not wait for the rest. */
function* entriesOf(text: string): Generator<[place: string, entry: Parsed]> {
  const whole = parse(text.trim());
  if ("value" in whole && Array.isArray(whole.value)) {
    for (const [index, value] of whole.value.entries()) {
      yield [`Item ${index + 1}`, { value }];
    }
    return;
  }
  const isList = "syntaxError" in whole && text.trimStart().startsWith("[");
  let number = 0;
  for (const [untrimmed] of text.matchAll(/[^\n]*\n?/g)) {
    const line = untrimmed.trim();
    number += 1;
    if (line === "") {
      continue;
    }
    if ("value" in whole) {
      yield [`Line ${number}`, whole];
      return;
    }
    const entry = parse(line);
    if ("value" in entry) {
      yield [`Line ${number}`, entry];
    } else if (isList) {
      yield ["The list", whole];
    } else {
      const slip = SLIPS.find(([pattern]) => pattern.test(line))?.[1];
      yield [`Line ${number}`, { syntaxError: slip ?? entry.syntaxError }];
    }
  }
}

/** Reads a value from each line that is not blank. One JSON list or object does as well. */
export async function readJsonLines<T>(
  openFile: OpenFile,
  { path, field, schema, example }: JsonLines<T>,
): Promise<T[]> {
  const refusal = (message: string, fix: string): InputError =>
    new InputError(message, { fix, field });
  const file = await openFile(path);
  if (file === undefined) {
    throw refusal(
      `There is no file ${path}.`,
      "Give its path from the top of the repository, and commit it.",
    );
  }
  if (file.size > LARGEST_BYTES) {
    throw refusal(
      `${path} is ${formatBytes(file.size)}, over the limit of 32 MiB.`,
      "Keep a sample of its lines.",
    );
  }
  const { text, encoding } = decode(await file.read());
  if (encoding === "windows-1252") {
    throw refusal(`${path} is not UTF-8 or UTF-16.`, "Save it as UTF-8.");
  }
  const fix = `Write one JSON value on each line, such as ${example}`;
  const values: T[] = [];
  for (const [place, entry] of entriesOf(withLineFeeds(text))) {
    if ("syntaxError" in entry) {
      throw refusal(
        `${place} of ${path} is not valid JSON: ${entry.syntaxError}.`,
        fix,
      );
    }
    const result = parseToFirstFault(schema, entry.value);
    if ("fault" in result) {
      throw refusal(`${place} of ${path} has a fault${result.fault}.`, fix);
    }
    values.push(result.data);
  }
  if (values.length === 0) {
    throw refusal(`${path} is empty.`, fix);
  }
  return values;
}
