import { has } from "es-toolkit/compat";
import type { z } from "zod";
import { pathText } from "./problem.ts";

/** No schema is nested deeper than this. */
const DEPTH = 8;

/** A copy with only the first `kept` entries of each list and object. */
function shortened(value: unknown, kept: number, depth = DEPTH): unknown {
  if (depth === 0 || typeof value !== "object" || value === null) {
    return value;
  }
  const cut = (item: unknown): unknown => shortened(item, kept, depth - 1);
  return Array.isArray(value)
    ? value.slice(0, kept).map(cut)
    : Object.fromEntries(
        Object.entries(value)
          .slice(0, kept)
          .map(([key, item]) => [key, cut(item)]),
      );
}

/** Validates large data, and reports only the first error. `fault` is " at <path>: <cause>" or, for the root, ": <cause>". */
export function parseToFirstError<T>(
  schema: z.ZodType<T>,
  value: unknown,
): { data: T } | { fault: string; issue: z.core.$ZodIssue } {
  if (schema.validate(value)) {
    return { data: schema.parse(value) };
  }
  // zod collects every error, which takes gigabytes for a million bad items. So parse ever longer prefixes.
  for (let kept = 128; ; kept *= 2) {
    const prefix = shortened(value, kept);
    // A field that is missing only from the prefix is no error.
    const issue = schema
      .safeParse(prefix)
      .error?.issues.find(({ path }) => has(prefix, path) === has(value, path));
    if (issue) {
      const place = issue.path.length > 0 ? ` at ${pathText(issue.path)}` : "";
      return { fault: `${place}: ${issue.message}`, issue };
    }
  }
}
