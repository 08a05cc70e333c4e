// Files of cases, and a task whose right answer a stand-in can look up.

import { range } from "es-toolkit";
import { readCases } from "#serving/cases/read-cases.ts";

export function jsonLines(rows: unknown[]) {
  return rows.map((row) => `${JSON.stringify(row)}\n`).join("");
}

export function casesIn(content: string | unknown[], path = "cases.jsonl") {
  const bytes = Buffer.from(
    typeof content === "string" ? content : jsonLines(content),
  );
  return readCases(path, () =>
    Promise.resolve({ size: bytes.length, read: () => Promise.resolve(bytes) }),
  );
}

/** The case `n3` asks "Double 3" and wants "6". */
export function doublings(count: number) {
  return range(count).map((n) => ({
    id: `n${n}`,
    input: `Double ${n}`,
    target: String(2 * n),
  }));
}

/** Undefined if the request is no such case. */
export function numberAskedIn(body: unknown) {
  const digits = /Double (\d+)/.exec(JSON.stringify(body))?.[1];
  return digits === undefined ? undefined : Number(digits);
}
