// A blend has no GPUs, stages or record. Its state follows from its file and its members' records.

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
  /** The members that are not deployed. The blend gets traffic only while this is empty. */
  missing: string[];
}

export function blendId({
  fingerprint,
}: Pick<Fingerprinted, "fingerprint">): string {
  return `blend-${fingerprint.slice(0, 8)}_v1`;
}

export function isBlendId(id: string): boolean {
  return /^blend-[0-9a-f]{8}_v1$/.test(id);
}

/** The active blends. Files with the same members count as one blend. */
export function blendsOf({
  files,
  records,
}: Pick<RepoState, "files" | "records">): Blend[] {
  const deployed = new Set(deployedAmong(records).map(({ id }) => id));
  const blends = new Map<string, Blend>();
  for (const { path, blend } of files) {
    if (blend?.submission.active && !blends.has(blendId(blend))) {
      const id = blendId(blend);
      const { submission } = blend;
      const missing = submission.members
        .map((member) => member.id)
        .filter((member) => !deployed.has(member));
      blends.set(id, { id, file: path, submission, missing });
    }
  }
  return [...blends.values()];
}

export function liveBlends(
  repo: Pick<RepoState, "files" | "records">,
): Blend[] {
  return blendsOf(repo).filter(({ missing }) => missing.length === 0);
}
