// A preview goes the way of a version, and is torn down as soon as it has a result.

import { digestOf } from "#base/digest.ts";
import { MINUTE_MS } from "#base/units.ts";
import { idStem } from "#spec/submission/id.ts";
import { tearDown } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import { admit } from "../record/transitions.ts";

export const PREVIEW_LABEL = "paddock:preview";

export interface PreviewRequest {
  pull: number;
  head: string;
  /** The records that a merge of that commit would start. */
  versions: readonly SubmissionRecord[];
}

export function versionsAmong(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(({ preview }) => preview === undefined);
}

export function livePreviews(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(
    ({ preview, status }) => preview && status !== "torndown",
  );
}

/** A new request takes the place of its pull request's earlier ones. */
export function admitPreviews(
  ledger: Ledger,
  { pull, head, versions }: PreviewRequest,
  minutes: number,
): void {
  const { run, at } = ledger.stamp;
  for (const { id, preview } of livePreviews(ledger.records)) {
    if (preview?.pull === pull && preview.run !== run) {
      ledger.apply(id, tearDown("withdrawn"));
    }
  }
  const expires_at = new Date(
    Date.parse(at) + minutes * MINUTE_MS,
  ).toISOString();
  for (const version of versions) {
    const { file: path, fingerprint, model } = version;
    const { weights } = mainAttempt(version);
    const { submission } = latestAttempt(version);
    const id = `${idStem(submission.model_repo)}_pr${pull}-${digestOf([run, path]).slice(0, 6)}`;
    if (!ledger.has(id)) {
      const file = `pull/${pull}/${path}`;
      const preview = { pull, head, path, run, expires_at };
      ledger.add(
        admit({
          id,
          file,
          fingerprint,
          submission,
          at,
          model,
          weights,
          preview,
        }),
      );
    }
  }
}

export function endPreviews(ledger: Ledger): void {
  for (const { id, status, preview } of livePreviews(ledger.records)) {
    if (
      status !== "pending" ||
      (preview?.expires_at ?? "") <= ledger.stamp.at
    ) {
      const reason = status === "pending" ? "expired" : "previewed";
      ledger.apply(id, tearDown(reason));
    }
  }
}
