import { mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, cpus, tmpdir, totalmem } from "node:os";
import { join } from "node:path";
import { Argument, Command } from "commander";
import type { Supervision } from "#base/progress.ts";
import { GIB } from "#base/units.ts";
import { parseCount } from "../paddock/arguments.ts";
import { supervised } from "../paddock/frame.ts";
import { benchmarkBalancing } from "./balancing.ts";
import { benchmarkCases } from "./cases.ts";
import { CALIBRATED, MODES, benchmarkDamage } from "./damage.ts";
import { benchmarkGatewayLoad } from "./gateway-load.ts";
import { benchmarkGateway } from "./gateway.ts";
import { benchmarkHeaders } from "./headers.ts";
import { benchmarkPlanning } from "./planning.ts";
import { benchmarkQuantize } from "./quantize.ts";
import { benchmarkRatings } from "./ratings.ts";
import { benchmarkScore } from "./score.ts";
import { benchmarkStress } from "./stress.ts";
import { benchmarkTransfer } from "./transfer.ts";

const RELEASE_COMMIT = "41439f6";

interface Options {
  scratch: string;
  gigabytes?: number;
  rounds: number;
  against: string;
  only: RegExp;
}

const BENCHMARKS: Record<
  string,
  (options: Options, supervision: Supervision) => Promise<string>
> = {
  quantize: (options, supervision) =>
    benchmarkQuantize({ gigabytes: 2, ...options }, supervision),
  damage: (options, supervision) =>
    benchmarkDamage(MODES, options, supervision),
  calibration: (options, supervision) =>
    benchmarkDamage(CALIBRATED, options, supervision),
  transfer: (options, supervision) =>
    benchmarkTransfer({ gigabytes: 4, ...options }, supervision),
  headers: benchmarkHeaders,
  planning: benchmarkPlanning,
  stress: benchmarkStress,
  cases: benchmarkCases,
  score: benchmarkScore,
  gateway: benchmarkGateway,
  "gateway-load": benchmarkGatewayLoad,
  balancing: benchmarkBalancing,
  ratings: benchmarkRatings,
};

const program = new Command("npm run bench --")
  .addArgument(
    new Argument("[name]").choices(Object.keys(BENCHMARKS)).default("quantize"),
  )
  .option(
    "--gigabytes <count>",
    "the least size of the generated model (default: 2, or 4 for transfer)",
    parseCount,
  )
  .option("--rounds <count>", "how often each command runs", parseCount, 5)
  .option(
    "--against <commit>",
    "the commit of Paddock that transfer compares with",
    RELEASE_COMMIT,
  )
  .option(
    "--only <pattern>",
    "the rows of quantize, transfer, damage or calibration to run",
    (text) => new RegExp(text),
    /./,
  )
  .parse();

await supervised(async (supervision) => {
  const scratch = mkdtempSync(join(tmpdir(), "paddock-bench-"));
  try {
    const options = { ...program.opts<Omit<Options, "scratch">>(), scratch };
    const result = await BENCHMARKS[program.args[0] ?? "quantize"]?.(
      options,
      supervision,
    );
    const machine = `${cpus()[0]?.model}, ${availableParallelism()} cores, ${Math.round(totalmem() / GIB)} GiB`;
    process.stdout.write(`${machine}, Node ${process.version}\n\n${result}`);
    return 0;
  } finally {
    rmSync(scratch, { recursive: true });
  }
});
