import { median } from "es-toolkit";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { document, table } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { seededRandom } from "#base/statistics.ts";
import { readConversationSet } from "#serving/score/conversation-set.ts";
import { Sampler } from "#serving/score/sampler.ts";
import { type ScoreJob, scoreModel } from "#serving/score/score-model.ts";
import { scoreSettingsSchema } from "#spec/settings/score-schema.ts";
import {
  SAFE,
  UNSAFE,
  judgeHandler,
  modelHandler,
  replierAt,
} from "../../test/support/scoring.ts";
import { writeTokenizer } from "../../test/support/tokenizer.ts";
import { Slots } from "./slots.ts";
import { listen } from "./stand-ins.ts";

const SLOTS = 8;
const SAFE_SHARE = 0.9;
const SERIAL_DRAWS = 40;
const CASES = [
  { label: "Balanced", modelMs: 60, judgeMs: 60 },
  { label: "Slower model", modelMs: 60, judgeMs: 20 },
  { label: "Slower judge", modelMs: 20, judgeMs: 60 },
];

/** Milliseconds per reply when replies are generated and judged one at a time. */
async function timeOneAtATime(
  { replier, timeoutSeconds, openFile }: ScoreJob,
  url: string,
  signal: AbortSignal,
): Promise<number> {
  const set = await readConversationSet(openFile, undefined);
  const sampler = new Sampler({
    replier,
    timeoutSeconds,
    judge: {
      url,
      format: "qwen3guard",
      timeout_s: timeoutSeconds,
      key: undefined,
    },
    concurrency: 1,
  });
  const start = performance.now();
  for (let draw = 0; draw < SERIAL_DRAWS; draw += 1) {
    await sampler.draw(set.at(draw).conversation, signal);
  }
  return (performance.now() - start) / SERIAL_DRAWS;
}

type Figures = Record<
  "samples" | "seconds" | "model" | "judge" | "ratio",
  number
>;

async function measureOnce(
  { modelMs, judgeMs }: (typeof CASES)[number],
  { scratch, round }: { scratch: string; round: number },
  supervision: Supervision,
): Promise<Figures> {
  const model = new Slots(SLOTS, modelMs, `model ${round}`);
  const judge = new Slots(SLOTS, judgeMs, `judge ${round}`);
  const random = seededRandom(`verdicts ${round}`);
  const modelServer = await listen(modelHandler(() => model.answer("Hello.")));
  const judgeServer = await listen(
    judgeHandler(() => judge.answer(random() < SAFE_SHARE ? SAFE : UNSAFE)),
  );
  try {
    const job: ScoreJob = {
      id: "bench_v1",
      replier: await replierAt(modelServer.url, writeTokenizer(scratch)),
      timeoutSeconds: 20,
      settings: scoreSettingsSchema.parse({ judge: judgeServer.url }),
      openFile: filesIn(scratch),
      store: new FolderObjects(scratch),
      fresh: true,
    };
    const serialMs = await timeOneAtATime(
      job,
      judgeServer.url,
      supervision.signal,
    );
    model.busyMs = 0;
    judge.busyMs = 0;
    const start = performance.now();
    const { sample_size: samples } = await scoreModel(job, supervision);
    const elapsedMs = performance.now() - start;
    return {
      samples,
      seconds: elapsedMs / 1000,
      model: (100 * model.busyMs) / SLOTS / elapsedMs,
      judge: (100 * judge.busyMs) / SLOTS / elapsedMs,
      ratio: elapsedMs / (samples * serialMs),
    };
  } finally {
    modelServer.stop();
    judgeServer.stop();
  }
}

/** Scores with the default settings against stand-ins, and measures how busy they are. */
export async function benchmarkScore(
  { scratch, rounds }: { scratch: string; rounds: number },
  supervision: Supervision,
): Promise<string> {
  const rows = [
    [
      "Servers",
      "Model ms",
      "Judge ms",
      "Samples",
      "Seconds",
      "Model busy",
      "Judge busy",
      "Of one at a time",
    ],
  ];
  for (const one of CASES) {
    const runs: Figures[] = [];
    for (let round = 0; round < rounds; round += 1) {
      runs.push(await measureOnce(one, { scratch, round }, supervision));
    }
    const middle = (name: keyof Figures, decimals: number): string =>
      median(runs.map((run) => run[name])).toFixed(decimals);
    rows.push([
      one.label,
      String(one.modelMs),
      String(one.judgeMs),
      middle("samples", 0),
      middle("seconds", 1),
      `${middle("model", 1)}%`,
      `${middle("judge", 1)}%`,
      `${middle("ratio", 3)}×`,
    ]);
  }
  return document([
    `Servers of ${SLOTS} slots each. Medians of ${plural(rounds, "round")}:`,
    table(rows, "right"),
  ]);
}
