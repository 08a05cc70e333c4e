import { execFileSync } from "node:child_process";
import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { memoize } from "es-toolkit";
import { scratchFolder } from "../paddock.ts";
import { REPOSITORY } from "./state.ts";

/** Keeps the developer's own git settings, such as hooks and signing, out of the tests. */
export const GIT_ENV = {
  PATH: process.env["PATH"],
  GIT_CONFIG_GLOBAL: "/dev/null",
  GIT_CONFIG_NOSYSTEM: "1",
  GIT_CONFIG_COUNT: "2",
  GIT_CONFIG_KEY_0: "gc.auto",
  GIT_CONFIG_VALUE_0: "0",
  GIT_CONFIG_KEY_1: "maintenance.auto",
  GIT_CONFIG_VALUE_1: "false",
};

export function runGit(
  cwd: string,
  args: string[],
  env: Record<string, string> = {},
) {
  return execFileSync("git", args, {
    cwd,
    env: { ...GIT_ENV, ...env },
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: Infinity,
  });
}

/** The bare repository behind the fake. */
export class Repository {
  readonly root = scratchFolder();
  readonly bare = join(this.root, `${REPOSITORY}.git`);
  readonly #listing = memoize((commit: string) =>
    this.git("ls-tree", "-rz", commit),
  );
  readonly #text = memoize((blob: string) =>
    this.git("cat-file", "blob", blob),
  );

  constructor() {
    runGit(this.root, [
      "init",
      "--bare",
      "--template=",
      "--initial-branch=main",
      this.bare,
    ]);
  }

  git(...args: string[]) {
    return runGit(this.bare, args);
  }

  /** HEAD and every ref, with its value. Nothing packs the refs, so they are read without git. */
  refs() {
    const paths = readdirSync(join(this.bare, "refs"), {
      recursive: true,
      withFileTypes: true,
    })
      .filter((entry) => entry.isFile() && !entry.name.endsWith(".lock"))
      .map(({ parentPath, name }) => join(parentPath, name));
    return [join(this.bare, "HEAD"), ...paths].map((path) => [
      path,
      readFileSync(path, "utf8"),
    ]);
  }

  #find(name: string) {
    try {
      return this.git("rev-parse", "--verify", "--end-of-options", name).trim();
    } catch {
      return undefined;
    }
  }

  findCommit(ref: string) {
    return this.#find(`${ref}^{commit}`);
  }

  tip(branch = "main") {
    return this.git("rev-parse", "--verify", `${branch}^{commit}`).trim();
  }

  /** The commits that `to` has and `from` lacks, newest first. */
  between(from: string, to: string, ...options: string[]) {
    return this.git("rev-list", ...options, `${from}..${to}`)
      .split("\n")
      .filter(Boolean);
  }

  read(path: string, branch = "main") {
    const blob = this.#find(`${branch}:${path}`);
    return blob && this.#text(blob);
  }

  /** The blobs under a folder, by path. Tests read the same commit over and over. */
  #blobs(folder: string, branch: string) {
    const commit = this.refs().find(([path]) =>
      path?.endsWith(`/refs/heads/${branch}`),
    )?.[1];
    const listing = commit ? this.#listing(commit.trim()) : "";
    return [...listing.matchAll(/ (\w+)\t([^\0]+)\0/g)]
      .map(([, blob = "", path = ""]) => ({ path, blob }))
      .filter(({ path }) => folder === "" || path.startsWith(`${folder}/`));
  }

  list(folder: string, branch = "main") {
    return this.#blobs(folder, branch).map(({ path }) => path);
  }

  readAll(folder: string, branch = "main") {
    return new Map(
      this.#blobs(folder, branch).map(({ path, blob }) => [
        path,
        this.#text(blob),
      ]),
    );
  }

  /** Follows first parents, so a merged pull request is one entry with all its files. */
  log(branch = "main") {
    const commit = this.findCommit(branch);
    if (commit === undefined) {
      return [];
    }
    const entries = this.git(
      "log",
      "-z",
      "--first-parent",
      "--no-renames",
      "--name-only",
      "--format=%x01%H%x00%s",
      commit,
    ).split("\u0001");
    return entries.slice(1).map((entry) => {
      const [sha = "", subject = "", ...files] = entry.split(/\0\n?/);
      return { sha, subject, files: files.filter(Boolean) };
    });
  }
}
