import { InputError, PlatformError, TransientError } from "../errors.ts";
import {
  type ProgramResult,
  type RunOptions,
  runProgram,
} from "./run-program.ts";

export interface DeployKey {
  /** The repository's SSH address. */
  url: string;
  /** The variables with which git's ssh finds the key and the host's keys. */
  env: Record<string, string>;
}

export interface Remote {
  url: string;
  /** Omitted if git has its own credentials. */
  token?: string;
  /** Used only to push. Reads are frequent, and stay on `url`. */
  deployKey?: DeployKey;
}

export function runGit(
  args: readonly string[],
  options: RunOptions = {},
): Promise<ProgramResult> {
  const env = { GIT_TERMINAL_PROMPT: "0", LC_ALL: "C", ...options.env };
  return runProgram("git", args, { ...options, env });
}

export function credentialsOf({ url, token, deployKey }: Remote): object {
  const basic = Buffer.from(`x-access-token:${token}`).toString("base64");
  const config = Object.entries({
    ...(token && { "http.extraheader": `Authorization: basic ${basic}` }),
    ...(deployKey && { [`url.${deployKey.url}.pushInsteadOf`]: url }),
  });
  // The environment keeps the token out of the process list and off the disk.
  return {
    ...deployKey?.env,
    ...(config.length > 0 && { GIT_CONFIG_COUNT: String(config.length) }),
    ...Object.fromEntries(
      config.flatMap(([key, value], index) => [
        [`GIT_CONFIG_KEY_${index}`, key],
        [`GIT_CONFIG_VALUE_${index}`, value],
      ]),
    ),
  };
}

/** Failures that a retry cannot fix. The first that matches git's output applies. */
const REFUSALS = [
  {
    pattern: /^To ssh:[^]*(GH006|GH013|protected branch)/m,
    cause: ", because a branch rule does not let the SSH key through",
    fix: "In Settings > Rules, add Deploy keys to the bypass list of every ruleset that covers the branch, and replace any classic branch protection with a ruleset.",
  },
  {
    pattern: /GH006|GH013|protected branch|hook declined/,
    cause: ", because the branch is protected",
    fix: "Set PADDOCK_DEPLOY_KEY to a deploy key that may bypass the rule, or set pipeline.state_branch in paddock.yaml to a branch that no rule covers, such as paddock-state.",
  },
  {
    pattern: /marked as read only|denied to deploy key/,
    cause: ", because the deploy key may not write to this repository",
    fix: "In Settings > Deploy keys, add the key again, with Allow write access.",
  },
  {
    pattern: /Permission denied \(publickey/,
    cause: ", because the server does not know the SSH key",
    fix: "If PADDOCK_DEPLOY_KEY is set, add its public key in Settings > Deploy keys, with Allow write access. Otherwise check your own SSH key.",
  },
  {
    pattern: /Host key verification failed/,
    cause: ", because the server's SSH host key is not a trusted one",
    fix: "Compare the output of ssh-keyscan with the server's published fingerprints. If they match, put it in the variable PADDOCK_SSH_KNOWN_HOSTS, or in ~/.ssh/known_hosts if you use your own key.",
  },
  {
    pattern:
      /error: 40[134]|Authentication failed|could not read Username|not found|does not appear to be|Permission|couldn't find remote ref/,
    cause: "",
    fix: "Check the repository's address and the credentials. A job needs the permission contents: write.",
  },
];

export function gitError(action: string, log: string): PlatformError {
  const refusal = REFUSALS.find(({ pattern }) => pattern.test(log));
  if (refusal) {
    const { cause, fix } = refusal;
    return new PlatformError(`Could not ${action}${cause}.`, { fix, log });
  }
  return new TransientError(`Could not ${action}.`, {
    fix: /^ssh: /m.test(log)
      ? "Check that this machine can reach the server's SSH port, or try again later."
      : "Try again later.",
    log,
  });
}

/** Throws unless the server would take a push from this key. Nothing is pushed, so branch rules are not tried. */
export async function tryDeployKey(
  { url, env }: DeployKey,
  signal: AbortSignal,
): Promise<void> {
  const { ok, stderr } = await runGit(
    ["ls-remote", "--upload-pack=git-receive-pack", "--", url],
    { env, signal },
  );
  if (!ok) {
    throw gitError(`open ${url} for a push`, stderr);
  }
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
