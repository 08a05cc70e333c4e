import type { GitState, Tip } from "../adapters/git-state.ts";
import type { GitHub } from "../adapters/github.ts";
import type { S3Objects } from "../adapters/s3-objects.ts";
import type { Ledger } from "../plan/ledger.ts";
import type { Adapters } from "../plan/adapters.ts";
import type { Placement } from "../plan/placement.ts";
import type { Supervision } from "../progress.ts";
import type { Clusters } from "../rollout/cluster-serving.ts";

export interface Connections extends Adapters {
  clusters: Clusters;
  /** Each prefix that holds weights, by its URL. */
  weightStores: Map<string, (signal: AbortSignal) => Promise<S3Objects>>;
  publish: (
    placement: Placement,
    modelRepo: string,
    supervision: Supervision,
  ) => Promise<void>;
}

/** One workflow run, or one `paddock sync`, as a job of it sees the world. */
export interface Run extends Supervision {
  /** Names its claims. */
  id: string;
  state: GitState;
  /** The adapters for a tip's settings. */
  connect: (tip: Tip) => Connections;
  /** Absent in a terminal. */
  github?: GitHub;
}

export function stampOf({ id }: Pick<Run, "id">): Ledger["stamp"] {
  return { run: id, at: new Date().toISOString() };
}
