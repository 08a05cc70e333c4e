// How busy `paddock evaluate` keeps a server with its cases, and what that costs.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { median, range } from "es-toolkit";
import { document, table } from "#base/documents/markdown.ts";
import { fieldOf, listIn } from "#base/documents/parse-json.ts";
import { plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { MIB } from "#base/units.ts";
import { writeTokenizer } from "../../test/support/tokenizer.ts";
import { PADDOCK, measure } from "./commands.ts";
import { Slots } from "./slots.ts";
import { listen } from "./stand-ins.ts";

const SLOTS = 64;
const MEAN_MS = 200;
const SIZES = [200, 2000, 10_000];
const REPLY = JSON.stringify({
  queue: 3,
  reason: "It is about a refund. ".repeat(20),
});
const EXPECTATIONS = [
  { target: REPLY },
  { assert: [{ type: "icontains", value: "Refund" }] },
  { assert: [{ type: "regex", value: '"queue": ?\\d' }] },
  { assert: [{ type: "is-json", value: { required: ["queue"] } }] },
];

/** Returns the submission's path. Each input has 1 KB, and the cases take turns among the expectations. */
function writeFiles(scratch: string, size: number): string {
  writeTokenizer(join(scratch, "model"), {
    config: { chat_template: "{{ messages }}" },
  });
  const rows = range(size).map((number) =>
    JSON.stringify({
      input: `Ticket ${number}. ${"My tea came cold. ".repeat(55)}`,
      ...EXPECTATIONS[number % EXPECTATIONS.length],
    }),
  );
  writeFileSync(join(scratch, "cases.jsonl"), rows.join("\n"));
  const file = join(scratch, "a.yaml");
  // The gate makes a run fail unless every case was marked as passed.
  writeFileSync(
    file,
    "model_repo: ./model\nevaluation: {cases: cases.jsonl, samples: 1, limits: {min_pass_rate: 1}}\n",
  );
  return file;
}

async function measureOnce(
  file: string,
  round: number,
  signal: AbortSignal,
): Promise<number[]> {
  const slots = new Slots(SLOTS, MEAN_MS, String(round));
  let [first, last] = [Infinity, 0];
  const answer = async (body: unknown): Promise<object> => {
    if (fieldOf(body, "prompt_logprobs")) {
      const prompt_logprobs = listIn(fieldOf(body, "prompt")).map((id) => ({
        [Number(id)]: { logprob: -1 },
      }));
      return { choices: [{ prompt_logprobs }] };
    }
    first = Math.min(first, performance.now());
    const content = await slots.answer(REPLY);
    last = performance.now();
    return { choices: [{ message: { content }, finish_reason: "stop" }] };
  };
  const server = await listen((request, response) => {
    const reply =
      request.method === "GET"
        ? Promise.resolve({ data: [{ id: "model" }] })
        : json(request).then(answer);
    reply.then(
      (body) => response.end(JSON.stringify(body)),
      () => response.destroy(),
    );
  });
  try {
    const command = [...PADDOCK, "evaluate", file, `--url=${server.url}`];
    const { seconds, cpuSeconds, peakBytes } = await measure(
      "python3",
      command,
      signal,
    );
    const busy = (ms: number): number => (100 * slots.busyMs) / SLOTS / ms;
    return [
      seconds,
      busy(last - first),
      busy(1000 * seconds),
      cpuSeconds,
      peakBytes / MIB,
    ];
  } finally {
    server.stop();
  }
}

export async function benchmarkCases(
  { scratch, rounds }: { scratch: string; rounds: number },
  { signal }: Supervision,
): Promise<string> {
  const header = [
    "Cases",
    "Seconds",
    "Busy while asked, %",
    "Busy over the command, %",
    "CPU seconds",
    "Peak MiB",
  ];
  const rows = [header];
  for (const size of SIZES) {
    const file = writeFiles(scratch, size);
    const runs: number[][] = [];
    for (const round of range(rounds)) {
      runs.push(await measureOnce(file, round, signal));
    }
    const medians = range(header.length - 1).map((column) =>
      median(runs.map((run) => run[column] ?? 0)),
    );
    rows.push([String(size), ...medians.map((figure) => figure.toFixed(1))]);
  }
  return document([
    `A server of ${SLOTS} slots. Medians of ${plural(rounds, "round")}:`,
    table(rows, "right"),
  ]);
}
