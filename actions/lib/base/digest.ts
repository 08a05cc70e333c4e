import { hash } from "node:crypto";

/** SHA-256 of a JSON value. Key order and undefined fields do not affect the hash. */
export function digestOf(value: unknown): string {
  const canonical = JSON.stringify(value, (_key, item: unknown) => {
    if (typeof item !== "object" || item === null || Array.isArray(item)) {
      return item;
    }
    const entries = Object.entries(item);
    return Object.fromEntries(entries.toSorted(([a], [b]) => (a < b ? -1 : 1)));
  });
  return hash("sha256", canonical);
}
