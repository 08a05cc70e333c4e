// Turns records into the files to commit: record files and manifests.

import { LEADERBOARD_PAGE } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import { versionsAmong } from "#pipeline/planner/previews.ts";
import { lostFile } from "#pipeline/record/damaged.ts";
import {
  byName,
  drainingServices,
  liveServices,
} from "#pipeline/record/queries.ts";
import { recordPath, recordText } from "#pipeline/record/record-file.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import {
  manifestPath,
  renderManifest,
  renderPlaceholder,
} from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";

export const STATE_PATHS = ["records", "manifests", LEADERBOARD_PAGE];
/** A service's name ends in a hash. Other files in manifests/ belong to the operator. */
const MANIFEST_PATH = /^manifests\/[a-z0-9-]+\/[a-z0-9-]+-[0-9a-f]{8}\.yaml$/;
export const RECORD_PATH =
  /^records\/[a-z0-9_-]+_(v\d+|(pr\d+|source)-[0-9a-f]+)\.json$/;

function servicesWithManifests(
  records: readonly SubmissionRecord[],
): Service[] {
  const committed = liveServices(versionsAmong(records));
  return [
    // A preview that shares a version's service may need more replicas of it.
    ...[...liveServices(records).values()].filter(({ name }) =>
      committed.has(name),
    ),
    ...drainingServices(records).values(),
  ];
}

/** An existing manifest is rewritten only for a new number of replicas, so that an upgrade or a new setting restarts no service. */
export function changedFiles(
  { records: before, settings, damaged }: RepoState,
  stateTree: ReadonlyMap<string, unknown>,
  records: readonly SubmissionRecord[],
): Map<string, string | null> {
  const unchanged = new Set(before);
  const files = new Map<string, string | null>();
  for (const record of records.filter((next) => !unchanged.has(next))) {
    files.set(recordPath(record.id), recordText(record));
  }
  const live = new Map(
    servicesWithManifests(records).map((service) => [
      manifestPath(service),
      service,
    ]),
  );
  const earlier = byName(servicesWithManifests(before));
  // A manifest that no readable record has used may belong to a damaged one.
  const removable = lostFile(damaged)
    ? [...earlier.values()].map(manifestPath)
    : stateTree.keys();
  for (const path of removable) {
    if (MANIFEST_PATH.test(path) && stateTree.has(path) && !live.has(path)) {
      files.set(path, null);
    }
  }
  for (const [path, service] of live) {
    const placeholder = manifestPath({
      cluster: service.cluster,
      name: "placeholder",
    });
    const { replicas } = earlier.get(service.name) ?? service;
    if (!stateTree.has(path) || replicas !== service.replicas) {
      files.set(path, renderManifest(service));
    }
    if (!stateTree.has(placeholder)) {
      files.set(
        placeholder,
        renderPlaceholder(settings.installation, service.namespace),
      );
    }
  }
  return files;
}
