// Works out which versions answer for a file's name, and with what shares.

import { sortBy } from "es-toolkit";
import { groupBy } from "#base/grouping.ts";
import type { Ledger } from "../record/ledger.ts";
import { deployedAmong } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";

export interface Target {
  id: string;
  weight: number;
}

export function percentOf({ main }: SubmissionRecord): number {
  return main.submission.rollout?.percent ?? 100;
}

/** True for a version that asks for only a part of its name, and has a predecessor to take the rest. */
export function isCanary(record: SubmissionRecord): boolean {
  return percentOf(record) < 100 && record.predecessor !== undefined;
}

/** The version that takes the rest of a canary's name, unless it has been retired or belongs to another file by now. */
export function otherSideOf(
  record: SubmissionRecord | undefined,
  records: Pick<Ledger, "find">,
): SubmissionRecord | undefined {
  const side =
    record && isCanary(record) ? records.find(record.predecessor) : undefined;
  return side?.file === record?.file && side?.reason !== "retired"
    ? side
    : undefined;
}

/** Of these versions of one file, the one that was deployed last and is not a canary's other side. */
export function leadOf(
  versions: readonly SubmissionRecord[],
): SubmissionRecord | undefined {
  const sides = new Set(
    versions.filter(isCanary).map(({ predecessor }) => predecessor),
  );
  return sortBy(versions, [
    ({ id }) => !sides.has(id),
    ({ deployed_at }) => deployed_at ?? "",
  ]).at(-1);
}

/** The targets of each file that has a deployed version, its own version first. While only one side of a canary runs, that takes all. */
export function routesOf(
  records: readonly SubmissionRecord[],
): Map<string, Target[]> {
  const routes = new Map<string, Target[]>();
  for (const [file, versions] of groupBy(
    deployedAmong(records),
    (record) => record.file,
  )) {
    const lead = leadOf(versions);
    const side = otherSideOf(lead, {
      find: (id) => versions.find((one) => one.id === id),
    });
    if (lead) {
      const weight = side ? percentOf(lead) : 1;
      routes.set(file, [
        { id: lead.id, weight },
        ...(side ? [{ id: side.id, weight: 100 - weight }] : []),
      ]);
    }
  }
  return routes;
}
