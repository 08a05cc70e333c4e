// Turns records into the files to commit: record files and manifests.

import { isEqual } from "es-toolkit";
import { LEADERBOARD_PAGE } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import { versionsAmong } from "#pipeline/planner/previews.ts";
import { lostFile } from "#pipeline/record/damaged.ts";
import type { Records } from "#pipeline/record/ledger.ts";
import {
  recordPath,
  recordText,
  servicePath,
  serviceText,
} from "#pipeline/record/record-file.ts";
import {
  manifestPath,
  renderManifest,
  renderPlaceholder,
  withReplicas,
} from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";

export const STATE_PATHS = ["records", "manifests", LEADERBOARD_PAGE];
/** A service's name ends in a hash. Other files in manifests/ belong to the operator. */
const MANIFEST_PATH = /^manifests\/[a-z0-9-]+\/[a-z0-9-]+-[0-9a-f]{8}\.yaml$/;
export const RECORD_PATH =
  /^records\/[a-z0-9_-]+_(v\d+|(pr\d+|source)-[0-9a-f]+)\.json$/;
export const SERVICE_PATH = /^records\/services\/[a-z0-9-]+\.json$/;

export interface StoredState extends RepoState {
  /** The ids of the records that were read from an earlier format. */
  migrated: ReadonlySet<string>;
  hasFile: (path: string) => boolean;
  /** The text of a file that the pipeline committed, such as a record or the leaderboard. */
  stateText: (path: string) => Promise<string | undefined>;
}

/** A service that only previews and references use has no manifest in git. */
function committedServices({
  records,
  services,
}: Records): Map<string, Service> {
  const versions = new Set(versionsAmong(records).map(({ id }) => id));
  return new Map(
    [...services.values()]
      .filter(
        ({ phase, gpu_hours }) =>
          phase !== "deleting" &&
          Object.keys(gpu_hours).some((id) => versions.has(id)),
      )
      .map(({ spec }) => [manifestPath(spec), spec]),
  );
}

/** Only the replicas are ever changed in a manifest, so that an upgrade or a new setting restarts no service. */
export async function changedFiles(
  before: StoredState,
  paths: Iterable<string>,
  after: Records,
): Promise<Map<string, string | null>> {
  const { settings, damaged, migrated, hasFile } = before;
  const unchanged = new Set(
    before.records.filter(({ id }) => !migrated.has(id)),
  );
  const files = new Map<string, string | null>();
  for (const record of after.records.filter((next) => !unchanged.has(next))) {
    files.set(recordPath(record.id), recordText(record));
  }
  for (const name of new Set([
    ...before.services.keys(),
    ...after.services.keys(),
  ])) {
    const [path, service] = [servicePath(name), after.services.get(name)];
    if (service !== before.services.get(name) || !hasFile(path)) {
      files.set(path, service ? serviceText(service) : null);
    }
  }
  const [earlier, live] = [committedServices(before), committedServices(after)];
  // A manifest that no readable record has used may belong to a damaged one.
  for (const path of lostFile(damaged) ? earlier.keys() : paths) {
    if (MANIFEST_PATH.test(path) && hasFile(path) && !live.has(path)) {
      files.set(path, null);
    }
  }
  for (const [path, service] of live) {
    const { replicas, scaling } = earlier.get(path) ?? {};
    if (
      !hasFile(path) ||
      !isEqual([replicas, scaling], [service.replicas, service.scaling])
    ) {
      const text = (await before.stateText(path)) ?? renderManifest(service);
      files.set(path, withReplicas(text, service));
    }
    const placeholder = manifestPath({
      cluster: service.cluster,
      name: "placeholder",
    });
    if (!hasFile(placeholder)) {
      files.set(
        placeholder,
        renderPlaceholder(settings.installation, service.namespace),
      );
    }
  }
  return files;
}
