import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, messageOf } from "../errors.ts";
import { afterExit } from "./run-program.ts";

const KEPT_OUTPUT_CHARACTERS = 64_000;
const GRACE_MS = 5000;

export interface Command {
  program: string;
  args: string[];
  /** Added to Paddock's own environment. */
  env?: Record<string, string>;
  cwd?: string;
  logFile?: string;
  /** A carriage return ends a line too, as progress bars use it. */
  onLine?: (line: string) => void;
}

/** Runs a server or a long job in its own process group, which is killed when Paddock exits, even by `kill -9`. */
export class ChildProcess {
  /** Settles once the program has ended or could not start. */
  readonly ended: Promise<void>;
  /** Undefined while the program runs. `status` is null if it was killed or could not start. */
  outcome:
    | { status: number | null; signal?: string | null; description: string }
    | undefined;
  /** Also the id of its process group. */
  readonly pid: number | undefined;
  #output = "";

  constructor({ program, args, env, cwd, logFile, onLine }: Command) {
    const child = spawn(program, args, {
      cwd,
      env: { ...process.env, ...env },
      stdio: ["ignore", "pipe", "pipe"],
      detached: true,
    });
    this.pid = child.pid;
    const stopWatching = afterExit('kill -s KILL -- "-$1"', String(child.pid));

    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => {
        this.#output = (this.#output + text).slice(-KEPT_OUTPUT_CHARACTERS);
        if (logFile !== undefined) {
          appendFileSync(logFile, text);
        }
        for (const line of text.trim().split(/[\r\n]+/)) {
          onLine?.(line);
        }
      });
    }
    // Workers that outlive their parent would keep the GPU and the pipes open.
    child.on("exit", () => this.#signal("SIGKILL"));
    this.ended = new Promise((resolve) => {
      child.on("error", (error) => {
        this.outcome = {
          status: null,
          description: `could not start (${messageOf(error)})`,
        };
        resolve();
      });
      child.on("close", (status, signal) => {
        const description = signal
          ? `was killed by ${signal}`
          : `exited with status ${status}`;
        this.outcome ??= { status, signal, description };
        stopWatching();
        resolve();
      });
    });
  }

  get succeeded(): boolean {
    return this.outcome?.status === 0;
  }

  get output(): string {
    return this.#output;
  }

  lastLines(count = 25): string {
    return this.#output.trimEnd().split("\n").slice(-count).join("\n");
  }

  async stop(): Promise<void> {
    this.#signal("SIGTERM");
    await Promise.race([
      this.ended,
      sleep(GRACE_MS, undefined, { ref: false }),
    ]);
    this.#signal("SIGKILL");
    await this.ended;
  }

  #signal(name: NodeJS.Signals): void {
    try {
      if (this.pid !== undefined && this.outcome === undefined) {
        process.kill(-this.pid, name);
      }
    } catch {
      // The group has already ended.
    }
  }
}

/** True only if the local process `pid` is known to have exited. */
export function hasEnded(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === "ESRCH";
  }
}

/** Runs a program until it exits. An abort stops the program and throws. */
export async function runUntilExit(
  command: Command,
  signal: AbortSignal,
): Promise<ChildProcess> {
  signal.throwIfAborted();
  const child = new ChildProcess(command);
  const stop = (): void => void child.stop();
  signal.addEventListener("abort", stop);
  await child.ended;
  signal.removeEventListener("abort", stop);
  signal.throwIfAborted();
  return child;
}
