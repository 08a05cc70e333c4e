import { mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, cpus, tmpdir, totalmem } from "node:os";
import { join } from "node:path";
import { Argument, Command } from "commander";
import { GIB } from "../../actions/lib/units.ts";
import { parseCount } from "../paddock/arguments.ts";
import { supervised } from "../paddock/frame.ts";
import { benchmarkGateway } from "./gateway.ts";
import { benchmarkPerplexity } from "./perplexity.ts";
import { benchmarkPlanning } from "./planning.ts";
import { benchmarkQuantize } from "./quantize.ts";
import { benchmarkRatings } from "./ratings.ts";
import { benchmarkTransfer } from "./transfer.ts";

const program = new Command("npm run bench --")
  .addArgument(
    new Argument("[name]")
      .choices([
        "quantize",
        "perplexity",
        "planning",
        "transfer",
        "ratings",
        "gateway",
      ])
      .default("quantize"),
  )
  .option(
    "--gigabytes <count>",
    "the least size of the generated model (default: 2, or 4 for transfer)",
    parseCount,
  )
  .option("--rounds <count>", "how often each command runs", parseCount, 5)
  .parse();

await supervised(async (supervision) => {
  const scratch = mkdtempSync(join(tmpdir(), "paddock-bench-"));
  try {
    const options = {
      scratch,
      ...program.opts<{ gigabytes?: number; rounds: number }>(),
    };
    const benchmarks: Record<string, () => Promise<string>> = {
      quantize: () =>
        benchmarkQuantize(
          { ...options, gigabytes: options.gigabytes ?? 2 },
          supervision,
        ),
      perplexity: () => benchmarkPerplexity(scratch, supervision),
      transfer: () =>
        benchmarkTransfer(
          { ...options, gigabytes: options.gigabytes ?? 4 },
          supervision,
        ),
      planning: () => benchmarkPlanning(options, supervision),
      gateway: () => benchmarkGateway(options, supervision),
      ratings: () => benchmarkRatings(options, supervision),
    };
    const result = await benchmarks[program.args[0] ?? "quantize"]?.();
    const machine = `${cpus()[0]?.model}, ${availableParallelism()} cores, ${Math.round(totalmem() / GIB)} GiB`;
    process.stdout.write(`${machine}, Node ${process.version}\n\n${result}`);
    return 0;
  } finally {
    rmSync(scratch, { recursive: true });
  }
});
