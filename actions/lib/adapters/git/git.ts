import { hash } from "node:crypto";
import { rmSync } from "node:fs";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { compact } from "es-toolkit";
import { PlatformError } from "#base/errors.ts";
import {
  type Remote,
  credentialsOf,
  gitError,
  runGit,
} from "#base/io/git-process.ts";
import type { ProgramResult } from "#base/io/run-program.ts";
import { retry } from "#base/retry.ts";

/** Usually deep enough to find a file's last change. Older history is fetched on demand. */
const FIRST_DEPTH = 50;
const COMMITTER =
  "Paddock <41898282+github-actions[bot]@users.noreply.github.com>";
/** Unlike one made with a job's token, a push made with a deploy key would start workflows. */
const SKIP_WORKFLOWS = "[skip ci]";

const scratchFolders: string[] = [];
process.once("exit", () => {
  for (const folder of scratchFolders) {
    rmSync(folder, { recursive: true, force: true });
  }
});

export interface TreeEntry {
  blob: string;
  size: number;
}

export interface NewCommit {
  parent: string | undefined;
  message: string;
  /** Contents by path. Null deletes the file. */
  files: ReadonlyMap<string, string | null>;
}

/** A temporary bare clone of a remote repository, so that the user's checkout is never touched. */
export class Git {
  readonly #folder: string;
  readonly #remote: Remote;
  readonly #signal: AbortSignal;
  readonly #fetched = new Set<string>();
  /** The blobs of the last push, which the next read asks for. */
  #pushed = new Map<string, Buffer>();

  private constructor(folder: string, remote: Remote, signal: AbortSignal) {
    this.#folder = folder;
    this.#remote = remote;
    this.#signal = signal;
  }

  static async open(remote: Remote, signal: AbortSignal): Promise<Git> {
    const folder = await mkdtemp(join(tmpdir(), "paddock-git-"));
    scratchFolders.push(folder);
    const git = new Git(folder, remote, signal);
    await git.#runLocal(["init", "--bare", "--quiet", "--template="]);
    return git;
  }

  /** The repository as lower-case owner/name, for any form of remote URL. */
  get repository(): string {
    const path = this.#remote.url.toLowerCase().replace(/(\.git)?\/*$/, "");
    return path.split(/[/:]/).slice(-2).join("/");
  }

  #run(args: readonly string[], input?: string): Promise<ProgramResult> {
    const globalArgs = [
      "--git-dir",
      this.#folder,
      "--literal-pathspecs",
      "-c",
      "gc.auto=0",
      "-c",
      "maintenance.auto=false",
      "-c",
      "core.fsync=none",
    ];
    return runGit([...globalArgs, ...args], {
      input,
      env: credentialsOf(this.#remote),
      signal: this.#signal,
    });
  }

