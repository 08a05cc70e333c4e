import type { GitState, Tip } from "#adapters/git/git-state.ts";
import type { GitHub } from "#adapters/github/github.ts";
import type { Clusters } from "#adapters/kube/cluster-serving.ts";
import type { S3Objects } from "#adapters/s3/objects.ts";
import type { Supervision } from "#base/progress.ts";

import type { Placement } from "#pipeline/record/placement.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";

export interface Connections extends Adapters {
  clusters: Clusters;
  /** Opens each S3 prefix that holds weights, keyed by its URL. */
  weightStores: Map<string, (signal: AbortSignal) => Promise<S3Objects>>;
  publish: (
    placement: Placement,
    modelRepo: string,
    supervision: Supervision,
  ) => Promise<void>;
}

/** The context of a job in one workflow run or one `paddock sync`. */
export interface SyncRun extends Supervision {
  /** GitHub's id of the workflow run, or a random one in a terminal. The run's claims carry it. */
  id: string;
  state: GitState;
  /** The adapters for a tip's settings. */
  connect: (tip: Tip) => Connections;
  /** Undefined when run from a terminal. */
  github?: GitHub;
}

export function stampOf({
  id,
}: Pick<SyncRun, "id">): NonNullable<SubmissionRecord["updated"]> {
  return { run: id, at: new Date().toISOString(), is_unreported: true };
}
