// The checks that a case may make of a reply. They have promptfoo's names, where it has one.

import { Ajv2020 } from "ajv/dist/2020.js";
import { isEqual, memoize, omit, once } from "es-toolkit";
import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import { unwrapped } from "#base/documents/chat-rows.ts";
import { toNumber } from "#base/documents/fields.ts";
import { InputError, codeOf, messageOf } from "#base/errors.ts";
import { withinTime } from "#base/time-limit.ts";
import { type Check, type Reply, replyText } from "./case.ts";

const PATTERN_LIMIT_MS = 1000;
/** A minus that follows a letter or a digit is a hyphen. Commas group thousands. */
const NUMBER =
  /(?:(?<![\p{L}\d])[-−])?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\p{L}\d.])\.\d+)(?:e[-+]?\d+)?/giu;

type Holds = (reply: Reply) => boolean;

const ajv = once(
  () =>
    new Ajv2020({
      logger: false,
      addUsedSchema: false,
      validateFormats: false,
    }),
);

/** Undefined unless the whole text is JSON. */
function jsonIn(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Objects and lists compare by value. Anything else compares as text, so that 3.10 is not 3.1. */
function valueOf(text: string): unknown {
  const trimmed = text.trim().normalize();
  return (/^[[{]/.test(trimmed) && jsonIn(trimmed)) || trimmed;
}

function callsOf({ calls = [] }: Reply): string[] {
  return calls
    .map((call) => digestOf([call.name, valueOf(call.arguments || "{}")]))
    .toSorted();
}

/** A target that was written as a JSON number has lost its spelling, so any spelling of it will do. */
export interface Target extends Reply {
  number?: number;
}

/** Calls may come in any order. If the target has only calls, the reply may say anything beside them. */
function meets(reply: Reply, target: Target): boolean {
  const ignoresText = target.calls?.[0] && target.text.trim() === "";
  const isSame =
    target.number === undefined
      ? isEqual(valueOf(reply.text), valueOf(target.text))
      : jsonIn(reply.text) === target.number;
  return (
    isEqual(callsOf(reply), callsOf(target)) && (Boolean(ignoresText) || isSame)
  );
}

export function targetCheck(targets: readonly Target[]): Check {
  return {
    expects:
      targets.length > 1
        ? `one of ${JSON.stringify(targets.map(replyText))}`
        : targets.map(replyText).join(""),
    holds: (reply) => targets.some((target) => meets(reply, target)),
  };
}

function timed(test: (text: string) => boolean): Holds {
  return ({ text }) => {
    try {
      return withinTime(PATTERN_LIMIT_MS, () => test(text));
    } catch (error) {
      // The timeout's error comes from another realm, so it is no instance of Error.
      throw new InputError(
        `A pattern could not be matched within a second: ${codeOf(error) ?? messageOf(error)}.`,
        { fix: "Simplify it. Nested repeats, as in (a+)+, can take for ever." },
      );
    }
  };
}

/** Also reads Python's (?i) and JavaScript's /…/i. Unicode mode makes an unknown escape an error, so needless ones are rewritten. */
function compilePattern(written: string): RegExp {
  const [, before = "", rest = written] =
    /^\(\?([ims]+)\)([^]*)/.exec(written) ?? [];
  const isLiteral = /^\/(\^[^]*\/|[^]*\$\/|[^]+\/[gimsu]+)$/.test(rest);
  const source = isLiteral ? rest.slice(1, rest.lastIndexOf("/")) : rest;
  const after = isLiteral
    ? rest.slice(source.length + 2).replaceAll(/[gu]/g, "")
    : "";
  return new RegExp(
    source.replaceAll(/\\([^])/g, (escape, mark: string) =>
      /[ !"#%&',:;<=>@_`~-]/.test(mark)
        ? `\\x${mark.charCodeAt(0).toString(16)}`
        : escape,
    ),
    `u${before}${after}`,
  );
}

/** Cases often share one schema, and compiling it takes milliseconds. */
const compileSchema = memoize((json: string) =>
  ajv().compile(
    omit(z.looseObject({}).parse(jsonIn(json)), ["$schema", "$async"]),
  ),
);

function lastNumber(text: string): number {
  const last = text.match(NUMBER)?.at(-1);
  return Number(last?.replaceAll(",", "").replace("−", "-"));
}

const scalar = z
  .union([z.string(), z.number(), z.boolean()], "it must be a text")
  .transform((value) => String(value).normalize())
  .refine((value) => value !== "", "it is empty");
const texts = z.array(scalar, "it must be a list of texts").min(1);
const number = z.preprocess(toNumber, z.number("it must be a number"));

/** A text, or any other value as its JSON. */
export const asText = z
  .unknown()
  .refine((value) => value !== undefined && value !== null, "it is missing")
  .transform((value) =>
    typeof value === "string" ? value : JSON.stringify(value),
  );

export const targetSchema = z
  .unknown()
  .refine((value) => value !== undefined && value !== null, "it is missing")
  .refine(
    (value) => !Number.isInteger(value) || Number.isSafeInteger(value),
    "this number is too long for JSON, so put it in quotes",
  )
  .transform((value): Target => ({
    text: asText.parse(value),
    number: typeof value === "number" ? value : undefined,
  }));

/** A type of check: the schema of its value, and the test that it makes from one. */
function kind<Value>(
  value: z.ZodType<Value>,
  build: (value: Value, tolerance: number) => Holds | string,
): (given: unknown, tolerance: number) => Holds | string {
  return (given, tolerance) => build(value.parse(given), tolerance);
}

function has({ text }: Reply): (part: string) => boolean {
  const whole = text.normalize();
  return (part) => whole.includes(part);
}

const KINDS = {
  equals: kind(targetSchema, (target) => (reply) => meets(reply, target)),
  contains: kind(scalar, (part) => (reply) => has(reply)(part)),
  icontains: kind(
    scalar,
    (part) => (reply) =>
      has({ text: reply.text.toLowerCase() })(part.toLowerCase()),
  ),
  "contains-any": kind(texts, (parts) => (reply) => parts.some(has(reply))),
  "contains-all": kind(texts, (parts) => (reply) => parts.every(has(reply))),
  regex: kind(scalar, (written) => {
    const pattern = compilePattern(written);
    return timed((text) => pattern.test(text.trim().normalize()));
  }),
  "is-json": kind(
    z.preprocess(
      unwrapped,
      z.looseObject({}, "it must be a JSON Schema").optional(),
    ),
    (schema) => {
      if (schema === undefined) {
        return ({ text }) => jsonIn(text) !== undefined;
      }
      const validate = compileSchema(JSON.stringify(schema));
      return timed(
        (text) => jsonIn(text) !== undefined && validate(jsonIn(text)),
      );
    },
  ),
  number: kind(
    number,
    (value, tolerance) => (reply) =>
      // The margin is for decimals, which binary numbers hold only nearly.
      Math.abs(lastNumber(reply.text) - value) <= tolerance * (1 + 1e-9),
  ),
  "tool-call": kind(
    z.preprocess(
      (value) => (typeof value === "string" ? { name: value } : (value ?? {})),
      z.strictObject({
        name: z.string().optional(),
        arguments: asText.optional(),
      }),
    ),
    (wanted) =>
      ({ calls = [] }) =>
        calls.some(
          (call) =>
            call.name === (wanted.name ?? call.name) &&
            isEqual(
              valueOf(call.arguments),
              valueOf(wanted.arguments ?? call.arguments),
            ),
        ),
  ),
  "llm-rubric": kind(scalar, (rubric) => rubric),
};

const BUILDERS = new Map(Object.entries(KINDS));

/** `metric` and `weight` are promptfoo's, and decide nothing where every check must hold. */
export const checkSchema = z
  .strictObject({
    type: z.string().trim().toLowerCase(),
    value: z.unknown().optional(),
    tolerance: number.pipe(z.number().min(0)).nullish(),
    metric: z.unknown().optional(),
    weight: z.unknown().optional(),
  })
  .transform(({ type, value, tolerance }, context): Check => {
    const build = BUILDERS.get(type.replace(/^not-/, ""));
    const refuse = (key: string, message: string): never => {
      context.addIssue({ code: "custom", path: [key], message });
      return z.NEVER;
    };
    if (build === undefined) {
      const types = [...BUILDERS.keys()].join(", ");
      return refuse(
        "type",
        `it must be one of ${types}, or one of them after not-`,
      );
    }
    if (typeof value === "string" && value.startsWith("file://")) {
      return refuse(
        "value",
        "a check reads no file, so write the value itself",
      );
    }
    try {
      const test = build(value ?? undefined, tolerance ?? 0);
      const shown = `${JSON.stringify(value ?? undefined) ?? ""}${tolerance ? ` ± ${tolerance}` : ""}`;
      return {
        expects: `${type} ${shown}`.trim(),
        isNegated: type.startsWith("not-"),
        ...(typeof test === "string" ? { rubric: test } : { holds: test }),
      };
    } catch (error) {
      const issue = error instanceof z.ZodError ? error.issues[0] : undefined;
      return refuse("value", issue?.message ?? messageOf(error));
    }
  });