  async #runLocal(args: readonly string[], input?: string): Promise<Buffer> {
    const { ok, stdout, stderr } = await this.#run(args, input);
    if (!ok) {
      throw new PlatformError(`git ${args[0]} failed.`, {
        fix: "Check the runner's git installation and free disk space.",
        log: stderr,
      });
    }
    return stdout;
  }

  #runRemote(args: readonly string[]): Promise<string> {
    return retry(async () => {
      const { ok, stdout, stderr } = await this.#run(args);
      if (!ok) {
        throw gitError(`read ${this.#remote.url}`, stderr);
      }
      return stdout.toString();
    }, this.#signal);
  }

  /** The remote's current commit for HEAD and each of `refs`. `head` is its default branch. */
  async tips(
    refs: readonly string[],
  ): Promise<{ head: string | undefined; commits: Map<string, string> }> {
    const listing = await this.#runRemote([
      "ls-remote",
      "--symref",
      "--",
      this.#remote.url,
      "HEAD",
      ...refs,
    ]);
    const pairs = [...listing.matchAll(/^([0-9a-f]+)\t(.+)$/gm)].map(
      ([, commit = "", ref = ""]) => [ref, commit] as const,
    );
    return {
      head: /^ref: refs\/heads\/(.+)\tHEAD$/m.exec(listing)?.[1],
      commits: new Map(pairs),
    };
  }

  async #fetchRef(refspec: string, options: readonly string[]): Promise<void> {
    const command = ["fetch", "--quiet", "--no-tags", ...options];
    await this.#runRemote([...command, "--", this.#remote.url, refspec]);
  }

  async fetch(commit: string): Promise<void> {
    if (!this.#fetched.has(commit)) {
      const depth = this.#fetched.size === 0 ? [`--depth=${FIRST_DEPTH}`] : [];
      // Keeping a ref lets later fetches skip the objects that this one downloads.
      await this.#fetchRef(`${commit}:refs/seen/${commit}`, depth);
      this.#fetched.add(commit);
    }
  }

  async tree(
    commit: string,
    paths: readonly string[],
  ): Promise<Map<string, TreeEntry>> {
    const listing = await this.#runLocal([
      "ls-tree",
      "-r",
      "-l",
      "-z",
      commit,
      "--",
      ...paths,
    ]);
    const entries = listing
      .toString()
      .split("\0")
      .flatMap((line) => {
        const [, blob, size, path] =
          /^\d+ blob (\w+) +(\d+)\t(.+)$/s.exec(line) ?? [];
        return blob && path
          ? [[path, { blob, size: Number(size) }] as const]
          : [];
      });
    return new Map(entries);
  }

  /** The contents of these entries, by blob. */
  async read(entries: readonly TreeEntry[]): Promise<Map<string, Buffer>> {
    const contents = new Map(this.#pushed);
    const missing = entries.filter(({ blob }) => !contents.has(blob));
    if (missing.length === 0) {
      return contents;
    }
    const output = await this.#runLocal(
      ["cat-file", "--batch"],
      missing.map(({ blob }) => `${blob}\n`).join(""),
    );
    let position = 0;
    for (const { blob, size } of missing) {
      const start = output.indexOf("\n", position) + 1;
      contents.set(blob, output.subarray(start, start + size));
      position = start + size + 1;
    }
    return contents;
  }

  /** Formats the newest commit that `args` select. */
  async #logOne(format: string, args: readonly string[]): Promise<string> {
    const command = ["log", "-1", `--format=${format}`, "--no-show-signature"];
    return (await this.#runLocal([...command, ...args])).toString().trim();
  }

  /** The newest first-parent commit that added, changed or removed one of these files. */
  async lastChange(tip: string, ...paths: string[]): Promise<string> {
    const args = ["--first-parent", tip, "--", ...paths];
    const [commit, parent] = (await this.#logOne("%H %P", args)).split(" ");
    if (commit && parent) {
      return commit;
    }
    // A shallow clone's oldest commit has no parent, and seems to add every file.
    await this.#fetchHistory(tip);
    return (await this.#logOne("%H", args)) || tip;
  }

  /** The first parent, or an empty string for a root commit. */
  async parentOf(commit: string): Promise<string> {
    const [parent = ""] = (await this.#logOne("%P", [commit])).split(" ");
    return parent;
  }

  /** Every file that `folder` has held in the history of these commits. Fetches all of that history. */
  async pathsEverIn(
    folder: string,
    tips: readonly [string, ...string[]],
  ): Promise<string[]> {
    await this.#fetchHistory(tips[0]);
    const listing = await this.#runLocal([
      "log",
      "-z",
      "--format=",
      "--name-only",
      "--root",
      "--full-history",
      "--no-renames",
      "--no-show-signature",
      "--diff-filter=AD",
      ...tips,
      "--",
      `${folder}/`,
    ]);
    return listing.toString().split("\0").filter(Boolean);
  }

  async commitTimeMs(commit: string): Promise<number> {
    return 1000 * Number(await this.#logOne("%ct", [commit]));
  }

  async mergeBase(tip: string, branch: string): Promise<string> {
    const args = ["merge-base", tip, branch];
    if (!(await this.#run(args)).ok) {
      await this.#fetchHistory(tip);
    }
    return (await this.#runLocal(args)).toString().trim();
  }

  async #fetchHistory(tip: string): Promise<void> {
    const isShallow = await this.#runLocal([
      "rev-parse",
      "--is-shallow-repository",
    ]);
    if (isShallow.includes("true")) {
      await this.#fetchRef(tip, ["--unshallow"]);
    }
  }

  /** Returns the new commit. Never force-pushes, and throws a TransientError if the branch has moved past `parent`. */
  async push(
    branch: string,
    { parent, message, files }: NewCommit,
  ): Promise<string> {
    const data = (content: string): string =>
      `data ${Buffer.byteLength(content)}\n${content}\n`;
    const text = `${message.trimEnd()}\n\n${SKIP_WORKFLOWS}\n`;
    const stream = [
      `commit refs/draft\nmark :1\ncommitter ${COMMITTER} now\n${data(text)}`,
      parent === undefined ? "" : `from ${parent}\n`,
      ...[...files].map(([path, content]) =>
        content === null
          ? `D ${path}\n`
          : `M 100644 inline ${path}\n${data(content)}`,
      ),
      "get-mark :1\n",
    ];
    const commit = await this.#runLocal(
      ["fast-import", "--quiet", "--force", "--date-format=now"],
      stream.join(""),
    );
    const { ok, stdout, stderr } = await this.#run([
      "push",
      "--porcelain",
      "--no-verify",
      "--",
      this.#remote.url,
      `refs/draft:refs/heads/${branch}`,
    ]);
    if (!ok) {
      throw gitError(`push to ${branch}`, `${stdout.toString()}${stderr}`);
    }
    // The next read usually finds this commit at the tip, and need not fetch it.
    const id = commit.toString().trim();
    this.#fetched.add(id);
    this.#pushed = new Map(
      compact([...files.values()]).map((content) => [
        hash("sha1", `blob ${Buffer.byteLength(content)}\0${content}`),
        Buffer.from(content),
      ]),
    );
    return id;
  }
}
