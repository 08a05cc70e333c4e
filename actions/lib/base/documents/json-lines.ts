// Reads JSON Lines, a JSON array or indented objects, one row at a time.

import { messageOf } from "../errors.ts";
import { parsePythonJson } from "./parse-json.ts";

export type Parsed = { value: unknown } | { syntaxError: string };

export interface JsonRow {
  /** The row's offset in the text. */
  start: number;
  /** Which of the text's arrays the row is in, counted from 1 as they open. 0 if it is in none. */
  array: number;
  parsed: Parsed;
}

const BETWEEN_ROWS = "\n \t,[]\uFEFF";

/** Common reasons why a line is not JSON, for which the parser's own message is unhelpful. */
const COMMON_MISTAKES: readonly (readonly [RegExp, string])[] = [
  [/^```/, "it is a Markdown code fence"],
  [/^(#|\/\/)/, "it is a comment"],
  [
    /^\{\s*['‘“]/,
    "it uses single or curly quotes instead of straight double quotes",
  ],
];

function parse(text: string): Parsed {
  try {
    return { value: parsePythonJson(text) };
  } catch (error) {
    const mistake = COMMON_MISTAKES.find(([pattern]) => pattern.test(text));
    return { syntaxError: mistake?.[1] ?? messageOf(error) };
  }
}

function endOfLine(text: string, start: number): number {
  const end = text.indexOf("\n", start);
  return end < 0 ? text.length : end;
}

/** The offset just past the object or string at `start`, or the text's length if it is never closed. */
function endOfValue(text: string, start: number): number {
  let depth = 0;
  let isInString = false;
  for (let offset = start; offset < text.length; offset += 1) {
    const character = text[offset];
    if (character === '"') {
      isInString = !isInString;
    } else if (isInString) {
      offset += character === "\\" ? 1 : 0;
    } else {
      depth += Number(character === "{") - Number(character === "}");
    }
    if (depth === 0 && !isInString) {
      return offset + 1;
    }
  }
  return text.length;
}

/** Ends after the first row that is not JSON. */
export function* jsonRowsOf(text: string): Generator<JsonRow> {
  // Finding a line's end is faster than finding a value's, so that is tried until it fails.
  let hasRowPerLine = true;
  let [openArrays, arrays] = [0, 0];
  let [start, last] = [0, 0];
  while (start < text.length) {
    const character = text.charAt(start);
    if (BETWEEN_ROWS.includes(character)) {
      openArrays += Number(character === "[") - Number(character === "]");
      arrays += Number(character === "[");
      start += 1;
      continue;
    }
    const isClosable = character === "{" || character === '"';
    const endOf = isClosable && !hasRowPerLine ? endOfValue : endOfLine;
    const end = endOf(text, start);
    const parsed = parse(text.slice(start, end));
    if ("syntaxError" in parsed && hasRowPerLine) {
      hasRowPerLine = false;
      continue;
    }
    yield { start, array: openArrays > 0 ? arrays : 0, parsed };
    if ("syntaxError" in parsed) {
      return;
    }
    [start, last] = [end, start];
  }
  if (openArrays > 0) {
    const syntaxError = "the file ends within an array, as if it was cut short";
    yield { start: last, array: 0, parsed: { syntaxError } };
  }
}

/** Gives the line of each offset. The offsets must not decrease. */
export function lineCounter(text: string): (offset: number) => number {
  let [line, counted] = [1, 0];
  return (offset) => {
    line += text.slice(counted, offset).split("\n").length - 1;
    counted = offset;
    return line;
  };
}
