import { spawn } from "node:child_process";
import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import {
  InputError,
  PlatformError,
  TransientError,
  codeOf,
} from "../errors.ts";
import { MINUTE_MS } from "../units.ts";

const TIMEOUT_MS = 5 * MINUTE_MS;

export interface Remote {
  url: string;
  /** Omitted if git has its own credentials. */
  token?: string;
}

export interface GitResult {
  ok: boolean;
  stdout: Buffer;
  stderr: string;
}

/** Runs git and keeps stdout and stderr separate, which `ChildProcess` does not. */
export async function runGit(
  args: readonly string[],
  options: { input?: string; env?: object; signal?: AbortSignal } = {},
): Promise<GitResult> {
  const env = {
    ...process.env,
    GIT_TERMINAL_PROMPT: "0",
    LC_ALL: "C",
    ...options.env,
  };
  const child = spawn("git", args, {
    env,
    signal: options.signal,
    timeout: TIMEOUT_MS,
  });
  // Git may exit without reading stdin. The exit status reports that failure.
  child.stdin.on("error", () => undefined).end(options.input);
  try {
    const [stdout, stderr] = await Promise.all([
      buffer(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]);
    return { ok: child.exitCode === 0, stdout, stderr };
  } catch (cause) {
    // A transport helper outlives an aborted git, and its pipes would keep us from exiting.
    child.stdout.destroy();
    child.stderr.destroy();
    throw codeOf(cause) === "ENOENT"
      ? new PlatformError("git is not installed.", {
          fix: "Install git.",
          cause,
        })
      : cause;
  }
}

export function credentialsOf({ token }: Remote): object {
  const basic = Buffer.from(`x-access-token:${token}`).toString("base64");
  // The environment keeps the token out of the process list and off the disk.
  return token === undefined
    ? {}
    : {
        GIT_CONFIG_COUNT: "1",
        GIT_CONFIG_KEY_0: "http.extraheader",
        GIT_CONFIG_VALUE_0: `Authorization: basic ${basic}`,
      };
}

export function gitError(action: string, log: string): PlatformError {
  if (/GH006|GH013|protected branch|hook declined/.test(log)) {
    return new PlatformError(
      `Could not ${action}, because the branch is protected.`,
      {
        fix: "Set pipeline.state_branch in paddock.yaml to a branch that no rule covers, such as paddock-state.",
        log,
      },
    );
  }
  if (
    /error: 40[134]|Authentication failed|could not read Username|not found|does not appear to be|Permission|couldn't find remote ref/.test(
      log,
    )
  ) {
    return new PlatformError(`Could not ${action}.`, {
      fix: "Check the repository's address and the credentials. A job needs the permission contents: write.",
      log,
    });
  }
  return new TransientError(`Could not ${action}.`, {
    fix: "Try again later.",
    log,
  });
}

/** Resolves a remote's name in the current checkout to its URL. A URL is returned as is. */
export async function remoteUrl(remote: string): Promise<string> {
  const { stdout } = await runGit(["ls-remote", "--get-url", "--", remote]);
  const url = stdout.toString().trim();
  if (!/[/:]/.test(url)) {
    throw new InputError(
      `This folder is not in a git repository that has a remote named ${remote}.`,
      {
        fix: "Run the command in a clone, or pass a URL to --remote.",
      },
    );
  }
  return url;
}
