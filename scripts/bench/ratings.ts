import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { median, sum } from "es-toolkit";
import { build } from "esbuild";
import * as z from "zod";
import { seededRandom } from "#base/statistics.ts";
import { document, table } from "#base/documents/markdown.ts";
import { formatBytes, plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { MIB } from "#base/units.ts";
import { simulateBattles } from "../../test/support/battles.ts";
import { PADDOCK, inTurn, jsonLinesOf } from "./commands.ts";

const BATTLES = 1_000_000;
const MODELS = 1000;
const FIRST_BATTLE_MS = Date.UTC(2026, 0, 1);

const timesSchema = z.object({
  read: z.number(),
  fit: z.number(),
  peakBytes: z.number(),
});

interface Input {
  label: string;
  paths: string[];
  plain: number[];
  ours: z.infer<typeof timesSchema>[];
  command: number[];
}

function writeInputs(scratch: string): Input[] {
  const random = seededRandom("ratings");
  const ratings = Object.fromEntries(
    Array.from({ length: MODELS }, (_, model) => [
      `some-org-fine-tune-${model}_v1`,
      800 + 400 * random(),
    ]),
  );
  const rows = Array.from(
    simulateBattles({ ratings, count: BATTLES, ties: 0.1 }, random),
    ({ modelA, modelB, winner }) => ({
      model_a: modelA,
      model_b: modelB,
      winner,
    }),
  );
  const timed = rows.map((row, index) => ({
    ...row,
    time: new Date(FIRST_BATTLE_MS + 1000 * index).toISOString(),
  }));
  const write = (name: string, lines: readonly string[]): string => {
    writeFileSync(join(scratch, name), `${lines.join("\n")}\n`, {
      flush: true,
    });
    return join(scratch, name);
  };
  const writeJson = (name: string, objects: readonly object[]): string =>
    write(
      name,
      objects.map((object) => JSON.stringify(object)),
    );
  const inputs = {
    "JSON Lines": [writeJson("bare.jsonl", rows)],
    "With id and time": [
      writeJson(
        "ids.jsonl",
        timed.map((row, index) => ({ id: `battle-${index}`, ...row })),
      ),
    ],
    "With time, in two files": [
      writeJson("first.jsonl", timed.slice(0, BATTLES / 2)),
      writeJson("second.jsonl", timed.slice(BATTLES / 2)),
    ],
    CSV: [
      write("bare.csv", [
        "model_a,model_b,winner",
        ...rows.map((row) => Object.values(row).join(",")),
      ]),
    ],
  };
  return Object.entries(inputs).map(([label, paths]) => ({
    label,
    paths,
    plain: [],
    ours: [],
    command: [],
  }));
}

function rowOf({ label, paths, plain, ours, command }: Input): string[] {
  const ratios = ours.map(
    ({ read, fit }, round) => (read + fit) / (plain[round] ?? Number.NaN),
  );
  return [
    label,
    formatBytes(sum(paths.map((path) => statSync(path).size))),
    ...[
      plain,
      ours.map(({ read }) => read),
      ours.map(({ fit }) => fit),
      command,
    ].map((seconds) => median(seconds).toFixed(2)),
    `${median(ratios).toFixed(2)}×`,
    `${Math.min(...ratios).toFixed(2)}–${Math.max(...ratios).toFixed(2)}`,
    (median(ours.map(({ peakBytes }) => peakBytes)) / MIB).toFixed(0),
  ];
}

/** Times reading and rating a million battles beside plainly parsing them, each in a new process. */
export async function benchmarkRatings(
  { scratch, rounds }: { scratch: string; rounds: number },
  { progress, signal }: Supervision,
): Promise<string> {
  // Bundled as the command is, since tsx slows the code that it compiles.
  const timer = join(scratch, "time-ratings.cjs");
  await build({
    entryPoints: ["scripts/bench/time-ratings.ts"],
    outfile: timer,
    bundle: true,
    platform: "node",
  });
  const time = (...args: string[]): Promise<Input["ours"]> =>
    jsonLinesOf([process.execPath, timer, ...args], timesSchema, signal);
  const inputs = writeInputs(scratch);
  for (let round = 0; round < rounds; round += 1) {
    for (const { label, paths, plain, ours, command } of inputs) {
      const contenders = [
        async () =>
          plain.push(
            ...(await time("plain", ...paths)).map(({ read }) => read),
          ),
        async () => ours.push(...(await time("paddock", ...paths))),
        async () => {
          const start = performance.now();
          await jsonLinesOf([...PADDOCK, "rate", ...paths], z.never(), signal);
          return command.push((performance.now() - start) / 1000);
        },
      ];
      await progress.during(
        { label: `Round ${round + 1}: ${label}` },
        async () => {
          for (const contender of inTurn(contenders, round)) {
            await contender();
          }
        },
      );
    }
  }
  return document([
    `${BATTLES} battles among ${MODELS} models. Seconds, as medians of ${plural(rounds, "round")}:`,
    table(
      [
        [
          "Input",
          "Size",
          "Plain",
          "Read",
          "Fit",
          "Command",
          "Read and fit, of plain",
          "Range",
          "Peak MiB",
        ],
        ...inputs.map(rowOf),
      ],
      "right",
    ),
  ]);
}
