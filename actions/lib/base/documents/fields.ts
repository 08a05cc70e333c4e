// Lenient zod schemas for the fields of YAML files. Every YAML scalar arrives as a string.

import * as z from "zod";
import { isMapping } from "./parse-yaml.ts";
import { closestName } from "./suggest.ts";

type Lenient<T extends z.ZodType> = z.ZodPreprocess<T>;

const DECIMAL = /^[+-]?(\d+(_\d+)*(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

export function toNumber(value: unknown): unknown {
  const digits = typeof value === "string" ? value.trim() : "";
  return DECIMAL.test(digits) ? Number(digits.replaceAll("_", "")) : value;
}

interface Range {
  min?: number;
  above?: number;
  max?: number;
}

function describeRange({ min, above, max }: Range): string {
  if (above !== undefined) {
    return max === undefined
      ? `above ${above}`
      : `above ${above} and at most ${max}`;
  }
  return max === undefined ? `of at least ${min}` : `from ${min} to ${max}`;
}

function within(
  schema: z.ZodNumber,
  { min, above, max }: Range,
): Lenient<z.ZodNumber> {
  const withMin = min === undefined ? schema : schema.min(min);
  const withAbove = above === undefined ? withMin : withMin.gt(above);
  return z.preprocess(
    toNumber,
    max === undefined ? withAbove : withAbove.max(max),
  );
}

export function number(range: Range): Lenient<z.ZodNumber> {
  return within(z.number(`a number ${describeRange(range)}`), range);
}

export function integer(range: Range): Lenient<z.ZodNumber> {
  return within(
    z.number(`a whole number ${describeRange(range)}`).int(),
    range,
  );
}

export const positiveInteger = integer({ min: 1 });
export const positiveNumber = number({ above: 0 });
export const fraction = number({ min: 0, max: 1 });

export function toBoolean(value: unknown): unknown {
  const word = typeof value === "string" ? value.trim() : "";
  if (/^(true|yes|on)$/i.test(word)) {
    return true;
  }
  return /^(false|no|off)$/i.test(word) ? false : value;
}

export function boolean(): Lenient<z.ZodBoolean> {
  return z.preprocess(toBoolean, z.boolean("true or false"));
}

/** Text that matches a pattern. `expectation` completes "must be …". */
export function text(pattern: RegExp, expectation: string): z.ZodString {
  return z.string(expectation).trim().regex(pattern);
}

/** Converts the backslashes of a Windows path to slashes. */
export function toSlashes(value: unknown): unknown {
  return typeof value === "string" ? value.replaceAll("\\", "/") : value;
}

export function path(): Lenient<z.ZodString> {
  return z.preprocess(
    toSlashes,
    text(/^[^\\\p{Cc}]+$/u, "the path of a file, with / between folders"),
  );
}

/** Splits a string into a list. An ambiguous one, such as "2,5", is left as is, so the schema rejects it. */
function toList(value: unknown): unknown {
  if (typeof value !== "string") {
    return value;
  }
  const items = value
    .split(/[,;\n]/)
    .map((item) => item.trim())
    .filter(Boolean);
  const mayHaveDecimalComma = /\d,\d/.test(value);
  const hasWords = items.some((item) => /\s/.test(item));
  return items.length === 0 || mayHaveDecimalComma || hasWords ? value : items;
}

/** A list of names or numbers. Also accepts a single value, or a comma-separated string. */
export function list<T extends z.ZodArray>(schema: T): Lenient<T> {
  return z.preprocess(toList, schema);
}

/** One of `names`. Ignores letter case, and treats - and _ as equal. */
export function choice<const Names extends readonly string[]>(
  names: Names,
): Lenient<z.ZodLiteral<Names[number]>> {
  const normalize = (name: string): string =>
    name.trim().toLowerCase().replaceAll("_", "-");
  const error = ({ input }: { input?: unknown }): string => {
    const closest =
      typeof input === "string" ? closestName(input, names) : undefined;
    return `one of ${names.join(", ")}${closest ? ` (did you mean ${closest}?)` : ""}`;
  };
  return z.preprocess(
    (value) =>
      names.find(
        (name) =>
          typeof value === "string" && normalize(name) === normalize(value),
      ) ?? value,
    z.literal(names, { error }),
  );
}

/**
 * A mapping that rejects unknown keys. A key with no value counts as omitted.
 * If a string is given instead of the mapping, it sets the `shorthand` field.
 */
export function mapping<Shape extends z.ZodRawShape>(
  shape: Shape,
  { shorthand }: { shorthand?: keyof Shape & string } = {},
): Lenient<z.ZodObject<Shape, z.core.$strict>> {
  const prepare = (value: unknown): unknown => {
    if (shorthand !== undefined && typeof value === "string") {
      return { [shorthand]: value };
    }
    const isPresent = ([key, item]: [string, unknown]): boolean =>
      item !== null || !Object.hasOwn(shape, key);
    return isMapping(value)
      ? Object.fromEntries(Object.entries(value).filter(isPresent))
      : value;
  };
  const object = z.strictObject(shape, "a mapping of keys to values");
  return z.preprocess(
    prepare,
    shorthand === undefined ? object : object.meta({ shorthand }),
  );
}
