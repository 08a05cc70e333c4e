import type * as z from "zod";
import { PlatformError, messageOf } from "../errors.ts";

const STRING_OR_NON_NUMBER = /("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity/g;

/** Python writes NaN and Infinity, which are not valid JSON. They are read as null. */
export function parsePythonJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    if (!/NaN|Infinity/.test(text)) {
      throw error;
    }
    return JSON.parse(
      text.replaceAll(
        STRING_OR_NON_NUMBER,
        (_, quoted?: string) => quoted ?? "null",
      ),
    );
  }
}

/** Returns undefined if the text is not JSON, or does not match the schema. */
export function parseJson<T>(
  text: string,
  schema: z.ZodType<T>,
): T | undefined {
  try {
    return schema.safeParse(parsePythonJson(text)).data;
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

/** A JSON object whose fields another program validates. */
export type Json = Record<string, unknown>;

export function fieldOf(value: unknown, key: string): unknown {
  return typeof value === "object" && value !== null
    ? Reflect.get(value, key)
    : undefined;
}

export function listIn(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

/** JSON in which half a character, which Python cannot encode, is U+FFFD. JSON.stringify escapes only such halves. */
export function wellFormedJson(value: unknown): string {
  const text = JSON.stringify(value);
  return text.includes("\\ud")
    ? text.replaceAll(/\\(?:\\|(ud[89a-f]\w\w))/g, (escape, half) =>
        half ? "\uFFFD" : escape,
      )
    : text;
}
