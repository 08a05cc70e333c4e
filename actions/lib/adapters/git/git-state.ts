import { memoize, once, union } from "es-toolkit";
import { decode } from "#base/documents/decode.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import { valueOrThrow } from "#base/documents/read-document.ts";
import { MAX_FILE_BYTES, decodeText } from "#base/documents/read-text.ts";
import { PlatformError } from "#base/errors.ts";
import type { GcState } from "#pipeline/record/gc-state.ts";
import type { Records } from "#pipeline/record/ledger.ts";
import type { Proposal } from "#pipeline/stages/forecast.ts";
import {
  manifestPath,
  renderManifest,
  withReplicas,
} from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import {
  SETTINGS_FILES,
  type Setup,
  readSetup,
} from "#spec/settings/read-settings.ts";
import { isVersionId } from "#spec/submission/id.ts";
import {
  type ManagedFile,
  isManaged,
  readManagedFile,
} from "#spec/submission/managed-file.ts";
import {
  type GitFile,
  ParseCache,
  type Tree,
  entryAt,
  gitFile,
  openGitFile,
  readBlob,
  readTexts,
} from "./git-files.ts";
import type { Git, TreeEntry } from "./git.ts";
import { StateReader } from "./read-state.ts";
import { IDS_FILE, idsAt, idsText, parseIds } from "./given-ids.ts";
import { STATE_PATHS, type StoredState, changedFiles } from "./state-files.ts";

const SOURCE_PATHS = ["submissions", ...SETTINGS_FILES];

function isState(path: string): boolean {
  return STATE_PATHS.includes(path.split("/")[0] ?? "");
}

interface ProposedChange {
  /** The commit from which data files are read. */
  commit: string;
  /** Entries that replace the default branch's files. An undefined entry deletes its file. */
  overlay: ReadonlyMap<string, TreeEntry | undefined>;
}

/** A snapshot of the repository: the latest commits of the default branch and the state branch. */
export interface Tip extends StoredState, Setup {
  defaultBranch: string;
  /** The default branch's latest commit. */
  head: string;
  gc: GcState | undefined;
  /** Opens any file of the commit that holds the submissions. */
  openFile: OpenFile;
  folder(path: string): Promise<GitFile[]>;
  /** When a commit last changed one of these files. */
  changedMs(paths: readonly string[]): Promise<number>;
  /** The commit that last added, changed or removed a file. */
  lastChange(path: string): Promise<string>;
  /** Ids that were ever given, including the highest of each model. */
  idsInHistory: () => Promise<string[]>;
  /** A service's manifest: as it was committed, if it was, but for the replicas. */
  manifestOf: (service: Service) => Promise<string>;
  /** Commits the records and their manifests. Throws a TransientError if the branch has moved. */
  commit(
    records: Records,
    message: string,
    extraFiles?: ReadonlyMap<string, string | null>,
  ): Promise<void>;
}

/** Paddock's database: submissions and settings on the default branch, records on the state branch. */
export class GitState {
  readonly #git: Git;
  readonly #setups = new ParseCache<Setup>();
  readonly #files = new ParseCache<ManagedFile>();
  readonly #stateReader: StateReader;
  #stateRefs: string[] = [];
  #reading: Promise<unknown> = Promise.resolve();
  /** The branches' commits as they were last seen or pushed. */
  #tips: Awaited<ReturnType<Git["tips"]>> | undefined;
  #last: { key: string; tip: Tip } | undefined;

  constructor(git: Git) {
    this.#git = git;
    this.#stateReader = new StateReader(git);
  }

  get repository(): string {
    return this.#git.repository;
  }

