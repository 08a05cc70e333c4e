// Reads the files of a commit, with no work tree.

import { posix } from "node:path";
import type { OpenFile } from "#base/documents/json-lines.ts";
import type { Git, TreeEntry } from "./git.ts";

export type Tree = ReadonlyMap<string, TreeEntry>;

export interface GitFile {
  name: string;
  size: number;
  read: () => Promise<Uint8Array>;
}

export function gitFile(git: Git, name: string, entry: TreeEntry): GitFile {
  const read = async (): Promise<Uint8Array> =>
    (await git.read([entry])).get(entry.blob) ?? Buffer.alloc(0);
  return { name, size: entry.size, read };
}

/** Undefined for a path that the commit lacks, or that leads out of the repository. */
export async function openGitFile(
  git: Git,
  commit: string,
  given: string,
): ReturnType<OpenFile> {
  const path = posix.normalize(given);
  const isInside = !/^(\/|\.\.(\/|$))/.test(path);
  const entry = isInside
    ? (await git.tree(commit, [path])).get(path)
    : undefined;
  return entry && gitFile(git, path, entry);
}

/** Leaves out the paths that the tree lacks. */
export async function readTexts(
  git: Git,
  tree: Tree,
  paths: readonly string[],
): Promise<Map<string, string>> {
  const entries = paths.flatMap((path) => {
    const entry = tree.get(path);
    return entry ? [{ path, ...entry }] : [];
  });
  const contents = await git.read(entries);
  return new Map(
    entries.map(({ path, blob }) => [
      path,
      contents.get(blob)?.toString() ?? "",
    ]),
  );
}

/** Keeps what was made of each blob, so that a later tip costs only what has changed. */
export class Parsed<T> {
  #values = new Map<string, T>();

  async of(
    git: Git,
    entries: readonly [string, TreeEntry][],
    parse: (path: string, bytes: Buffer) => T,
    context = "",
  ): Promise<T[]> {
    const keyOf = ([path, { blob }]: [string, TreeEntry]): string =>
      `${context} ${blob} ${path}`;
    const known = this.#values;
    const contents = await git.read(
      entries
        .filter((entry) => !known.has(keyOf(entry)))
        .map(([, entry]) => entry),
    );
    const values = entries.map((entry) => {
      const [path, { blob }] = entry;
      return [
        keyOf(entry),
        known.get(keyOf(entry)) ??
          parse(path, contents.get(blob) ?? Buffer.alloc(0)),
      ] as const;
    });
    this.#values = new Map(values);
    return values.map(([, value]) => value);
  }
}
