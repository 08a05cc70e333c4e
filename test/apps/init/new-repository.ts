import { startGitHub } from "../../support/github/github.ts";
import { runGit } from "../../support/github/repository.ts";
import { paddock, scratchFolder, type Options } from "../../support/paddock.ts";

export const FLAGS = [
  "--actions=team/paddock@v1.2.3",
  "--store=s3://team/weights",
];
export const ADMINISTRATOR = {
  actions: "read",
  administration: "write",
  contents: "read",
  issues: "write",
} as const;

export interface InitJson {
  actions: string;
  branch: string;
  files: { path: string; outcome: string; diff?: string }[];
  steps: { description: string; outcome: string }[];
  warnings: string[];
  next: string[];
}

export async function runInit(
  args: string[],
  options: Options,
): Promise<InitJson> {
  const { status, stdout, stderr } = await paddock(
    ["init", "--json", ...args],
    options,
  );
  if (status !== 0) {
    throw new Error(`init exited with ${status}: ${stderr}`);
  }
  return JSON.parse(stdout);
}

export function pathsOf({ files }: InitJson, wanted: string) {
  return files
    .filter(({ outcome }) => outcome === wanted)
    .map(({ path }) => path);
}

/** A repository on the fake GitHub with nothing set up, and a clone of it. */
export async function newRepository() {
  const github = await startGitHub({ "README.md": "Models" });
  Object.assign(github.setup, { labels: [], environments: new Map() });
  const cwd = scratchFolder();
  runGit(cwd, ["clone", github.bare, "."]);
  runGit(cwd, ["config", "user.name", "Ada"]);
  runGit(cwd, ["config", "user.email", "ada@example.com"]);
  const env = {
    GITHUB_API_URL: github.env.GITHUB_API_URL,
    GH_TOKEN: github.token(ADMINISTRATOR),
    AWS_ACCESS_KEY_ID: "the-jobs-id",
    AWS_SECRET_ACCESS_KEY: "the-jobs-key",
  };
  const writes = () => github.requests.filter(({ method }) => method !== "GET");
  return { github, cwd, env, writes };
}
