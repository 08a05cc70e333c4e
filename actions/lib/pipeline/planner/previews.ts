// A preview runs the same stages as a version, and is torn down as soon as it has a result.

import { digestOf } from "#base/digest.ts";
import { MINUTE_MS } from "#base/units.ts";
import { idStem } from "#spec/submission/id.ts";
import { tearDown } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import {
  type SubmissionRecord,
  isTemporary,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import { admit } from "../record/transitions.ts";

export const PREVIEW_LABEL = "paddock:preview";

export interface PreviewRequest {
  pull: number;
  head: string;
  /** The versions that merging `head` would start. */
  versions: readonly SubmissionRecord[];
}

export function versionsAmong(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter((record) => !isTemporary(record));
}

export function livePreviews(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(
    ({ preview, status }) => preview && status !== "torndown",
  );
}

/** Creates the records of a preview request, and withdraws the pull request's earlier previews. */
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
    // The preview of a revert or a move is not gated again, as its merge is not.
    const { submission, evaluates, evaluation } = latestAttempt(version);
    const id = `${idStem(submission.model_repo)}_pr${pull}-${digestOf([run, path]).slice(0, 6)}`;
    if (!ledger.has(id)) {
      const identity = { id, file: `pull/${pull}/${path}`, fingerprint, model };
      const preview = { pull, head, path, run, expires_at };
      ledger.add(
        admit(
          { ...identity, submission, at, weights, preview },
          { evaluates, evaluation },
        ),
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
