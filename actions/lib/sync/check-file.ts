import { resolve } from "node:path";
import { filesBeside, filesIn } from "../adapters/disk-files.ts";
import { runGit } from "../adapters/git-process.ts";
import { readTextFile } from "../documents/read-text.ts";
import { renderManifest } from "../manifest/render.ts";
import { review, type Proposal, type Review } from "../plan/review.ts";
import type { Supervision } from "../progress.ts";
import { openTerminalRun } from "../settings/connect-run.ts";
import { bucketAdapters } from "../settings/connect.ts";
import type { Setup } from "../settings/read-settings.ts";
import { locateModel } from "../submission/load-submission.ts";
import { isManaged, readManagedFile } from "../submission/managed-file.ts";
import { tolerate } from "../tolerate.ts";

/** A file's path from the top of its repository, where a merge would deploy it. */
async function managedPath(file: string): Promise<string | undefined> {
  const { ok, stdout } = await runGit(["rev-parse", "--show-toplevel"]);
  const top = `${stdout.toString().trim()}/`;
  const path = resolve(file).slice(top.length);
  return ok && resolve(file).startsWith(top) && isManaged(path)
    ? path
    : undefined;
}

/** The check of a pull request that changed only this file. Outside the GitOps flow, it stands alone. */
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
  const own = readManagedFile(path ?? file, await readTextFile(file), settings);
  const proposal: Proposal = {
    settings,
    records: tip?.records ?? [],
    files: [
      ...(tip?.files.filter((other) => other.path !== own.path) ?? []),
      own,
    ],
    changedPaths: [own.path],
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
      buckets.openSource(
        { ...model, model_repo: locateModel(model.model_repo, file) },
        signal,
      ),
    findStored: tip ? buckets.findStored : () => Promise.resolve(undefined),
  };
  return review(proposal, {
    adapters,
    isBlind: false,
    signal: supervision.signal,
  });
}
