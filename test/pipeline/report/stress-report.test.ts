import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { parseRecord } from "#pipeline/record/record-file.ts";
import { announcementOf } from "#pipeline/report/announcement.ts";
import { withComparison } from "#serving/stress/compare.ts";
import { applyGate } from "#serving/stress/gate.ts";
import type { Batch } from "#serving/stress/generator.ts";
import type { StressResult } from "#serving/stress/result.ts";
import { roundOf } from "#serving/stress/summarize.ts";
import { runSweep } from "#serving/stress/sweep.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { DEPLOYED, stateOf } from "../../support/outcomes.ts";

const stored = JSON.parse(
  readFileSync("test/golden/records/format-1.json", "utf8"),
);
const conversation = {
  bot_name: "",
  user_name: "",
  memory: "",
  prompt: "",
  messages: [],
};

/** Made-up figures, of a server whose latency grows with its batch. */
async function resultOf(slowdown: number): Promise<StressResult> {
  const random = seededRandom(String(slowdown));
  const batchOf = (load: number, count: number): Batch => {
    const usual = slowdown * (1.1 + 0.13 * load);
    const measured = Array.from({ length: count }, () => {
      const seconds = usual * (0.8 + 0.4 * random());
      const usage = { prompt_tokens: 910, completion_tokens: 420 };
      return {
        conversation,
        seconds,
        lag_s: 0.0004,
        first_token_s: seconds / 6,
        per_token_s: seconds / 63,
        usage,
        candidates: [],
      };
    });
    return {
      measured,
      others: [],
      requestsPerSecond: load / usual,
      busy: 0.04,
    };
  };
  const sequential = batchOf(1, 30);
  const round = roundOf(sequential.measured);
  const load = { mode: "concurrency", requests: 32 } as const;
  const { sweep } = await runSweep({
    load,
    latencyLimit: 5,
    sequential,
    costPerHour: 2.5,
    run: async (...args) => batchOf(...args),
  });
  const sample = { ...stored.stress.samples[0], reply: "Of course.<|im_end|>" };
  const cause =
    "The model writes <|im_end|>. Add it to stopping_words, or use the formatter that the model was trained with.";
  const health = {
    requests: 270,
    replies: 2160,
    broken: 41,
    findings: [
      { kind: "leaked_token" as const, count: 41, of: 2160, sample, cause },
    ],
  };
  return {
    passed: true,
    gate: applyGate(
      { round, sweep, health, hasRecovered: true },
      { max_error_rate: 0, max_broken_share: 0.2, max_p90_s: 5 },
    ),
    workload: {},
    warm_up: {
      ...round,
      requests: 7,
      latencies_s: [8.9, 8.6, 1.2],
      cold_s: [8.9, 8.6],
      settled: true,
    },
    rounds: [round],
    sweep,
    health,
    samples: stored.stress.samples,
    notes: [],
  };
}

async function commentOn(count: number) {
  const stress = withComparison(
    await resultOf(1.2),
    await resultOf(1),
    "org-model_v1",
  );
  const changes = [
    {
      effect: "start",
      commit: "c".repeat(40),
      pull: { number: 1, author: "engineer" },
    },
  ];
  const records = Array.from({ length: count }, (_, index) =>
    parseRecord(
      "",
      JSON.stringify({
        ...stored,
        id: `org-model_v${index + 2}`,
        file: `${index}.yaml`,
        ...DEPLOYED,
        stress,
        changes,
      }),
    ),
  );
  const { comments } = announcementOf(
    { ...stateOf(records), files: [], settings: settingsSchema.parse({}) },
    ["org-model_v2"],
  );
  return comments[0]?.text ?? "";
}

test("the comment has the verdict and three figures first", async () => {
  await expect(await commentOn(1)).toMatchFileSnapshot(
    "../../golden/reports/stressed.md",
  );
});

test("twenty submissions are one table, and fit a comment", async () => {
  const comment = await commentOn(20);
  expect(
    comment.match(
      /^\| `org-model_v\d+` \| ✅ Deployed \| 1\.\d+ s \| [\d.]+ requests\/s \| 1\.9% of 2,160 \| ⚠️ Worse than/gm,
    ),
  ).toHaveLength(20);
  expect(comment.length).toBeLessThan(60_000);
});
