import {
  mkdirSync,
  mkdtempSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { onTestFinished } from "vitest";
import { type Options, startNode, startWarm } from "./processes.ts";

export type { Options };

const BIN = resolve("dist/paddock.js");

export function startPaddock(args: string[], options?: Options) {
  return startNode([BIN, ...args], options);
}

/** In a process that may have run other commands. For a test of how the process ends, use `startPaddock`. */
export function startWarmPaddock(args: string[], options?: Options) {
  return startWarm([BIN, ...args], options);
}

/** Runs the built command as a user would. */
export function paddock(args: string[], options?: Options) {
  return startWarmPaddock(args, options).result;
}

/** A folder that is removed after the test. */
export function scratchFolder() {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "paddock-test-")));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function writeFile(
  folder: string,
  name: string,
  content: string | Uint8Array,
) {
  const path = join(folder, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
  return path;
}

export function isRunning(pid: number) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

/** The environment of a process whose clock is ahead by this much. */
export function shiftedClock(ms: number) {
  return {
    NODE_OPTIONS: `--import=${pathToFileURL("test/support/shifted-clock.mjs").href}`,
    CLOCK_SHIFT_MS: String(ms),
  };
}
