import { existsSync } from "node:fs";
import { readFile, readdir } from "node:fs/promises";
import { join } from "node:path";
import { notConfigured, ok, warning, type Finding } from "./finding.ts";

const FOLDER = ".github/workflows";
const PLACEHOLDER = "OWNER/paddock";
const USES_PLACEHOLDER = new RegExp(`^[^#\n]*${PLACEHOLDER}`, "m");

export async function* checkWorkflows(): AsyncGenerator<Finding> {
  const files = (existsSync(FOLDER) ? await readdir(FOLDER) : [])
    .filter((name) => /\.ya?ml$/.test(name))
    .toSorted();
  const unfinished: string[] = [];
  for (const name of files) {
    if (USES_PLACEHOLDER.test(await readFile(join(FOLDER, name), "utf8"))) {
      unfinished.push(name);
    }
  }
  if (files.length === 0) {
    yield notConfigured(`There are none in ${FOLDER}.`, "Run paddock init.");
  } else if (unfinished.length > 0) {
    yield warning(
      `The placeholder ${PLACEHOLDER} is still in ${unfinished.join(", ")}.`,
      "Replace it with the repository that has Paddock's released actions.",
    );
  } else {
    yield ok(`None uses the placeholder ${PLACEHOLDER}.`);
  }
}
