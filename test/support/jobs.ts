// Runs a built action as a runner would, with the rights that its workflow gives it.

import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { memoize } from "es-toolkit";
import { parse } from "yaml";
import type { GitHub } from "./github/github.ts";
import { scratchFolder, writeFile } from "./paddock.ts";
import { startNode, startWarm } from "./processes.ts";

const WORKFLOWS = {
  check: "check",
  plan: "sync",
  reconcile: "sync",
  finish: "sync",
  score: "sync",
  leaderboard: "sync",
  upload: "submit",
  publish: "submit",
  deploy: "submit",
};

export type JobName = keyof typeof WORKFLOWS;

export interface JobOptions {
  run: number;
  inputs?: Record<string, string>;
  env?: Record<string, string>;
  /** A fork's token can only read. */
  isFork?: boolean;
  /** The job gets a new process, in which no earlier job has left a secret or a token. */
  isFresh?: boolean;
}

/** What a workflow says about a job, as far as the runner's variables depend on it. */
export interface JobDefinition {
  permissions: Record<string, string>;
  environment?: string | { name: string };
}

type RunnerVariables = (job: JobDefinition) => Record<string, string>;

const runners = new WeakMap<GitHub, RunnerVariables>();

/** From now on, this repository's runners give these variables to each job. */
export function equipRunners(github: GitHub, variables: RunnerVariables) {
  runners.set(github, variables);
}

const readYaml = memoize((path: string) => parse(readFileSync(path, "utf8")));

/** A job gets only those of `secrets` that its workflow passes to it. */
export function startJob(
  github: GitHub,
  secrets: Record<string, string>,
  name: JobName,
  options: JobOptions,
) {
  const { permissions, environment, steps } = readYaml(
    `.github/workflows/${WORKFLOWS[name]}.yml`,
  ).jobs[name];
  const action = readYaml(`actions/${name}/action.yml`);
  const token = github.token(
    options.isFork ? { contents: "read" } : permissions,
  );
  const given: Record<string, string> = { token, ...options.inputs };
  const inputs = Object.entries<{ default?: string }>(action.inputs).map(
    ([key, input]) => [
      `INPUT_${key.toUpperCase()}`,
      given[key] ?? input.default ?? "",
    ],
  );
  const passed = Object.keys(steps.at(-1).env ?? {}).filter(
    (key) => key in secrets,
  );
  const cwd = scratchFolder();
  const files = {
    GITHUB_OUTPUT: writeFile(cwd, "output", ""),
    GITHUB_STEP_SUMMARY: writeFile(cwd, "summary", ""),
  };
  const env = {
    ...github.env,
    ...runners.get(github)?.({ permissions, environment }),
    ...files,
    // The toolkit keeps the first path that it reads.
    GITHUB_STEP_SUMMARY: "summary",
    ...Object.fromEntries(inputs),
    ...Object.fromEntries(
      passed.map((key) => [key, options.isFork ? "" : secrets[key]]),
    ),
    GITHUB_RUN_ID: String(options.run),
    TMPDIR: cwd,
    // The Hub and the store come from paddock.yaml.
    HF_ENDPOINT: "",
    ...options.env,
  };
  const { child, output, result } = (options.isFresh ? startNode : startWarm)(
    [resolve("actions", name, action.runs.main)],
    { cwd, env },
  );
  return {
    name,
    child,
    output,
    result: result.then(({ status, stdout, stderr }) => {
      const pairs = readFileSync(files.GITHUB_OUTPUT, "utf8").matchAll(
        /^(.+)<<(.+)\n([^]*?)\n\2$/gm,
      );
      const outputs: Record<string, string> = Object.fromEntries(
        [...pairs].map(([, key, , value]) => [key, value]),
      );
      const undeclared = Object.keys(outputs).filter(
        (key) => !action.outputs?.[key],
      );
      if (undeclared.length > 0) {
        throw new Error(
          `${name} set outputs that its action.yml lacks: ${undeclared.join()}`,
        );
      }
      return {
        name,
        status,
        token,
        log: stdout + stderr,
        outputs,
        summary: readFileSync(files.GITHUB_STEP_SUMMARY, "utf8"),
      };
    }),
  };
}
