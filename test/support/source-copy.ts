import { execFileSync } from "node:child_process";
import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { runGit } from "./github/repository.ts";
import { scratchFolder } from "./paddock.ts";

/** A repository with one commit: this checkout's source as it stands, and nothing built. */
export function commitSource() {
  const folder = scratchFolder();
  const listing = execFileSync(
    "git",
    ["ls-files", "--cached", "--others", "--exclude-standard"],
    { encoding: "utf8" },
  );
  for (const path of listing.split("\n").filter((one) => existsSync(one))) {
    cpSync(path, join(folder, path));
  }
  runGit(folder, ["init"]);
  runGit(folder, ["config", "user.name", "Paddock"]);
  runGit(folder, ["config", "user.email", "paddock@example.com"]);
  runGit(folder, ["add", "--all"]);
  runGit(folder, ["commit", "--message", "The source"]);
  return folder;
}
