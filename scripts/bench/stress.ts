// The stress check beside GuideLLM, on one simulated server.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { median } from "es-toolkit";
import * as z from "zod";
import { document, table } from "#base/documents/markdown.ts";
import { ensureEnvironment } from "#base/io/python-environment.ts";
import type { Supervision } from "#base/progress.ts";
import { pythonSettings } from "#connect/adapters.ts";
import { stressResultSchema } from "#serving/stress/result.ts";
import { simulateEngine } from "../../test/support/simulated-engine.ts";
import { writeTokenizer } from "../../test/support/tokenizer.ts";
import { PADDOCK, inTurn, measure } from "./commands.ts";
import { listen } from "./stand-ins.ts";

const SERVER = { slots: 16, firstTokenMs: 150, perTokenMs: 10, tokens: 32 };
/** One level of concurrency that leaves the server free slots, and one that makes requests queue. */
const LOADS = [8, 32];
/** CPU time for a request is the difference between two runs, so that neither tool pays for its start. */
const COUNTS = [96, 640];

interface Figures {
  latencyMs: number;
  firstTokenMs: number;
  requestsPerSecond: number;
}

interface Tool {
  name: string;
  command: (url: string, load: number, count: number) => string[];
  read: () => Figures;
}

function paddockTool(scratch: string): Tool {
  const [file, out] = [join(scratch, "a.yaml"), join(scratch, "paddock.json")];
  return {
    name: "Paddock",
    command(url, load, count) {
      const stress = { requests: 1, load: { levels: [load], requests: count } };
      writeFileSync(
        file,
        JSON.stringify({ model_repo: "./model", best_of: 1, stress }),
      );
      return [...PADDOCK, "stress", file, `--url=${url}`, `--out=${out}`];
    },
    read() {
      const level = stressResultSchema
        .parse(JSON.parse(readFileSync(out, "utf8")))
        .sweep?.levels.at(-1);
      return {
        latencyMs: 1000 * (level?.latency_s.p50 ?? Number.NaN),
        firstTokenMs: 1000 * (level?.first_token_s?.p50 ?? Number.NaN),
        requestsPerSecond: level?.requests_per_s ?? Number.NaN,
      };
    },
  };
}

const distribution = z.object({
  successful: z.object({ median: z.number(), mean: z.number() }),
});
const metricsSchema = z.object({
  request_latency: distribution,
  time_to_first_token_ms: distribution,
  requests_per_second: distribution,
});
const reportSchema = z.object({
  benchmarks: z.tuple([z.object({ metrics: metricsSchema })]),
});

function guideTool(scratch: string, bin: string): Tool {
  const [data, out] = [
    join(scratch, "prompts.jsonl"),
    join(scratch, "guidellm.json"),
  ];
  const line = (index: number): string =>
    JSON.stringify({ prompt: `${index} ${"word ".repeat(200)}` });
  writeFileSync(
    data,
    Array.from({ length: 2 * Math.max(...COUNTS) }, (_, index) =>
      line(index),
    ).join("\n"),
  );
  return {
    name: "GuideLLM",
    command: (url, load, count) => [
      "env",
      "HF_HUB_OFFLINE=1",
      `HF_HOME=${join(scratch, "cache")}`,
      join(bin, "guidellm"),
      "run",
      `--backend=kind=openai_http,target=${url},request_format=/v1/completions`,
      `--profile=kind=concurrent,streams=${load}`,
      `--constraint=kind=max_requests,count=${count}`,
      `--tokenizer=kind=huggingface_auto,model=${join(scratch, "model")}`,
      `--data=kind=json_file,path=${data}`,
      `--output=kind=json,path=${out}`,
      "--disable-console",
    ],
    read() {
      const [{ metrics }] = reportSchema.parse(
        JSON.parse(readFileSync(out, "utf8")),
      ).benchmarks;
      return {
        latencyMs: 1000 * metrics.request_latency.successful.median,
        firstTokenMs: metrics.time_to_first_token_ms.successful.median,
        requestsPerSecond: metrics.requests_per_second.successful.mean,
      };
    },
  };
}

function rowsOf(
  load: number,
  runs: ReadonlyMap<string, number[][]>,
): string[][] {
  const [ours = [], theirs = []] = [...runs.values()].map((rounds) =>
    [0, 1, 2, 3].map((column) =>
      median(rounds.map((round) => round[column] ?? Number.NaN)),
    ),
  );
  return [
    [`Paddock, ${load} at once`, ...ours.map((value) => value.toFixed(1))],
    [`GuideLLM, ${load} at once`, ...theirs.map((value) => value.toFixed(1))],
    [
      "Ratio",
      ...ours.map(
        (value, column) =>
          `${(value / (theirs[column] ?? Number.NaN)).toFixed(3)}×`,
      ),
    ],
  ];
}

export async function benchmarkStress(
  { scratch, rounds }: { scratch: string; rounds: number },
  supervision: Supervision,
): Promise<string> {
  const { progress, signal } = supervision;
  const bin = await ensureEnvironment(
    {
      name: "guidellm",
      requirementsFile: "scripts/peer/guidellm.txt",
      ...pythonSettings(),
    },
    supervision,
  );
  writeTokenizer(join(scratch, "model"), {
    config: { bos_token: "<s>", tokenizer_class: "PreTrainedTokenizerFast" },
  });
  const words = Array.from(
    { length: SERVER.tokens },
    (_, index) => ` w${index}`,
  );
  const engine = simulateEngine({ ...SERVER, tokens: () => words });
  let served = 0;
  const server = await listen((request, response) => {
    served += request.method === "POST" ? 1 : 0;
    void engine(request, response);
  });
  const tools = [paddockTool(scratch), guideTool(scratch, bin)];

  const runTool = async (tool: Tool, load: number): Promise<number[]> => {
    let [cpuSeconds, requests] = [0, 0];
    for (const count of COUNTS) {
      served = 0;
      const run = await measure(
        join(bin, "python"),
        tool.command(server.url, load, count),
        signal,
      );
      [cpuSeconds, requests] = [run.cpuSeconds - cpuSeconds, served - requests];
    }
    const { latencyMs, firstTokenMs, requestsPerSecond } = tool.read();
    return [
      latencyMs,
      firstTokenMs,
      requestsPerSecond,
      (1000 * cpuSeconds) / requests,
    ];
  };
  const rows = [
    [
      "",
      "Median latency, ms",
      "First token, ms",
      "Requests/s",
      "CPU ms for a request",
    ],
  ];
  try {
    for (const load of LOADS) {
      const runs = new Map(
        tools.map(({ name }): [string, number[][]] => [name, []]),
      );
      for (let round = 0; round < rounds; round += 1) {
        for (const tool of inTurn(tools, round)) {
          const label = `${tool.name}, ${load} at once`;
          runs
            .get(tool.name)
            ?.push(await progress.during({ label }, () => runTool(tool, load)));
        }
      }
      rows.push(...rowsOf(load, runs));
    }
  } finally {
    server.stop();
  }
  return document([
    `The server: ${JSON.stringify(SERVER)}`,
    table(rows, "right"),
  ]);
}
