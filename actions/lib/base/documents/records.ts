// Lenient zod schemas for the objects in data files, which other programs often export.

import { distance } from "fastest-levenshtein";
import * as z from "zod";
import { isMapping } from "./parse-yaml.ts";

/** Of an object's unknown keys, this many are looked at for typos. */
const MOST_SUSPECTS = 100;

function simplified(key: string): string {
  return key.toLowerCase().replaceAll(/[\s_-]/g, "");
}

function sorted(key: string): string {
  return Array.from(key).toSorted().join("");
}

/** True if one letter differs or letters are swapped. A looser test would match real keys, such as prompt_id. */
function isTypo(key: string, name: string): boolean {
  const [given, intended] = [simplified(key), simplified(name)];
  return (
    Math.abs(given.length - intended.length) <= 1 &&
    (distance(given, intended) === 1 || sorted(given) === sorted(intended))
  );
}

/**
 * An object whose keys match regardless of letter case and separators. A null counts as omitted.
 * An exact key wins over another spelling. Unknown keys are ignored, except for a likely typo
 * that would silently leave a field at its default.
 */
export function record<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodPreprocess<z.ZodObject<Shape>> {
  const names = new Map(
    Object.keys(shape).map((name) => [simplified(name), name]),
  );
  const defaulted = Object.keys(shape).filter(
    (name) => shape[name] instanceof z.ZodDefault,
  );
  const normalizeKeys = (value: unknown, context: z.RefinementCtx): unknown => {
    if (!isMapping(value)) {
      return value;
    }
    const known: Record<string, unknown> = {};
    const unknown: string[] = [];
    for (const key of Object.keys(value)) {
      const name = Object.hasOwn(shape, key) ? key : names.get(simplified(key));
      if (name !== undefined && value[key] !== null) {
        known[name] = name === key ? value[key] : (known[name] ?? value[key]);
      } else if (name === undefined && unknown.length < MOST_SUSPECTS) {
        unknown.push(key);
      }
    }
    for (const name of defaulted.filter((key) => !(key in known))) {
      const typo = unknown.find((key) => isTypo(key, name));
      if (typo !== undefined) {
        context.addIssue({
          code: "custom",
          path: [typo],
          message: `this key is unknown; write ${name}`,
        });
      }
    }
    return known;
  };
  return z.preprocess(normalizeKeys, z.object(shape));
}

/** The content of a chat message: text, or OpenAI's list of text parts. */
export const messageContent = z.union(
  [
    z.string(),
    z
      .array(z.object({ type: z.literal("text"), text: z.string() }))
      .transform((parts) => parts.map(({ text }) => text).join("\n")),
  ],
  "it must be text, or a list of text parts",
);
