import { rmSync } from "node:fs";
import { join } from "node:path";
import { scratchFolder, writeFile } from "../paddock.ts";
import { runGit, type Repository } from "./repository.ts";
import {
  describePull,
  REPOSITORY,
  timestamp,
  type Pull,
  type State,
} from "./state.ts";

const MAX_ATTEMPTS = 20;

/** A file's new content, or null to delete it. */
export type Changes = Record<string, string | Uint8Array | null>;
type Method = "merge" | "squash" | "rebase";

/** Commits the first files to main, and returns the operations that a user can do on the repository. */
export function createPeople(
  state: State,
  repository: Repository,
  files: Changes,
) {
  const folder = scratchFolder();
  runGit(folder, ["init", "--template="]);
  // Sharing the bare repository's objects makes a push a mere change of ref, which no hook sees.
  const gitAs = (author: string, committer: string, args: string[]) =>
    runGit(folder, args, {
      GIT_OBJECT_DIRECTORY: join(repository.bare, "objects"),
      GIT_AUTHOR_NAME: author,
      GIT_AUTHOR_EMAIL: `${author}@example.com`,
      GIT_COMMITTER_NAME: committer,
      GIT_COMMITTER_EMAIL: `${committer}@example.com`,
    }).trim();
  const git = (...args: string[]) => gitAs("github", "github", args);
  const checkOut = (sha: string) => git("reset", "--hard", sha);

  const commit = (changes: Changes, login: string, message: string) => {
    for (const [path, content] of Object.entries(changes)) {
      if (content === null) {
        rmSync(join(folder, path), { recursive: true });
      } else {
        writeFile(folder, path, content);
      }
    }
    git("add", "--all", "--force");
    gitAs(login, login, ["commit", "--allow-empty", "--message", message]);
    return git("rev-parse", "HEAD");
  };

  /** Builds on main's tip, and starts again if a push over HTTP got there first. */
  const advanceMain = (build: () => unknown) => {
    for (let attempt = 1; ; attempt++) {
      const before = repository.tip();
      checkOut(before);
      build();
      const after = git("rev-parse", "HEAD");
      try {
        repository.git("update-ref", "refs/heads/main", after, before);
        return { before, after };
      } catch (error) {
        if (attempt === MAX_ATTEMPTS) {
          throw error;
        }
      }
    }
  };

  const findOpenPull = (number: number) => {
    const pull = state.findPull(number);
    if (pull === undefined || pull.merged) {
      throw new Error(`There is no open pull request ${number}`);
    }
    return pull;
  };

  const addCommit = (pull: Pull, changes: Changes, message: string) => {
    const head = commit(changes, pull.login, message);
    const base = repository.tip();
    checkOut(base);
    git("merge", "--no-ff", "--message", `Merge ${head} into ${base}`, head);
    const mergeCommit = git("rev-parse", "HEAD");
    const { number } = pull;
    repository.git("update-ref", `refs/pull/${number}/head`, head);
    repository.git("update-ref", `refs/pull/${number}/merge`, mergeCommit);
    Object.assign(pull, { head, base, commits: [...pull.commits, head] });
    const event = {
      number,
      pull_request: describePull(pull),
      repository: { full_name: REPOSITORY, default_branch: "main" },
    };
    return { number, head, mergeCommit, event };
  };

  const open = (
    changes: Changes,
    about: Pick<Pull, "title" | "login" | "fork">,
  ) => {
    const number = state.nextNumber();
    const pull = {
      ...about,
      number,
      base: "",
      head: "",
      commits: [],
      labels: [],
    };
    // The number gives different commits to two pull requests that make the same change in the same second.
    const opened = addCommit(pull, changes, `${about.title}\n\nFor #${number}`);
    state.pulls.push(pull);
    return opened;
  };

  const land = (pull: Pull, method: Method) => {
    if (method === "merge") {
      const message = `Merge pull request #${pull.number}`;
      git("merge", "--no-ff", "--message", message, pull.head);
    } else if (method === "squash") {
      git("merge", "--squash", pull.head);
      commit({}, pull.login, `${pull.title} (#${pull.number})`);
    } else {
      git("cherry-pick", "--keep-redundant-commits", ...pull.commits);
    }
  };

  const first = commit(files, "engineer", "Start the repository");
  repository.git("update-ref", "refs/heads/main", first);

  return {
    push: (changes: Changes) =>
      advanceMain(() => commit(changes, "engineer", describe(changes))).after,

    openPull: (
      changes: Changes,
      { author = "engineer", fork = false } = {},
    ) => {
      checkOut(repository.tip());
      return open(changes, { title: describe(changes), login: author, fork });
    },

    updatePull: (number: number, changes: Changes) => {
      const pull = findOpenPull(number);
      checkOut(pull.head);
      return addCommit(pull, changes, describe(changes));
    },

    merge: (number: number, method: Method = "merge") => {
      const pull = findOpenPull(number);
      const { before, after } = advanceMain(() => land(pull, method));
      const commits = repository.between(before, after);
      pull.merged = { at: timestamp(), before, after, commits };
      repository.git("update-ref", "-d", `refs/pull/${number}/merge`);
      return after;
    },

    revert: (number: number) => {
      const pull = state.findPull(number);
      if (pull?.merged === undefined) {
        throw new Error(`There is no merged pull request ${number}`);
      }
      const { before, after } = pull.merged;
      const commits = repository.between(before, after, "--first-parent");
      checkOut(repository.tip());
      git("revert", "--no-commit", "--mainline=1", ...commits);
      const title = `Revert "${pull.title}"`;
      return open({}, { title, login: "engineer", fork: false });
    },

    /** Applies an action to a pull request, and returns the event. For a push, call `updatePull` first. */
    touchPull: (
      number: number,
      action: "labeled" | "unlabeled" | "synchronize" | "closed",
      { login = "maintainer", name = "paddock:preview" } = {},
    ) => {
      const pull = findOpenPull(number);
      const isLabel = action.endsWith("labeled");
      if (isLabel) {
        pull.labels = [
          ...pull.labels.filter((one) => one !== name),
          ...(action === "labeled" ? [name] : []),
        ];
      }
      pull.isClosed ||= action === "closed";
      return {
        action,
        label: isLabel ? { name } : undefined,
        sender: { login },
        pull_request: describePull(pull),
        repository: { full_name: REPOSITORY, default_branch: "main" },
      };
    },
    labels: (number: number) => state.findPull(number)?.labels,

    comment: (number: number, login: string, body: string) =>
      state.addComment(number, login, body).id,
  };
}

function describe(changes: Changes) {
  const [first = "nothing", ...others] = Object.keys(changes);
  return `Change ${first}${others.length > 0 ? ` and ${others.length} more` : ""}`;
}
