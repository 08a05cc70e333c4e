// Lets git use a private key that is never on disk, in a command line or in a child's environment.

import { mkdtemp, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { InputError, PlatformError } from "../errors.ts";
import { afterExit, runProgram } from "./run-program.ts";

export const NEW_KEY =
  "Make a key with ssh-keygen -t ed25519 -N '' -f paddock-key, add paddock-key.pub as a deploy key with write access, and put all of paddock-key in PADDOCK_DEPLOY_KEY.";

async function startAgent(folder: string): Promise<void> {
  afterExit('rm -rf "$1"', folder);
  const { stdout, stderr } = await runProgram("ssh-agent", [
    "-s",
    "-a",
    join(folder, "agent"),
  ]);
  const pid = /SSH_AGENT_PID=(\d+)/.exec(stdout.toString())?.[1];
  if (pid === undefined) {
    throw new PlatformError("Could not start ssh-agent for the deploy key.", {
      fix: "Check that TMPDIR is a short path.",
      log: stderr,
    });
  }
  afterExit('kill "$1"', pid);
}

/** Returns the variables that make git's ssh offer only this key, and trust only these hosts. */
export async function holdKey(
  privateKey: string,
  knownHosts: string,
): Promise<Record<string, string>> {
  const folder = await mkdtemp(join(tmpdir(), "paddock-ssh-"));
  await startAgent(folder);
  const config = [
    `UserKnownHostsFile "${folder.replaceAll("%", "%%")}/known_hosts"`,
    "GlobalKnownHostsFile /dev/null",
    "StrictHostKeyChecking yes",
    "IdentityFile none",
    "BatchMode yes",
    "ConnectTimeout 10",
    "ServerAliveInterval 15",
  ];
  await writeFile(join(folder, "known_hosts"), knownHosts);
  await writeFile(join(folder, "config"), config.join("\n"));
  const env = {
    SSH_AUTH_SOCK: join(folder, "agent"),
    PADDOCK_SSH_CONFIG: join(folder, "config"),
    GIT_SSH_COMMAND: 'ssh -F "$PADDOCK_SSH_CONFIG"',
  };
  const { ok, stderr } = await runProgram("ssh-add", ["-"], {
    input: privateKey,
    env,
  });
  if (!ok) {
    throw new InputError("PADDOCK_DEPLOY_KEY is damaged or incomplete.", {
      fix: NEW_KEY,
      log: stderr,
    });
  }
  return env;
}
