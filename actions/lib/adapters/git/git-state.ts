import type { OpenFile } from "#base/documents/json-lines.ts";
import { valueOf } from "#base/documents/read-document.ts";
import { LARGEST_BYTES, decodeText } from "#base/documents/read-text.ts";
import { PlatformError } from "#base/errors.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import {
  GC_FILE,
  type GcState,
  parseGcState,
} from "#pipeline/record/gc-state.ts";
import { parseRecord } from "#pipeline/record/record-file.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import type { Proposal } from "#pipeline/stages/forecast.ts";
import { manifestPath, renderManifest } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import {
  SETTINGS_FILES,
  type Setup,
  readSetup,
} from "#spec/settings/read-settings.ts";
import {
  type ManagedFile,
  isManaged,
  readManagedFile,
} from "#spec/submission/managed-file.ts";
import {
  type GitFile,
  Parsed,
  type Tree,
  gitFile,
  openGitFile,
  readTexts,
} from "./git-files.ts";
import type { Git, TreeEntry } from "./git.ts";
import { KEPT, OWN_RECORD, changedFiles } from "./state-files.ts";

const WISHED = ["submissions", ...SETTINGS_FILES];

interface Proposed {
  /** Holds the data files. */
  commit: string;
  /** Replaces files of the default branch, and undefined removes one. */
  overlay: ReadonlyMap<string, TreeEntry | undefined>;
}

/** The repository at one moment. */
export interface Tip extends RepoState, Setup {
  defaultBranch: string;
  /** The commit of that branch. */
  head: string;
  gc: GcState | undefined;
  /** Any file beside the submissions. */
  openFile: OpenFile;
  folder(path: string): Promise<GitFile[]>;
  /** When a commit last changed one of these files. */
  changedMs(paths: readonly string[]): Promise<number>;
  /** A file that the pipeline has committed. */
  stateText(path: string): Promise<string | undefined>;
  /** The commit that last added, changed or removed a file. */
  lastChange(path: string): Promise<string>;
  /** A live service's manifest, as it was committed. */
  manifestOf: (service: Service) => Promise<string>;
  /** Commits the records and the manifests that follow from them, unless the branch has moved. */
  commit(
    records: readonly SubmissionRecord[],
    message: string,
    others?: ReadonlyMap<string, string>,
  ): Promise<void>;
}

/** Git as the only database: the files on the default branch, and the records on the state branch. */
export class GitState {
  readonly #git: Git;
  readonly #setups = new Parsed<Setup>();
  readonly #files = new Parsed<ManagedFile>();
  readonly #records = new Parsed<SubmissionRecord>();
  #stateRefs: string[] = [];
  #reading: Promise<unknown> = Promise.resolve();
  #last: { key: string; tip: Tip } | undefined;

  constructor(git: Git) {
    this.#git = git;
  }

  get repository(): string {
    return this.#git.repository;
  }

