import { execFileSync } from "node:child_process";
import { totalmem } from "node:os";
import { join } from "node:path";
import * as z from "zod";
import { PlatformError } from "#base/errors.ts";
import { runUntilExit } from "#base/io/child-process.ts";
import { GIB } from "#base/units.ts";

export const PADDOCK = [process.execPath, "dist/paddock.js"];

/** Builds another commit of this repository in `folder`, and returns its command. */
export function buildPaddockAt(commit: string, folder: string): string[] {
  execFileSync("git", ["clone", "--quiet", "--no-checkout", ".", folder]);
  execFileSync("git", ["checkout", "--quiet", commit], { cwd: folder });
  execFileSync("npm", ["ci", "--silent"], { cwd: folder });
  return [process.execPath, join(folder, "dist/paddock.js")];
}

/** Runs a command, and returns the lines of its output that are JSON and match the schema. */
export async function jsonLinesOf<T>(
  command: readonly string[],
  schema: z.ZodType<T>,
  signal: AbortSignal,
): Promise<T[]> {
  const [program = "", ...args] = command;
  const child = await runUntilExit({ program, args }, signal);
  if (!child.succeeded) {
    throw new PlatformError(
      `${command.join(" ")} ${child.outcome?.description}.`,
      { fix: "See its output.", log: child.lastLines() },
    );
  }
  return (child.output.match(/^\{.*\}$/gm) ?? []).map((line) =>
    schema.parse(JSON.parse(line)),
  );
}

/**
 * A virtual machine returns idle memory to its host, and is slow to touch that memory again.
 * That would favour the tool that writes least, so free memory is touched before each run.
 */
export function warmMemory(python: string): void {
  execFileSync("sync");
  execFileSync(python, [
    "-c",
    `b"x" * ${Math.floor(Math.min(6 * GIB, totalmem() / 4))}`,
  ]);
}

/** Rotates the contenders each round, so that none always runs after the same one. */
export function inTurn<T>(contenders: readonly T[], round: number): T[] {
  const first = round % contenders.length;
  return [...contenders.slice(first), ...contenders.slice(0, first)];
}

export interface Measurement {
  seconds: number;
  cpuSeconds: number;
  peakBytes: number;
  /** From files and sockets, up to the last look at the process. */
  readBytes: number;
  writtenBytes: number;
  /** Shares of the CPU time: the busiest thread's, and the main thread's once bytes are being sent. */
  busiestShare: number;
  mainShare: number;
}

/** If the command prints its own `seconds` (the peer does, to leave out its imports), that time is used. */
export async function measure(
  python: string,
  command: readonly string[],
  signal: AbortSignal,
): Promise<Measurement> {
  const lines = await jsonLinesOf(
    [python, "scripts/bench/measure.py", ...command],
    z.record(z.string(), z.number()),
    signal,
  );
  const { seconds, own_cpu, wall, cpu, peak, read, written, busiest, main } = z
    .object({
      seconds: z.number().optional(),
      wall: z.number(),
      cpu: z.number(),
      own_cpu: z.number().optional(),
      peak: z.number(),
      read: z.number(),
      written: z.number(),
      busiest: z.number(),
      main: z.number(),
    })
    .parse(Object.assign({}, ...lines));
  return {
    seconds: seconds ?? wall,
    cpuSeconds: own_cpu ?? cpu,
    peakBytes: peak,
    readBytes: read,
    writtenBytes: written,
    busiestShare: busiest,
    mainShare: main,
  };
}
