import { posix } from "node:path";
import picomatch from "picomatch";
import { InputError } from "#base/errors.ts";
import { nameOf } from "#spec/submission/managed-file.ts";

export const REQUESTS = [
  "retry",
  "redeploy",
  "resubmit",
  "evaluate",
  "wake",
] as const;

/** A manual request, made by dispatching a run instead of editing a file. */
export interface Request {
  type: (typeof REQUESTS)[number];
  /** Ids, names or paths of submission files. A redeploy also takes `all`, folders and globs. */
  targets: readonly string[];
}

/** `upgrade` is a redeploy by `all`, a folder or a glob. It waits its turn, and moves only an outdated service. */
export type FileRequest = Request["type"] | "upgrade";

export function targetsOf(
  request: Request | undefined,
  type: Request["type"],
): readonly string[] {
  return request?.type === type ? request.targets : [];
}

function isCoveredBy(pattern: string, path: string): boolean {
  const bare = posix.normalize(pattern).replace(/\/$/, "");
  return (
    pattern === "all" ||
    [path, nameOf(path)].some(
      (one) => one.startsWith(`${bare}/`) || picomatch.isMatch(one, bare),
    )
  );
}

/** What a request asks of each file, by path. `files` are the valid ones, with the ids of their current versions. */
export function requestedFiles(
  request: Request | undefined,
  files: readonly { path: string; id?: string }[],
): Map<string, FileRequest> {
  const requested = new Map<string, FileRequest>();
  if (!request || request.type === "evaluate" || request.type === "wake") {
    return requested;
  }
  const { type, targets } = request;
  for (const target of targets) {
    const named = files.find(
      ({ path, id }) =>
        target !== "all" && [path, id, nameOf(path)].includes(target),
    );
    if (named) {
      requested.set(named.path, type);
      continue;
    }
    const covered = files.filter(
      ({ path }) => type === "redeploy" && isCoveredBy(target, path),
    );
    if (covered.length === 0 && !(type === "redeploy" && target === "all")) {
      throw new InputError(
        `${target} is neither a valid file in submissions/ nor the id of such a file's current version.`,
        {
          fix: "Give the file's path from the top of the repository, or an id or a name from paddock status. A redeploy also takes all, or a folder or a glob that covers such files.",
        },
      );
    }
    for (const { path } of covered) {
      requested.set(path, requested.get(path) ?? "upgrade");
    }
  }
  return requested;
}
