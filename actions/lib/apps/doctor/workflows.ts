import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { notConfigured, ok, warning, type Finding } from "./finding.ts";

const FOLDER = ".github/workflows";
export const SYNC_WORKFLOW = `${FOLDER}/sync.yml`;
const PLACEHOLDER = "OWNER/paddock";
const USES_PLACEHOLDER = new RegExp(`^[^#\n]*${PLACEHOLDER}`, "m");

/** This checkout's workflows that commit, but do not pass the deploy key to their jobs. */
export function workflowsWithoutKey(): string[] {
  return ["sync.yml", "submit.yml"].filter((name) => {
    const path = join(FOLDER, name);
    return (
      existsSync(path) &&
      !/^[^#\n]*PADDOCK_DEPLOY_KEY/m.test(readFileSync(path, "utf8"))
    );
  });
}

export function* checkWorkflows(): Generator<Finding> {
  const files = (existsSync(FOLDER) ? readdirSync(FOLDER) : [])
    .filter((name) => /\.ya?ml$/.test(name))
    .toSorted();
  const unfinished = files.filter((name) =>
    USES_PLACEHOLDER.test(readFileSync(join(FOLDER, name), "utf8")),
  );
  if (files.length === 0) {
    yield notConfigured(
      `${FOLDER} has no workflows.`,
      "Run paddock init. A build that is not a release also needs --actions.",
    );
  } else if (unfinished.length > 0) {
    yield warning(
      `The placeholder ${PLACEHOLDER} is still in ${unfinished.join(", ")}.`,
      "Replace it with the repository that has Paddock's released actions, as paddock init --upgrade --actions does.",
    );
  } else {
    yield ok(`No workflow uses the placeholder ${PLACEHOLDER}.`);
  }
}
