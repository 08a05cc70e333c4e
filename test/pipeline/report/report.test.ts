import { readFileSync } from "node:fs";
import { PassThrough } from "node:stream";
import { omit } from "es-toolkit";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { alertReport } from "#pipeline/report/plan-report.ts";
import { code, fenced, plain, table } from "#base/documents/markdown.ts";
import { printable } from "#base/documents/printable.ts";
import { openProgress } from "#base/io/progress-display.ts";
import { newAttempt } from "#pipeline/record/attempt.ts";
import { endStage } from "#pipeline/record/end-stage.ts";
import { admit } from "#pipeline/record/events.ts";
import { parseRecord, recordJson } from "#pipeline/record/record-file.ts";
import { reportContextOf } from "#pipeline/report/headline.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { recordReport, runReport } from "#pipeline/report/record-report.ts";
import { eventOf } from "../../support/outcomes.ts";

/** A real run's record. Every later release must parse it without losing a field. */
const stored = JSON.parse(
  readFileSync("test/golden/records/format-1.json", "utf8"),
);
const { record } = parseRecord("", JSON.stringify(stored));

test("a stored record parses without losing a field", () => {
  expect(recordJson(record)).toMatchObject(
    omit(stored, ["format_version", "leaving"]),
  );
});

test("the report of a passed run", async () => {
  await expect(runReport(record)).toMatchFileSnapshot(
    "../../golden/reports/passed.md",
  );
});

test("the report of a failed start", async () => {
  const { id, file, fingerprint, created_at: at } = record;
  const { submission } = record.main;
  const admitted = admit({ id, file, fingerprint }, newAttempt(submission, at));
  const input = {
    model: submission,
    submission,
  };
  const pending = eventOf({ stage: "check", input }, at).apply(admitted);
  const failure = {
    fault: "platform",
    message: "vllm serve was killed by SIGKILL.",
    fix: "Free some memory.",
    log: "Loading\n```\nKilled",
  } as const;
  const failed = endStage({ stage: "deploy", at, failure, seconds: 75 }).apply(
    pending,
  );
  await expect(runReport(failed)).toMatchFileSnapshot(
    "../../golden/reports/failed.md",
  );
});

describe("users' text is escaped", () => {
  test("in prose", () => {
    expect(plain("# <b>*x*</b> [a](b) _y_ top_p\n@team #12")).toBe(
      String.raw`\# \<b\>\*x\*\</b\> \[a\](b) \_y\_ top_p ` +
        "@\u200Bteam #\u200B12",
    );
  });

  test("in code, fences and tables", () => {
    expect(code("a`b\nc")).toBe("`` a`b c ``");
    expect(fenced("````\nx")).toBe("`````text\n````\nx\n`````");
    expect(table([["a|b"], ["c"]])).toBe("| a\\|b |\n| ---- |\n| c    |");
  });

  test("in a terminal and a runner's log", () => {
    const text = printable(
      `\u001B[2Jhi\u0007\r  ::error::x ##[group] hf_${"a".repeat(34)}`,
    );
    expect(text).toBe(
      `hi\uFFFD\n  :\u200B:error::x #\u200B#[group] ${"x".repeat(37)}`,
    );
  });
});

describe("progress", () => {
  async function watch(isTTY: boolean) {
    const stream = Object.assign(new PassThrough({ encoding: "utf8" }), {
      isTTY,
      columns: 100,
    });
    const progress = await openProgress(stream);
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    let output = "";
    stream.on("data", (text) => (output += text));
    await progress.during(
      { label: "Copying", total: { amount: 6e9, unit: "bytes" } },
      async (task) => {
        task.advance(1.5e9);
        await vi.advanceTimersByTimeAsync(20_000);
        task.advance(4.5e9);
      },
    );
    await vi.advanceTimersByTimeAsync(0);
    return output;
  }

  test("is a line at intervals in a log", async () => {
    expect(await watch(false)).toBe(
      "Copying: 1.5 GB of 6 GB, 100 MB/s, 45.0 s left\n✓ Copying: 6 GB of 6 GB, 300 MB/s, 20.0 s\n",
    );
  });

  test("is a bar with rate and time left in a terminal", async () => {
    expect(await watch(true)).toContain(
      "Copying ████░░░░░░░░░░░░ 1.5 GB of 6 GB, 100 MB/s, 45.0 s left",
    );
  });
});

test("the curl line sends the prompt unchanged", () => {
  const text = "###[Instruction]\u202Bשלום\u202C\u200F it's\u0085";
  const { record: served } = parseRecord(
    "",
    readFileSync("test/release/0.1.0/git/records/org-model_v8.json", "utf8"),
  );
  served.main.sample_prompt = { text, tokens: 9 };
  const report = recordReport(
    served,
    reportContextOf({
      records: [served],
      services: new Map(),
      settings: settingsSchema.parse({}),
      files: [],
    }),
  );
  const [, body = ""] = / -d '(.*)'$/m.exec(report) ?? [];
  expect(JSON.parse(body.replaceAll(String.raw`'\''`, "'")).prompt).toBe(text);
});

test("a URL in the operator's issue can be copied", () => {
  expect(
    alertReport(["Delete s3://models/a_/b, then see https://example.com/@me."]),
  ).toContain(
    "- Delete `s3://models/a_/b`, then see `https://example.com/@me`.",
  );
});
