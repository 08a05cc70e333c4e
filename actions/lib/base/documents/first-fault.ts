import type * as z from "zod";
import { pathText } from "./problem.ts";

/** Otherwise a list of a million bad items costs a million issues, and gigabytes. */
const STOP_EARLY: z.core.ParseContextInternal<z.core.$ZodIssue> = {
  abortEarly: true,
};

/** For data that may be large. `fault` is " at a place: cause", or ": cause" at the top. */
export function parseToFirstFault<T>(
  schema: z.ZodType<T>,
  value: unknown,
): { data: T } | { fault: string } {
  const result = schema.safeParse(value, STOP_EARLY);
  if (result.success) {
    return { data: result.data };
  }
  const [issue] = result.error.issues;
  const place = issue?.path.length ? ` at ${pathText(issue.path)}` : "";
  return { fault: `${place}: ${issue?.message}` };
}
