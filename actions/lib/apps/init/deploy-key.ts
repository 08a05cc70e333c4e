import { readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  addDeployKey,
  removeDeployKey,
  setEnvironmentSecret,
} from "#adapters/github/administration.ts";
import type { GitHub } from "#adapters/github/github.ts";
import { ENVIRONMENT, writableKeys } from "#adapters/github/setup.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import { runProgram } from "#base/io/run-program.ts";
import { withScratch } from "#base/io/scratch.ts";
import type { Vault } from "./environment.ts";
import { NOTHING, type Plan, leftOut, orByHand, toDo } from "./steps.ts";

const SECRET = "PADDOCK_DEPLOY_KEY";
const TITLE = "Paddock";
const FIX = `Only a protected branch needs the key. To add it by hand, see "A protected branch" in Paddock's docs/setup.md.`;

function makeKey(): Promise<{ privateKey: string; publicKey: string }> {
  return withScratch(tmpdir(), 0, async (folder) => {
    const path = join(folder, "key");
    const args = ["-q", "-t", "ed25519", "-N", "", "-C", TITLE, "-f", path];
    const { ok, stderr } = await runProgram("ssh-keygen", args);
    if (!ok) {
      throw new PlatformError(
        `ssh-keygen could not make a deploy key: ${stderr.trim()}`,
        { fix: FIX },
      );
    }
    return {
      privateKey: await readFile(path, "utf8"),
      publicKey: (await readFile(`${path}.pub`, "utf8")).trim(),
    };
  });
}

/** The key comes first, because jobs fail if the secret holds a key that GitHub does not know. */
async function installKey(github: GitHub): Promise<void> {
  const { privateKey, publicKey } = await makeKey();
  const id = await addDeployKey(github, TITLE, publicKey).catch(
    (error: unknown) => {
      throw /Deploy keys are disabled/i.test(messageOf(error))
        ? new PlatformError(
            "The organization allows no deploy keys, as is the default for a new one. An owner can enable them in Organization settings > Member privileges > Deploy keys. Then run init again.",
            { fix: FIX },
          )
        : error;
    },
  );
  try {
    await setEnvironmentSecret(github, ENVIRONMENT, SECRET, privateKey);
  } catch (error) {
    await removeDeployKey(github, id).catch(() => undefined);
    throw error;
  }
}

export function planDeployKey({ github, after, names }: Vault): Promise<Plan> {
  return orByHand(FIX, async () => {
    const keys = await writableKeys(github);
    if (names.includes(SECRET)) {
      return keys.length > 0
        ? NOTHING
        : leftOut(
            `The secret ${SECRET} exists, but no deploy key has write access. Delete the secret, and run init again.`,
          );
    }
    if (keys.length > 0) {
      return leftOut(
        `No deploy key was added, because these already have write access, and a ruleset admits all keys or none: ${keys.join(", ")}. Remove them and run init again, or put one's private key in ${SECRET}.`,
      );
    }
    return toDo({
      description: `add a new deploy key with write access, and keep its private key in the environment's secret ${SECRET}`,
      fix: FIX,
      after,
      perform: () => installKey(github),
    });
  });
}