  async #setupOf(wished: Tree): Promise<Setup & { blob: string }> {
    const entries = [...wished]
      .filter(([path]) => SETTINGS_FILES.some((name) => name === path))
      .slice(0, 1);
    const [setup = valueOf("", readSetup(""))] = await this.#setups.of(
      this.#git,
      entries,
      (path, bytes) => valueOf(path, readSetup(decodeText(bytes))),
    );
    return { ...setup, blob: entries[0]?.[1].blob ?? "" };
  }

  async #filesOf(wished: Tree): Promise<Setup & { files: ManagedFile[] }> {
    const { blob, ...setup } = await this.#setupOf(wished);
    const entries = [...wished].filter(([path]) => isManaged(path));
    const parse = (path: string, bytes: Buffer): ManagedFile =>
      readManagedFile(
        path,
        decodeText(bytes.subarray(0, LARGEST_BYTES + 1)),
        setup.settings,
      );
    return {
      ...setup,
      files: await this.#files.of(this.#git, entries, parse, blob),
    };
  }

  /** Reads take turns, so that a step and its watcher never fetch at once. */
  read(): Promise<Tip> {
    const tip = this.#reading.then(() => this.#read());
    this.#reading = tip.catch(() => undefined);
    return tip;
  }

  async #read(proposed?: Proposed): Promise<Tip> {
    const git = this.#git;
    const { head: defaultBranch, commits } = await git.tips(this.#stateRefs);
    const head = commits.get("HEAD");
    if (defaultBranch === undefined || head === undefined) {
      throw new PlatformError("The repository has no default branch.", {
        fix: "Push a first commit.",
      });
    }
    const key = JSON.stringify([...commits, this.#stateRefs, proposed?.commit]);
    if (this.#last?.key === key) {
      return this.#last.tip;
    }
    await git.fetch(head);
    const wished = await git.tree(head, WISHED);
    for (const [path, entry] of proposed?.overlay ?? []) {
      // Changed files come last, so that of two equal ones the changed one is refused.
      wished.delete(path);
      if (entry) {
        wished.set(path, entry);
      }
    }
    const wishes = await this.#filesOf(wished);
    const branch = wishes.settings.pipeline.state_branch ?? defaultBranch;
    const ref = branch === defaultBranch ? "HEAD" : `refs/heads/${branch}`;
    if (ref !== "HEAD" && !this.#stateRefs.includes(ref)) {
      // Both tips must be of one moment.
      this.#stateRefs = [ref];
      return this.#read(proposed);
    }
    const parent = commits.get(ref);
    await git.fetch(parent ?? head);
    // A new state branch starts from what the default branch has.
    const kept = await git.tree(parent ?? head, KEPT);
    const recordEntries = [...kept].filter(([path]) => OWN_RECORD.test(path));
    const records = await this.#records.of(git, recordEntries, (path, bytes) =>
      parseRecord(path, bytes.toString()),
    );

    const stateText = async (path: string): Promise<string | undefined> =>
      (await readTexts(git, kept, [path])).get(path);
    const changes = new Map<string, Promise<string>>();
    const tip: Tip = {
      ...wishes,
      records,
      defaultBranch,
      head,
      gc: parseGcState(await stateText(GC_FILE)),
      openFile: (path) =>
        openGitFile(this.#git, proposed?.commit ?? head, path),
      folder: async (path) =>
        [...(await git.tree(head, [`${path}/`]))].map(([name, entry]) =>
          gitFile(git, name, entry),
        ),
      changedMs: async (paths) =>
        git.commitTimeMs(await git.lastChange(head, ...paths)),
      stateText,
      lastChange: (path) => {
        const commit = changes.get(path) ?? git.lastChange(head, path);
        changes.set(path, commit);
        return commit;
      },
      manifestOf: async (service) =>
        (await stateText(manifestPath(service))) ?? renderManifest(service),
      commit: async (next, message, others = new Map()) => {
        const files = new Map([...changedFiles(tip, kept, next), ...others]);
        if (files.size > 0) {
          const inherited =
            parent === undefined
              ? await readTexts(git, kept, [...kept.keys()])
              : [];
          await git.push(branch, {
            parent,
            message,
            files: new Map([...inherited, ...files]),
          });
        }
      },
    };
    this.#last = { key, tip };
    return tip;
  }

  /** The files of a pull request's commit, as data. */
  filesAt(commit: string): OpenFile {
    return async (path) => {
      await this.#git.fetch(commit);
      return openGitFile(this.#git, commit, path);
    };
  }

  /** `merge` is the commit that GitHub prepares for a pull request. Its files are read as data. */
  async propose(merge: string): Promise<Tip & Proposal> {
    await this.#git.fetch(merge);
    return this.#proposal(`${merge}^1`, merge, WISHED);
  }

  /** The submissions that a pull request's branch has changed, under the default branch's settings. */
  async proposeHead(head: string): Promise<Tip & Proposal> {
    const { head: tip } = await this.read();
    await this.#git.fetch(head);
    return this.#proposal(await this.#git.mergeBase(tip, head), head, [
      "submissions",
    ]);
  }

  async #proposal(
    base: string,
    commit: string,
    paths: readonly string[],
  ): Promise<Tip & Proposal> {
    const [before, after] = await Promise.all([
      this.#git.tree(base, paths),
      this.#git.tree(commit, paths),
    ]);
    const changedPaths = [
      ...new Set([...before.keys(), ...after.keys()]),
    ].filter((path) => before.get(path)?.blob !== after.get(path)?.blob);
    return {
      ...(await this.#read({
        commit,
        overlay: new Map(changedPaths.map((path) => [path, after.get(path)])),
      })),
      changedPaths,
    };
  }
}
