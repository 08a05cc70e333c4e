// Schema parts for the objects in data files, which other programs export.

import { distance } from "fastest-levenshtein";
import * as z from "zod";
import { isMapping } from "./parse-yaml.ts";

function simplified(key: string): string {
  return key.toLowerCase().replaceAll(/[\s_-]/g, "");
}

function sorted(key: string): string {
  return Array.from(key).toSorted().join("");
}

/** One letter off, or letters swapped. Exports have many keys, such as prompt_id, that are further off. */
function isSlip(key: string, name: string): boolean {
  const [given, meant] = [simplified(key), simplified(name)];
  return (
    Math.abs(given.length - meant.length) <= 1 &&
    (distance(given, meant) === 1 || sorted(given) === sorted(meant))
  );
}

/**
 * An object whose keys may be in any letter case and with any separators, and whose nulls are
 * absent. The exact key wins over another spelling, and unknown keys are ignored, but for a
 * slip that would leave a field at its default.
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
  const respell = (value: unknown, context: z.RefinementCtx): unknown => {
    if (!isMapping(value)) {
      return value;
    }
    const known: Record<string, unknown> = {};
    for (const [key, item] of Object.entries(value)) {
      const name = Object.hasOwn(shape, key) ? key : names.get(simplified(key));
      if (name !== undefined && item !== null) {
        known[name] = name === key ? item : (known[name] ?? item);
      }
    }
    const unknown = Object.keys(value).filter(
      (key) => !names.has(simplified(key)),
    );
    for (const name of defaulted.filter((one) => !(one in known))) {
      const slip = unknown.find((key) => isSlip(key, name));
      if (slip !== undefined) {
        context.addIssue({
          code: "custom",
          path: [slip],
          message: `this key is unknown; write ${name}`,
        });
      }
    }
    return known;
  };
  return z.preprocess(respell, z.object(shape));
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
