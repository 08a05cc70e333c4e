import { rmSync } from "node:fs";
import { totalmem } from "node:os";
import { join } from "node:path";
import { median } from "es-toolkit";
import { document, table } from "#base/documents/markdown.ts";
import { formatBytes, plural } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { MIB } from "#base/units.ts";
import { loraOf, writeAdapter } from "../../test/support/adapters.ts";
import {
  peerArguments,
  peerPython,
  peftVariables,
} from "../peer/environment.ts";
import {
  type Measurement,
  PADDOCK,
  inTurn,
  measure,
  warmMemory,
} from "./commands.ts";
import { largeModel, writeLargeModel } from "./large-model.ts";

const MODES = ["fp8", "w4a16"];
const ADAPTER_RANK = 16;

export interface QuantizeBenchmark {
  scratch: string;
  gigabytes: number;
  rounds: number;
  /** Matches the names of the rows to run. */
  only: RegExp;
}

function resultTable(results: ReadonlyMap<string, Measurement[]>): string {
  const secondsOf = (name: string): number[] =>
    (results.get(name) ?? []).map(({ seconds }) => seconds);
  const ratio = (a: string, b: string): string =>
    `${(median(secondsOf(a)) / median(secondsOf(b))).toFixed(2)}×`;
  const peerOf = (name: string): string =>
    name.replace("paddock", "model_free_ptq").replace(", rtn", "");
  const rows = [...results].map(([name, runs]) => [
    name,
    median(secondsOf(name)).toFixed(2),
    `${Math.min(...secondsOf(name)).toFixed(2)}–${Math.max(...secondsOf(name)).toFixed(2)}`,
    String(
      Math.round(Math.max(...runs.map(({ peakBytes }) => peakBytes)) / MIB),
    ),
    ratio(name, "cp"),
    name.startsWith("paddock") && results.has(peerOf(name))
      ? ratio(peerOf(name), name)
      : "",
  ]);
  return table(
    [
      [
        "Command",
        "Median s",
        "Range s",
        "Peak MiB",
        "Time of cp",
        "Faster than the peer",
      ],
      ...rows,
    ],
    "right",
  );
}

/** Times `paddock quantize` beside `model_free_ptq` and `cp`, taking turns. */
export async function benchmarkQuantize(
  options: QuantizeBenchmark,
  supervision: Supervision,
): Promise<string> {
  const { progress, signal } = supervision;
  const python = await peerPython(supervision);
  const source = join(options.scratch, "source");
  const out = join(options.scratch, "out");
  const bytes = writeLargeModel(source, options.gigabytes * 1e9);
  const adapter = writeAdapter(
    join(options.scratch, "adapter"),
    loraOf(largeModel(bytes), ADAPTER_RANK),
    {
      r: ADAPTER_RANK,
      base_model_name_or_path: source,
    },
  );
  const { PYTHONPATH } = peftVariables(python);
  const contenders = [
    // A clone on a copy-on-write file system would move no bytes.
    {
      name: "cp",
      command: [
        "cp",
        "-R",
        ...(process.platform === "linux" ? ["--reflink=never"] : []),
        source,
        out,
      ],
    },
    ...MODES.flatMap((mode) => [
      {
        name: `paddock ${mode}`,
        command: [...PADDOCK, "quantize", source, "--mode", mode, "--out", out],
      },
      {
        name: `model_free_ptq ${mode}`,
        command: [python, ...peerArguments([{ source, out, mode }])],
      },
    ]),
    {
      name: "paddock w4a16, rtn",
      command: [
        ...PADDOCK,
        "quantize",
        source,
        "--mode=w4a16",
        "--method=rtn",
        "--out",
        out,
      ],
    },
    {
      name: "paddock fp8, with an adapter",
      command: [...PADDOCK, "quantize", adapter, "--mode", "fp8", "--out", out],
    },
  ];
  // PEFT holds the whole model in memory, and half as much again.
  if (bytes < totalmem() / 2) {
    contenders.push({
      name: "model_free_ptq fp8, with an adapter",
      command: [
        "env",
        `PYTHONPATH=${PYTHONPATH}`,
        python,
        ...peerArguments([{ source, out, mode: "fp8", adapter }]),
      ],
    });
  }

  const chosen = contenders.filter(
    ({ name }) => name === "cp" || options.only.test(name),
  );
  const results = new Map<string, Measurement[]>(
    chosen.map(({ name }) => [name, []]),
  );
  for (let round = 0; round < options.rounds; round += 1) {
    for (const { name, command } of inTurn(chosen, round)) {
      rmSync(out, { recursive: true, force: true });
      warmMemory(python);
      const measurement = await measure(python, command, signal);
      results.get(name)?.push(measurement);
      progress.note(
        `Round ${round + 1}, ${name}: ${measurement.seconds.toFixed(2)} s, ${measurement.cpuSeconds.toFixed(2)} s of CPU`,
      );
    }
  }
  return document([
    `A bf16 model of ${formatBytes(bytes)}, ${plural(options.rounds, "round")}:`,
    resultTable(results),
  ]);
}
