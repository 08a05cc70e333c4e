// Schema parts for the objects in data files, which other programs export.

import * as z from "zod";
import { isMapping } from "./parse-yaml.ts";

function simplified(key: string): string {
  return key.toLowerCase().replaceAll(/[\s_-]/g, "");
}

/**
 * An object whose keys may be in any letter case and with any separators, and whose nulls are
 * absent. The exact key wins over another spelling, and unknown keys are ignored.
 */
export function record<Shape extends z.ZodRawShape>(
  shape: Shape,
): z.ZodPreprocess<z.ZodObject<Shape>> {
  const names = new Map(
    Object.keys(shape).map((name) => [simplified(name), name]),
  );
  const respell = (value: unknown): unknown => {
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
