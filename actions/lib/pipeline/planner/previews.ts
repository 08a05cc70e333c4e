// A preview runs the same stages as a version, and is torn down as soon as it has a result.

import { digestOf } from "#base/digest.ts";
import { MINUTE_MS } from "#base/units.ts";
import { idStem } from "#spec/submission/id.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { newAttempt } from "../record/attempt.ts";
import { admit, stop } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import {
  type SubmissionRecord,
  isTemporary,
  latestAttempt,
  statusOf,
} from "../record/record.ts";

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
  return records.filter(({ preview, wish }) => preview && wish !== "gone");
}

/** Creates the records of a preview request, and withdraws the pull request's earlier previews. */
function admitPreviews(
  ledger: Ledger,
  { pull, head, versions }: PreviewRequest,
  minutes: number,
): void {
  const { run, at } = ledger.stamp;
  for (const { id, preview } of livePreviews(ledger.records)) {
    if (preview?.pull === pull && preview.run !== run) {
      ledger.apply(id, stop("gone", "withdrawn"));
    }
  }
  const expires_at = new Date(
    Date.parse(at) + minutes * MINUTE_MS,
  ).toISOString();
  for (const version of versions) {
    const {
      file: path,
      fingerprint,
      model,
      predecessor,
      main: { weights },
    } = version;
    const latest = latestAttempt(version);
    const { submission } = latest;
    const id = `${idStem(submission.model_repo)}_pr${pull}-${digestOf([run, path]).slice(0, 6)}`;
    if (!ledger.find(id)) {
      const identity = { id, file: `pull/${pull}/${path}`, fingerprint, model };
      const preview = { pull, head, path, run, expires_at };
      // It has the stages that the merge would have, so the preview of a move is not evaluated again.
      const attempt = { ...newAttempt(submission, at, latest), weights };
      ledger.add(admit({ ...identity, predecessor, preview }, attempt));
    }
  }
}

/** Tears down the previews that have passed, failed or run out of time, and starts those that a pull request's label asks for. */
export function planPreviews(
  ledger: Ledger,
  request: PreviewRequest | undefined,
  settings: Settings,
): void {
  for (const record of livePreviews(ledger.records)) {
    const hasResult = statusOf(record) !== "pending";
    if (hasResult || (record.preview?.expires_at ?? "") <= ledger.stamp.at) {
      ledger.apply(
        record.id,
        stop("gone", hasResult ? "previewed" : "expired"),
      );
    }
  }
  if (request) {
    admitPreviews(ledger, request, settings.preview.minutes);
  }
}
