import { resolve } from "node:path";
import { readTextFile } from "#base/documents/read-text.ts";
import { filesBeside, filesIn } from "#base/io/disk-files.ts";
import { runGit } from "#base/io/git-process.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import type { Proposal } from "#pipeline/stages/forecast.ts";
import { type Review, review } from "#pipeline/stages/review.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import { locateModel } from "#spec/submission/load-submission.ts";
import { isManaged, readManagedFile } from "#spec/submission/managed-file.ts";
import { bucketAdapters } from "./adapters.ts";
import { openTerminalRun } from "./run.ts";

/** A file's path relative to the repository's root. Undefined if merging the file would not deploy it. */
async function managedPath(file: string): Promise<string | undefined> {
  const { ok, stdout } = await runGit(["rev-parse", "--show-toplevel"]);
  const root = `${stdout.toString().trim()}/`;
  const path = resolve(file).slice(root.length);
  return ok && resolve(file).startsWith(root) && isManaged(path)
    ? path
    : undefined;
}

/** Checks a file as if a pull request changed only that file. Outside the GitOps flow, no records are consulted. */
export async function checkFile(
  file: string,
  { setup, remote }: { setup: Setup; remote: string },
  supervision: Supervision,
): Promise<Review> {
  const { settings, hasClusters } = setup;
  const path = hasClusters ? await managedPath(file) : undefined;
  const tip =
    path === undefined
      ? undefined
      : await tolerate(supervision, async () =>
          (await openTerminalRun(remote, supervision)).state.read(),
        );
  // Only a file that a merge would deploy is held to the runners' sources.
  const checked = {
    ...readManagedFile(path ?? "", await readTextFile(file), settings),
    path: path ?? file,
  };
  const proposal: Proposal = {
    settings,
    records: tip?.records ?? [],
    services: tip?.services ?? new Map(),
    files: [
      ...(tip?.files.filter((other) => other.path !== checked.path) ?? []),
      checked,
    ],
    changedPaths: [checked.path],
    manifestOf:
      tip?.manifestOf ??
      ((service) => Promise.resolve(renderManifest(service))),
  };
  const buckets = bucketAdapters(
    settings,
    path === undefined
      ? filesBeside(file)
      : filesIn(resolve(file).slice(0, -path.length)),
  );
  const adapters: typeof buckets = {
    ...buckets,
    openSource: (model, signal) =>
      buckets.openSource(locateModel(model, file), signal),
    findStored: tip ? buckets.findStored : () => Promise.resolve(undefined),
  };
  return review(
    { ...proposal, idsInHistory: tip?.idsInHistory },
    {
      adapters,
      lacksHubToken: false,
      signal: supervision.signal,
    },
  );
}
