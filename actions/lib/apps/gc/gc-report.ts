import { sumBy } from "es-toolkit";
import { code, document, noteList, table } from "#base/documents/markdown.ts";
import { formatBytes, plural } from "#base/format.ts";
import type { GcResult } from "./collect.ts";

const KINDS = {
  weights: "Unused weights",
  leftovers: "Left by interrupted uploads",
};

export function gcReport({
  dry_run,
  removed,
  waiting,
  troubles,
}: GcResult): string {
  const bytes = sumBy(removed, (item) => item.bytes);
  const uploads = sumBy(removed, (item) => item.uploads);
  return document([
    removed.length === 0
      ? "There is nothing to remove."
      : `${dry_run ? "A real run would remove" : "Removed"} ${formatBytes(bytes)} and ${plural(uploads, "open upload")}.`,
    removed.length > 0 &&
      table([
        ["Folder", "What", "Size", "Open uploads"],
        ...removed.map((item) => [
          code(item.url),
          KINDS[item.kind],
          formatBytes(item.bytes),
          String(item.uploads),
        ]),
      ]),
    waiting.length > 0 &&
      table([
        ["Unused weights", "Kept at least until"],
        ...waiting.map(({ url, due_at }) => [
          code(url),
          `${due_at.slice(0, 16).replace("T", " ")} UTC`,
        ]),
      ]),
    noteList(troubles),
  ]);
}