  async #readSource(
    sourceTree: Tree,
  ): Promise<Setup & { files: ManagedFile[] }> {
    const settingsFile = [...sourceTree].find(([path]) =>
      SETTINGS_FILES.some((name) => name === path),
    );
    const [setup = valueOrThrow("", readSetup(""))] =
      await this.#setups.parseAll(
        this.#git,
        settingsFile ? [settingsFile] : [],
        (path, bytes) => valueOrThrow(path, readSetup(decodeText(bytes))),
      );
    const entries = [...sourceTree].filter(([path]) => isManaged(path));
    const parse = (path: string, bytes: Buffer): ManagedFile =>
      readManagedFile(
        path,
        decodeText(bytes.subarray(0, MAX_FILE_BYTES + 1)),
        setup.settings,
      );
    const blob = settingsFile?.[1].blob;
    const files = await this.#files.parseAll(this.#git, entries, parse, blob);
    return { ...setup, files };
  }

  /** The branches as they are now. */
  read(): Promise<Tip> {
    return this.#inTurn(true);
  }

  /** The branches as this job last saw or left them, which spares asking the remote. */
  known(): Promise<Tip> {
    return this.#inTurn(false);
  }

  /** Reads run one at a time, so that a step and its watcher never fetch concurrently. */
  #inTurn(asks: boolean): Promise<Tip> {
    const tip = this.#reading.then(() => this.#read(asks));
    this.#reading = tip.catch(() => undefined);
    return tip;
  }

  async #read(asks: boolean, proposed?: ProposedChange): Promise<Tip> {
    const git = this.#git;
    const tips = (!asks && this.#tips) || (await git.tips(this.#stateRefs));
    this.#tips = tips;
    const { head: defaultBranch, commits } = tips;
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
    const headTree = await git.tree(head, [...SOURCE_PATHS, ...STATE_PATHS]);
    const sourceTree = new Map(
      [...headTree].filter(([path]) => !isState(path)),
    );
    for (const [path, entry] of proposed?.overlay ?? []) {
      // Move changed files to the end, so that the changed file is the one refused as a duplicate.
      sourceTree.delete(path);
      if (entry) {
        sourceTree.set(path, entry);
      }
    }
    const source = await this.#readSource(sourceTree);
    const branch = source.settings.pipeline.state_branch ?? defaultBranch;
    const ref = branch === defaultBranch ? "HEAD" : `refs/heads/${branch}`;
    if (ref !== "HEAD" && !this.#stateRefs.includes(ref)) {
      // Start again, so that one ls-remote gives a consistent view of both branches.
      this.#stateRefs = [ref];
      return this.#read(true, proposed);
    }
    const parent = commits.get(ref);
    await git.fetch(parent ?? head);
    // A new state branch starts with the default branch's records and manifests.
    const stateTree =
      parent && parent !== head
        ? await git.tree(parent, STATE_PATHS)
        : new Map([...headTree].filter(([path]) => isState(path)));
    const state = await this.#stateReader.read(parent ?? head, stateTree);

    const stateText = async (path: string): Promise<string | undefined> => {
      const entry = stateTree.get(path);
      return entry && decode(await readBlob(git, entry));
    };
    // A job that repairs needs them all, and each read starts a process.
    const manifests = once(() =>
      readTexts(
        git,
        new Map(
          [...stateTree].filter(([path]) => path.startsWith("manifests/")),
        ),
      ),
    );
    const tip: Tip = {
      ...source,
      ...state,
      hasFile: (path) => stateTree.has(path),
      defaultBranch,
      head,
      openFile: (path) => openGitFile(git, proposed?.commit ?? head, path),
      folder: async (path) =>
        [...(await git.tree(head, [`${path}/`]))].map(([name, entry]) =>
          gitFile(git, name, entry),
        ),
      changedMs: async (paths) =>
        git.commitTimeMs(await git.lastChange(head, ...paths)),
      stateText,
      lastChange: memoize((path: string) => git.lastChange(head, path)),
      idsInHistory: once(async () => [
        ...idsAt(stateTree.keys()),
        ...(parseIds(await stateText(IDS_FILE)) ??
          idsAt(await git.pathsEverIn("records", [parent ?? head, head]))),
      ]),
      manifestOf: async (service) =>
        withReplicas(
          (await manifests()).get(manifestPath(service)) ??
            renderManifest(service),
          service,
        ),
      commit: async (next, message, extraFiles = new Map()) => {
        const files = new Map([
          ...(await changedFiles(tip, stateTree.keys(), next)),
          ...extraFiles,
        ]);
        const added = idsAt(
          [...files.keys()].filter((path) => !stateTree.has(path)),
        ).filter(isVersionId);
        if (added.length > 0) {
          files.set(
            IDS_FILE,
            idsText([...(await tip.idsInHistory()), ...added]),
          );
        }
        if (files.size > 0) {
          const inherited =
            parent === undefined ? await readTexts(git, stateTree) : [];
          const pushed = await git.push(branch, {
            parent,
            message,
            files: new Map([...inherited, ...files]),
          });
          this.#tips = { ...tips, commits: new Map(commits).set(ref, pushed) };
        }
      },
    };
    this.#last = { key, tip };
    return tip;
  }

  /** Opens files of a pull request's commit. Nothing is checked out or run. */
  filesAt(commit: string): OpenFile {
    return async (path) => {
      await this.#git.fetch(commit);
      return openGitFile(this.#git, commit, path);
    };
  }

  /** The repository as it would be after GitHub's test merge commit, or after a merge group and those ahead of it. */
  async propose(merge: string, isGroup = false): Promise<Tip & Proposal> {
    const git = this.#git;
    await git.fetch(merge);
    const tip = isGroup && (await git.tips([])).commits.get("HEAD");
    if (tip) {
      await git.fetch(tip);
    }
    const base = tip ? await git.mergeBase(tip, merge) : `${merge}^1`;
    const proposal = await this.#proposal(base, merge, SOURCE_PATHS);
    // A submission is also checked if its cases have changed.
    const hasChanged = memoize(async (path: string) => {
      const [before, after] = await Promise.all(
        [base, merge].map((commit) => entryAt(git, commit, path)),
      );
      return before?.blob !== after?.blob;
    });
    const changedPaths = new Set(proposal.changedPaths);
    for (const { path, value } of proposal.files) {
      const cases = value?.submission.evaluation?.cases;
      if (cases !== undefined && (await hasChanged(cases))) {
        changedPaths.add(path);
      }
    }
    return { ...proposal, changedPaths: [...changedPaths] };
  }

  /** The submissions that a pull request's branch has changed, under the default branch's settings. */
  async proposeHead(head: string): Promise<Tip & Proposal> {
    const { head: tip } = await this.read();
    await this.#git.fetch(head);
    const base = await this.#git.mergeBase(tip, head);
    return this.#proposal(base, head, ["submissions"]);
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
    const changedPaths = union([...before.keys()], [...after.keys()]).filter(
      (path) => before.get(path)?.blob !== after.get(path)?.blob,
    );
    const overlay = new Map(
      changedPaths.map((path) => [path, after.get(path)]),
    );
    return { ...(await this.#read(true, { commit, overlay })), changedPaths };
  }
}
