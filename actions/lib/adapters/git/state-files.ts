// The files that the pipeline commits, and how they follow from the records.

import { LEADERBOARD_PAGE } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import { versionsAmong } from "#pipeline/planner/previews.ts";
import { liveServices } from "#pipeline/record/queries.ts";
import { recordPath, recordText } from "#pipeline/record/record-file.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import {
  manifestPath,
  renderManifest,
  renderPlaceholder,
} from "#serving/manifest/render.ts";

export const KEPT = ["records", "manifests", LEADERBOARD_PAGE];
/** A hash ends the name of a service. Other files in manifests/ are the operator's. */
const OWN_MANIFEST = /^manifests\/[a-z0-9-]+\/[a-z0-9-]+-[0-9a-f]{8}\.yaml$/;
export const OWN_RECORD = /^records\/[a-z0-9_-]+_(v\d+|pr\d+-[0-9a-f]+)\.json$/;

/** A manifest is written once, so that an upgrade or a new setting restarts nothing. */
export function changedFiles(
  { records: before, settings }: RepoState,
  kept: ReadonlyMap<string, unknown>,
  records: readonly SubmissionRecord[],
): Map<string, string | null> {
  const unchanged = new Set(before);
  const files = new Map<string, string | null>();
  for (const record of records.filter((one) => !unchanged.has(one))) {
    files.set(recordPath(record.id), recordText(record));
  }
  const live = new Map(
    [...liveServices(versionsAmong(records)).values()].map((service) => [
      manifestPath(service),
      service,
    ]),
  );
  for (const path of kept.keys()) {
    if (OWN_MANIFEST.test(path) && !live.has(path)) {
      files.set(path, null);
    }
  }
  for (const [path, service] of live) {
    const placeholder = manifestPath({
      cluster: service.cluster,
      name: "placeholder",
    });
    if (!kept.has(path)) {
      files.set(path, renderManifest(service));
    }
    if (!kept.has(placeholder)) {
      files.set(
        placeholder,
        renderPlaceholder(settings.installation, service.namespace),
      );
    }
  }
  return files;
}
