import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { sortPlaces } from "../actions/lib/gc/garbage.ts";
import { parseRecord } from "../actions/lib/plan/record-file.ts";
import { DAY_MS } from "../actions/lib/units.ts";

const stored = JSON.parse(
  readFileSync("test/golden/records/format-1.json", "utf8"),
);
const url = stored.service.weights_url;
const now = Date.parse("2030-01-31T00:00:00Z");
const daysAgo = (days: number) => new Date(now - days * DAY_MS).toISOString();
const failure = { stage: "stress", fault: "input", message: "", fix: "" };

function record(fields: object, days = 30) {
  const updated = { run: "1", at: daysAgo(days) };
  return parseRecord("", JSON.stringify({ ...stored, updated, ...fields }));
}

function fate(
  records: ReturnType<typeof record>[],
  { written = 30, unnamed = {} } = {},
) {
  const index = {
    key: "paddock.json",
    size: 1,
    modifiedMs: now - written * DAY_MS,
  };
  const place = { url, objects: [index], lost: [], uploads: [] };
  const { garbage, waiting } = sortPlaces([place], {
    records,
    unnamed,
    graceMs: 7 * DAY_MS,
    now,
  });
  return garbage[0]?.kind ?? waiting[0]?.due_at ?? "needed";
}

const gone = { status: "torndown", reason: "removed" };

test.each([
  { status: "pending" },
  { status: "deployed" },
  { status: "inactive", reason: "paused" },
  { status: "inactive", reason: "retired" },
  { ...gone, leaving: [stored.service] },
])("weights stay for a version that is $status", (fields) => {
  expect(fate([record(gone), record(fields)])).toBe("needed");
});

test("the grace period counts from the last use, or the last write", () => {
  expect(fate([record(gone), record({ status: "failed", failure })])).toBe(
    "weights",
  );
  expect(fate([record(gone), record(gone, 2)])).toBe(daysAgo(-5));
  expect(fate([record(gone)], { written: 1 })).toBe(daysAgo(-6));
});

test("weights that no record names get their grace from when gc first saw that", () => {
  expect(fate([])).toBe(daysAgo(-7));
  expect(fate([], { unnamed: { [url]: daysAgo(8) } })).toBe("weights");
});

test("nothing goes while a check may have found it stored", () => {
  const unchecked = record({
    status: "pending",
    service: undefined,
    stages: [],
  });
  expect(fate([record(gone), unchecked])).toBe(daysAgo(23));
});
