import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

/** A cluster's DNS, for the processes that are started with `env`. */
export function podNames(folder: string): {
  set: (names: Record<string, string[]>) => void;
  env: Record<string, string>;
} {
  const file = join(folder, "names.json");
  const set = (names: Record<string, string[]>): void => {
    writeFileSync(`${file}.next`, JSON.stringify(names));
    renameSync(`${file}.next`, file);
  };
  set({});
  const hook = pathToFileURL("test/support/pod-names.mjs").href;
  return { set, env: { NODE_OPTIONS: `--import=${hook}`, POD_NAMES: file } };
}
