// Reads the files of a commit, with no work tree.

import { posix } from "node:path";
import type { OpenFile } from "#base/documents/data-file.ts";
import type { Git, TreeEntry } from "./git.ts";

export type Tree = ReadonlyMap<string, TreeEntry>;

export interface GitFile {
  name: string;
  size: number;
  read: () => Promise<Uint8Array>;
}

export async function readBlob(git: Git, entry: TreeEntry): Promise<Buffer> {
  return (await git.read([entry])).get(entry.blob) ?? Buffer.alloc(0);
}

export function gitFile(git: Git, name: string, entry: TreeEntry): GitFile {
  return { name, size: entry.size, read: () => readBlob(git, entry) };
}

/** Returns undefined if the path is not in the commit, or points outside the repository. */
export async function openGitFile(
  git: Git,
  commit: string,
  given: string,
): ReturnType<OpenFile> {
  const entry = await entryAt(git, commit, given);
  return entry && gitFile(git, posix.normalize(given), entry);
}

/** The text of every file in the tree, by path. */
export async function readTexts(
  git: Git,
  tree: Tree,
): Promise<Map<string, string>> {
  const contents = await git.read([...tree.values()]);
  return new Map(
    [...tree].map(([path, { blob }]) => [
      path,
      contents.get(blob)?.toString() ?? "",
    ]),
  );
}

/** Caches each file's parsed value, so that reading a newer commit parses only the changed files. */
export class ParseCache<T> {
  #values = new Map<string, T>();

  /** `keyPrefix` identifies any other input of `parse`. A new prefix invalidates the cache. */
  async parseAll(
    git: Git,
    entries: readonly [string, TreeEntry][],
    parse: (path: string, bytes: Buffer) => T,
    keyPrefix = "",
  ): Promise<T[]> {
    const files = entries.map(([path, entry]) => ({
      ...entry,
      path,
      key: `${keyPrefix} ${entry.blob} ${path}`,
    }));
    const cached = this.#values;
    const contents = await git.read(
      files.filter(({ key }) => !cached.has(key)),
    );
    this.#values = new Map(
      files.map(({ key, path, blob }) => [
        key,
        cached.get(key) ?? parse(path, contents.get(blob) ?? Buffer.alloc(0)),
      ]),
    );
    return [...this.#values.values()];
  }
}

/** Undefined if the commit has no such file, or the path leaves the repository. */
export async function entryAt(
  git: Git,
  commit: string,
  given: string,
): Promise<TreeEntry | undefined> {
  const path = posix.normalize(given);
  const isInside = !/^(\/|\.\.(\/|$))/.test(path);
  return isInside ? (await git.tree(commit, [path])).get(path) : undefined;
}
