import { code, document, noteList, table } from "#base/documents/markdown.ts";
import { formatBytes, plural } from "#base/format.ts";
import { sum } from "#base/units.ts";
import type { Collection } from "./collect.ts";

const KINDS = {
  weights: "Unused weights",
  leftovers: "Left by killed uploads",
};

export function gcReport({
  dry_run,
  removed,
  waiting,
  troubles,
}: Collection): string {
  const bytes = formatBytes(sum(removed.map((one) => one.bytes)));
  const uploads = plural(sum(removed.map((one) => one.uploads)), "open upload");
  return document([
    removed.length === 0
      ? "There is nothing to remove."
      : `${dry_run ? "A real run would remove" : "Removed"} ${bytes} and ${uploads}.`,
    removed.length > 0 &&
      table([
        ["Place", "What", "Size", "Open uploads"],
        ...removed.map((one) => [
          code(one.url),
          KINDS[one.kind],
          formatBytes(one.bytes),
          String(one.uploads),
        ]),
      ]),
    waiting.length > 0 &&
      table([
        ["Unused", "Kept at least until"],
        ...waiting.map(({ url, due_at }) => [
          code(url),
          `${due_at.slice(0, 16).replace("T", " ")} UTC`,
        ]),
      ]),
    noteList(troubles),
  ]);
}
