import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { planGc } from "#apps/gc/garbage.ts";
import { DAY_MS } from "#base/units.ts";
import { parseRecord } from "#pipeline/record/record-file.ts";
import { DEPLOYED, stateOf } from "../../support/outcomes.ts";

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

function outcomeOf(
  records: ReturnType<typeof record>[],
  { written = 30, unnamed = {} } = {},
) {
  const index = {
    key: "paddock.json",
    size: 1,
    modifiedMs: now - written * DAY_MS,
  };
  const folder = { url, objects: [index], superseded: [], uploads: [] };
  const { garbage, waiting } = planGc([folder], {
    ...stateOf(records),
    unnamed,
    graceMs: 7 * DAY_MS,
    now,
  });
  return garbage[0]?.kind ?? waiting[0]?.due_at ?? "needed";
}

const tornDown = { status: "torndown", reason: "removed" };

test.each([
  { status: "pending" },
  DEPLOYED,
  { status: "inactive", reason: "paused" },
  { status: "inactive", reason: "retired" },
  { status: "inactive", reason: "paused", service: undefined, stages: [] },
  { ...tornDown, leaving: [stored.service] },
])("weights stay for a version that is $status", (fields) => {
  expect(outcomeOf([record(tornDown), record(fields)])).toBe("needed");
});

test("the grace period counts from the last use, or the last write", () => {
  expect(
    outcomeOf([record(tornDown), record({ status: "failed", failure })]),
  ).toBe("weights");
  expect(outcomeOf([record(tornDown), record(tornDown, 2)])).toBe(daysAgo(-5));
  expect(outcomeOf([record(tornDown)], { written: 1 })).toBe(daysAgo(-6));
});

test("weights that no record names start their grace period when gc first finds them", () => {
  expect(outcomeOf([])).toBe(daysAgo(-7));
  expect(outcomeOf([], { unnamed: { [url]: daysAgo(8) } })).toBe("weights");
});

test("no weights are deleted while a pending check might reuse them", () => {
  const unchecked = record({
    status: "pending",
    service: undefined,
    stages: [],
  });
  expect(outcomeOf([record(tornDown), unchecked])).toBe(daysAgo(23));
});

test("a superseded attempt's folder is kept while a service reads it", () => {
  const superseded = ["attempt-0000000a", "attempt-0000000b"].map((folder) => ({
    key: `name/${folder}/model.safetensors`,
    size: 1,
    modifiedMs: 0,
  }));
  const service = { ...stored.service, weights_url: `${url}attempt-0000000a/` };
  const context = {
    ...stateOf([record({ ...DEPLOYED, service })]),
    unnamed: {},
    graceMs: 0,
    now,
  };
  expect(
    planGc([{ url, objects: superseded, superseded, uploads: [] }], context)
      .garbage,
  ).toMatchObject([{ kind: "leftovers", objects: superseded.slice(1) }]);
});

test("a deadline still fires after V8's garbage collection", () => {
  const script = `import { withDeadline } from "./actions/lib/base/deadline.ts";
    const signal = withDeadline(new AbortController().signal, 200);
    setTimeout(gc, 10);
    setTimeout(() => console.log(signal.aborted), 400);`;
  expect(
    execFileSync(
      process.execPath,
      ["--expose-gc", "--import=tsx", "--input-type=module", "-e", script],
      { encoding: "utf8" },
    ),
  ).toContain("true");
});
