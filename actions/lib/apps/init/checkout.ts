// What init asks of git in the team's folder.

import { PlatformError } from "#base/errors.ts";
import { runGit } from "#base/io/git-process.ts";
import { NOTHING, type Plan, toDo } from "./steps.ts";

/** Empty if git fails, as it does outside a repository. */
async function ask(folder: string, ...args: string[]): Promise<string> {
  return (await runGit(["-C", folder, ...args])).stdout.toString().trim();
}

/** The remote's default branch, else the current branch if it is the only one, else main. */
export async function defaultBranchOf(folder: string): Promise<string> {
  const remote = (
    await ask(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
  ).replace(/^origin\//, "");
  const branches = (await ask(folder, "branch", "--all")).split("\n");
  return (
    remote ||
    (branches.length === 1 &&
      (await ask(folder, "symbolic-ref", "--short", "HEAD"))) ||
    "main"
  );
}

/** The URL of origin. Undefined unless the folder is a clone's top folder, since GitHub finds workflows only there. */
export async function originOf(folder: string): Promise<string | undefined> {
  const isTop = (await ask(folder, "rev-parse", "--show-prefix")) === "";
  return (
    (isTop && (await ask(folder, "remote", "get-url", "origin"))) || undefined
  );
}

/** Commits those of the paths that have changes, and nothing else that is staged. */
export async function planCommit(
  folder: string,
  paths: string[],
): Promise<Plan> {
  const status = await ask(
    folder,
    "status",
    "--porcelain",
    "--untracked-files=all",
    "--",
    ...paths,
  );
  const changed = paths.filter((path) =>
    status.split("\n").some((line) => line.endsWith(` ${path}`)),
  );
  const fix = "Add and commit the files yourself.";
  const perform = async (): Promise<void> => {
    for (const command of [["add"], ["commit", "--message=Set up Paddock"]]) {
      const { ok, stderr } = await runGit([
        "-C",
        folder,
        ...command,
        "--",
        ...changed,
      ]);
      if (!ok) {
        const cause = stderr.trim().split("\n").at(-1)?.replace(/\.$/, "");
        throw new PlatformError(`Could not commit the files: ${cause}.`, {
          fix,
        });
      }
    }
  };
  return changed.length === 0
    ? NOTHING
    : toDo({
        description:
          "commit Paddock's files to the current branch, without pushing",
        fix,
        perform,
      });
}
