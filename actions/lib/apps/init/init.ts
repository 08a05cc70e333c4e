import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { assetPath } from "#base/assets.ts";
import { codeOf } from "#base/errors.ts";
import { runGit } from "#base/io/git-process.ts";
import { TEMPLATE_FILES } from "./template-files.ts";

/** A released action is built already, so its job needs neither a checkout nor a build. */
const OWN_BUILD =
  /^ +- uses: actions\/checkout@.*\n(?: {8,}.*\n)* +- uses: \.\/actions\/setup\n/gm;

export interface InitRequest {
  folder: string;
  /** The released actions, as owner/repository@ref. */
  actions: string;
  /** The team's default branch. Undefined to ask git. */
  branch: string | undefined;
}

export interface InitFile {
  path: string;
  /** `kept`: another file stands there, and was left alone. */
  outcome: "written" | "unchanged" | "kept";
}

/** What the remote calls its default branch, or else the one that a repository without a remote is on. */
async function defaultBranchOf(folder: string): Promise<string> {
  const ask = async (...args: string[]): Promise<string> =>
    (await runGit(["-C", folder, ...args])).stdout.toString().trim();
  const remote = (
    await ask("symbolic-ref", "--short", "refs/remotes/origin/HEAD")
  ).replace(/^origin\//, "");
  const isAlone = (await ask("branch", "--all")).split("\n").length === 1;
  return (
    remote ||
    (isAlone && (await ask("symbolic-ref", "--short", "HEAD"))) ||
    "main"
  );
}

function adaptWorkflow(text: string, actions: string, branch: string): string {
  const [repository, ref] = actions.split("@");
  return text
    .replaceAll(OWN_BUILD, "")
    .replaceAll(
      /(?<=uses: )\.\/(actions\/\w+)/g,
      (_, path: string) => `${repository}/${path}@${ref}`,
    )
    .replaceAll(
      "branches: [main]",
      () => `branches: [${JSON.stringify(branch)}]`,
    );
}

async function writeUnlessTaken(
  path: string,
  text: string,
): Promise<InitFile["outcome"]> {
  await mkdir(dirname(path), { recursive: true });
  try {
    await writeFile(path, text, { flag: "wx" });
    return "written";
  } catch (error) {
    if (codeOf(error) !== "EEXIST") {
      throw error;
    }
    return (await readFile(path, "utf8").catch(() => "")) === text
      ? "unchanged"
      : "kept";
  }
}

/** Sets up a team's repository. It overwrites nothing. */
export async function initRepository({
  folder,
  actions,
  branch: given,
}: InitRequest): Promise<{ branch: string; files: InitFile[] }> {
  await mkdir(folder, { recursive: true });
  const branch = given ?? (await defaultBranchOf(folder));
  const files: InitFile[] = [];
  for (const path of TEMPLATE_FILES) {
    const template = await readFile(assetPath(`template/${path}`), "utf8");
    const text = path.startsWith(".github/")
      ? adaptWorkflow(template, actions, branch)
      : template;
    // A new paddock.yaml would hide the team's paddock.yml.
    const isShadowing =
      path === "paddock.yaml" && existsSync(join(folder, "paddock.yml"));
    files.push({
      path,
      outcome: isShadowing
        ? "kept"
        : await writeUnlessTaken(join(folder, path), text),
    });
  }
  return { branch, files };
}
