import { execFile, spawn } from "node:child_process";
import { Socket } from "node:net";
import { PlatformError } from "../errors.ts";
import { MINUTE_MS } from "../units.ts";

const TIMEOUT_MS = 5 * MINUTE_MS;

export interface RunOptions {
  input?: string;
  /** Added to Paddock's own environment. */
  env?: object;
  signal?: AbortSignal;
}

export interface ProgramResult {
  ok: boolean;
  stdout: Buffer;
  stderr: string;
}

/** Runs a program that ends soon, such as git. Throws only for an abort, or if it cannot start. */
export function runProgram(
  program: string,
  args: readonly string[],
  { input, env, signal }: RunOptions = {},
): Promise<ProgramResult> {
  const options = {
    env: { ...process.env, ...env },
    signal,
    timeout: TIMEOUT_MS,
    encoding: "buffer",
    maxBuffer: Infinity,
  } as const;
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      if (error?.code === "ENOENT") {
        const source = program.startsWith("ssh")
          ? "OpenSSH (openssh-client on Debian and Ubuntu)"
          : program;
        reject(
          new PlatformError(`${program} is not installed.`, {
            fix: `Install ${source}.`,
          }),
        );
      } else if (typeof error?.code === "string") {
        reject(error);
      } else {
        resolve({ ok: error === null, stdout, stderr: stderr.toString() });
      }
    });
    // A program may exit without reading its input. Its status reports that failure.
    child.stdin?.on("error", () => undefined).end(input);
  });
}

/** Runs a shell script once Paddock has ended, even by `kill -9`. Returns a function that cancels it. */
export function afterExit(script: string, ...args: string[]): () => void {
  const shell = spawn(
    "/bin/sh",
    ["-c", `read -r _; ${script}`, "sh", ...args],
    {
      stdio: ["pipe", "ignore", "ignore"],
      detached: true,
    },
  );
  shell.unref();
  if (shell.stdin instanceof Socket) {
    shell.stdin.unref();
  }
  return () => shell.kill();
}
