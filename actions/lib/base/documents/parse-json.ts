import type * as z from "zod";
import { PlatformError, messageOf } from "../errors.ts";

/** Returns undefined if the text is not JSON, or does not match the schema. */
export function parseJson<T>(
  text: string,
  schema: z.ZodType<T>,
): T | undefined {
  try {
    return schema.safeParse(JSON.parse(text)).data;
  } catch {
    return undefined;
  }
}

/** Parses a file that Paddock wrote. `path` is used only in the error message. */
export function parseStored<T>(
  path: string,
  text: string,
  schema: z.ZodType<T>,
): T {
  try {
    return schema.parse(JSON.parse(text));
  } catch (cause) {
    throw new PlatformError(
      `${path} is damaged, or a newer Paddock wrote it.`,
      {
        fix: "Upgrade Paddock, or restore that file.",
        log: messageOf(cause),
      },
    );
  }
}

/** Indented JSON with a final newline, for files that people read and diff. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
