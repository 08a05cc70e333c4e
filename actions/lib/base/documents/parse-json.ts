import type * as z from "zod";
import { PlatformError, messageOf } from "../errors.ts";

/** Undefined where the text is no JSON, or JSON of another shape. */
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

/** Reads what Paddock wrote. `path` names it in the error. */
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

/** JSON as a file that people may read and compare. */
export function jsonText(value: unknown): string {
  return `${JSON.stringify(value, null, 2)}\n`;
}
