import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { uniq } from "es-toolkit";
import { WORKFLOWS } from "../init/template-files.ts";
import { type Finding, notConfigured, ok } from "./finding.ts";

const FOLDER = ".github/workflows";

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

/** The other repositories' actions that Paddock's workflows use, as owner/repository/path@ref. */
export function actionsInWorkflows(root = "."): string[] {
  return uniq(
    WORKFLOWS.map((path) => join(root, path))
      .filter(existsSync)
      .flatMap(
        (path) =>
          readFileSync(path, "utf8").match(
            /(?<=^[ -]*uses: ["']?)\w[\w./-]+@[\w./-]+/gm,
          ) ?? [],
      ),
  );
}

export function* checkWorkflows(): Generator<Finding> {
  const files = (existsSync(FOLDER) ? readdirSync(FOLDER) : [])
    .filter((name) => /\.ya?ml$/.test(name))
    .toSorted();
  if (files.length === 0) {
    yield notConfigured(
      `${FOLDER} has no workflows.`,
      "Run paddock init. A build that is not a release also needs --actions.",
    );
  } else {
    yield ok(`${FOLDER} has ${files.join(", ")}.`);
  }
}
