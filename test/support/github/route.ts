import { z } from "zod";
import type { Access, Scope } from "./state.ts";

export interface Call {
  /** The values of the first and the second `{parameter}` in the route's path. */
  parameter: string;
  second?: string;
  repository: string;
  query: URLSearchParams;
  body: unknown;
  /** Refuses the call unless its token has this access to one of the scopes. */
  needs: (access: Access, ...scopes: Scope[]) => void;
}

export interface Route {
  method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  /** Below the repository, spelt as in GitHub's OpenAPI description. */
  path: string;
  isOfAnyRepository?: boolean;
  /** Any other filter is a violation, since ignoring it would give a wrong answer. */
  filters?: string[];
  /** Default: 201 for a POST, else 200. */
  status?: number;
  /** An array is sent a page at a time, and undefined as 204. */
  handle: (call: Call) => unknown;
}

/** An error that GitHub gives to a well-formed request. */
export class Refusal extends Error {
  readonly status: number;
  readonly headers: Record<string, string>;

  constructor(status: number, message: string, headers = {}) {
    super(message);
    this.status = status;
    this.headers = headers;
  }
}

/** An error that is the caller's own fault, and fails the test. */
export class Violation extends Refusal {}

export function found<T>(value: T | undefined) {
  if (value === undefined) {
    throw new Refusal(404, "Not Found");
  }
  return value;
}

export function knownCommit(sha: string | undefined, ref: string) {
  if (sha === undefined) {
    throw new Violation(422, `No commit found for SHA: ${ref}`);
  }
  return sha;
}

export function parse<T>(schema: z.ZodType<T>, value: unknown) {
  const result = schema.safeParse(value);
  if (!result.success) {
    const problems = result.error.issues.map(
      ({ path, message }) => `${path.join(".")}: ${message}`,
    );
    throw new Violation(422, `Validation Failed: ${problems.join("; ")}`);
  }
  return result.data;
}

/** GitHub counts code points, where JavaScript counts UTF-16 units. */
export function textUpTo(limit: number) {
  return z
    .string()
    .refine(
      (text) => Array.from(text).length <= limit,
      `is too long (maximum is ${limit} characters)`,
    );
}

export const httpUrl = z
  .string()
  .refine(
    (url) => url === "" || (/^https?:\/\/\S+$/.test(url) && URL.canParse(url)),
    "must use http(s) scheme",
  );
