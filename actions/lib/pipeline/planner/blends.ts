// A blend has no GPUs and no stages, so it needs no record: its file and its members' records say all.

import type {
  BlendSubmission,
  Fingerprinted,
} from "#spec/submission/submission.ts";
import { deployedAmong } from "../record/queries.ts";
import type { RepoState } from "./planner.ts";

export interface Blend {
  id: string;
  file: string;
  submission: BlendSubmission;
  /** The members that are not deployed. It takes traffic only while there are none. */
  missing: string[];
}

function blendId({ fingerprint }: Pick<Fingerprinted, "fingerprint">): string {
  return `blend-${fingerprint.slice(0, 8)}_v1`;
}

export function isBlendId(id: string): boolean {
  return /^blend-[0-9a-f]{8}_v1$/.test(id);
}

/** Those that are active. Files with the same members are one blend. */
export function blendsOf({
  files,
  records,
}: Pick<RepoState, "files" | "records">): Blend[] {
  const deployed = new Set(deployedAmong(records).map(({ id }) => id));
  const blends = new Map<string, Blend>();
  for (const { path, blend } of files) {
    if (blend?.submission.active && !blends.has(blendId(blend))) {
      const { submission } = blend;
      const missing = submission.members
        .map(({ id }) => id)
        .filter((id) => !deployed.has(id));
      blends.set(blendId(blend), {
        id: blendId(blend),
        file: path,
        submission,
        missing,
      });
    }
  }
  return [...blends.values()];
}

export function liveBlends(
  repo: Pick<RepoState, "files" | "records">,
): Blend[] {
  return blendsOf(repo).filter(({ missing }) => missing.length === 0);
}
