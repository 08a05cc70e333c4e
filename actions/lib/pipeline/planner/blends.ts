// A blend has no GPUs, stages or record. Its state follows from its file and its members' records.

import { sumBy, uniqBy } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import type {
  BlendSubmission,
  Fingerprinted,
} from "#spec/submission/submission.ts";
import {
  type SubmissionRecord,
  isDeployed,
  isTemporary,
} from "../record/record.ts";
import type { RepoState } from "./planner.ts";
import { type Target, otherSideOf, routesOf } from "./routes.ts";

export interface Blend {
  id: string;
  file: string;
  submission: BlendSubmission;
  /** The deployed versions that answer for its members. */
  targets: Target[];
  memberFiles: string[];
  /** The members that nothing answers for. The blend is in battles only while this is empty. */
  missing: { member: string; file?: string }[];
}

export function blendId({
  fingerprint,
}: Pick<Fingerprinted, "fingerprint">): string {
  return `blend-${fingerprint.slice(0, 8)}_v1`;
}

export function isBlendId(id: string): boolean {
  return /^blend-[0-9a-f]{8}_v1$/.test(id);
}

/** The blend of each active file. A member's weight goes to whatever answers for its file, unless its id is that of a deployed version. */
export function blendFilesOf({
  files,
  records,
}: Pick<RepoState, "files" | "records">): Blend[] {
  const active = files.flatMap(({ path, blend }) =>
    blend?.submission.active ? { path, ...blend } : [],
  );
  const routes = routesOf(active.length > 0 ? records : []);
  return active.map(({ path, submission, fingerprint }) => {
    const members = submission.members.map(({ id, name = "", weight }) => {
      const record = records.findLast((one) =>
        id
          ? one.id === id
          : !isTemporary(one) &&
            nameOf(one.file) === name &&
            one.wish !== "gone",
      );
      const route =
        id && record && isDeployed(record)
          ? [{ id, weight: 1 }]
          : (routes.get(record?.file ?? "") ?? []);
      const total = sumBy(route, (target) => target.weight);
      const targets = route.map((target) => ({
        id: target.id,
        weight: (weight * target.weight) / total,
      }));
      return { member: id ?? name, file: record?.file, targets };
    });
    const byId = groupBy(
      members.flatMap(({ targets }) => targets),
      ({ id }) => id,
    );
    return {
      id: blendId({ fingerprint }),
      file: path,
      submission,
      targets: [...byId].map(([id, same]) => ({
        id,
        weight: sumBy(same, ({ weight }) => weight),
      })),
      memberFiles: members.flatMap(({ file }) => file ?? []),
      missing: members.filter(({ targets }) => targets.length === 0),
    };
  });
}

/** Files with the same members count as one blend. */
export function blendsOf(repo: Pick<RepoState, "files" | "records">): Blend[] {
  return uniqBy(blendFilesOf(repo), ({ id }) => id);
}

export function missingMembers({ missing }: Blend): string[] {
  return missing.map(({ member }) => member);
}

/** The versions that must keep serving for a blend or a canary to keep its shares, so they neither go idle nor lose to battles. */
export function sharingVersions(
  repo: Pick<RepoState, "files" | "records">,
): Set<string> {
  const { records } = repo;
  const files = new Set(
    blendFilesOf(repo).flatMap(({ memberFiles }) => memberFiles),
  );
  const find = (id?: string): SubmissionRecord | undefined =>
    records.find((record) => record.id === id);
  return new Set(
    records.flatMap((record) => {
      const side =
        record.wish === "serve" ? otherSideOf(record, { find }) : undefined;
      return side
        ? [record.id, side.id]
        : files.has(record.file)
          ? record.id
          : [];
    }),
  );
}
