// Maps each submission file to a version, and creates the versions that are new.

import { locateField } from "#base/documents/read-document.ts";
import { groupBy } from "#base/grouping.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Ledger } from "../record/ledger.ts";
import { newAttempt } from "../record/attempt.ts";
import { admit, note, quietly } from "../record/events.ts";
import { type SubmissionRecord, statusOf } from "../record/record.ts";
import { leadOf, otherSideOf, percentOf } from "./routes.ts";
import {
  highestByFingerprint,
  idGiver,
  inheritanceOf,
} from "./choose-version.ts";
import { versionsAmong } from "./previews.ts";
import { type FileRequest, type Request, requestedFiles } from "./request.ts";

export interface Assignment {
  file: string;
  id: string;
  submission: ModelSubmission;
  requestType?: FileRequest;
}

/** The ids that were ever given. None may be given again, even if someone has deleted its record. */
export interface KnownIds {
  inHistory?: readonly string[];
  /** Undefined if the store was not asked or did not answer. A new id is then provisional. */
  inStore?: readonly string[];
}

/** The versions that are on their way to serving under an id that the store has yet to confirm. */
export function provisionalAmong(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  return records.filter(
    (record) => record.provisional_id && statusOf(record) === "pending",
  );
}

/** A provisional version has written nothing to the store, so anything under its id is another version's. */
export function confirmIds(ledger: Ledger, { inStore }: KnownIds = {}): void {
  for (const { id } of provisionalAmong(ledger.records)) {
    if (inStore && !inStore.includes(id)) {
      ledger.apply(id, note("confirm the id", { provisional_id: undefined }));
    }
  }
}

/** Among files with the same fingerprint, accepts the one that has a record, or else the first. The rest get an error. */
export function refuseDuplicates(
  files: readonly ManagedFile[],
  records: readonly SubmissionRecord[],
): ManagedFile[] {
  const versions = highestByFingerprint(records);
  const byFingerprint = groupBy(files, (file) => file.value?.fingerprint);
  return files.map((file) => {
    const fingerprint = file.value?.fingerprint;
    const all = byFingerprint.get(fingerprint) ?? [];
    const original =
      fingerprint &&
      (all.find(({ path }) => path === versions.get(fingerprint)?.file) ??
        all[0]);
    if (!original || original === file) {
      return file;
    }
    const message = `${original.path} asks for the same model, sampling and formatter; change one of them, or remove a file`;
    return {
      ...file,
      value: undefined,
      errors: [{ ...locateField(file.text, ["model_repo"]), message }],
    };
  });
}

/** The records that are not torn down, by their file. */
export function liveVersionsByFile(
  ledger: Ledger,
): Map<string, SubmissionRecord[]> {
  return groupBy(
    versionsAmong(ledger.records).filter(({ wish }) => wish !== "gone"),
    ({ file }) => file,
  );
}

/** Moves all of a renamed file's versions to the new path, so that they stay linked to their successors. */
function followRenames(
  ledger: Ledger,
  files: readonly ManagedFile[],
  versions: ReadonlyMap<string, SubmissionRecord>,
): void {
  const paths = new Set(files.map(({ path }) => path));
  for (const { path, value } of files) {
    const existing = value && versions.get(value.fingerprint);
    if (existing && existing.wish !== "gone" && !paths.has(existing.file)) {
      const rename = note("update", { file: path });
      for (const { id, wish } of ledger.records.filter(
        ({ file }) => file === existing.file,
      )) {
        ledger.apply(id, wish === "gone" ? quietly(rename) : rename);
      }
    }
  }
}

/** Of a file's versions, the last that had its whole name. */
function lastWhole(
  versions: readonly SubmissionRecord[],
  ledger: Ledger,
): string | undefined {
  const lead = leadOf(
    versions.filter(
      ({ deployed_at, passed_at, reason }) =>
        deployed_at ?? (passed_at && reason === "paused"),
    ),
  );
  return (otherSideOf(lead, ledger) ?? lead)?.id;
}

/** Creates a version for each new fingerprint, and for each resubmit. A version whose provisional id turns out to be taken is created again, with a free id. */
export function assignVersions(
  ledger: Ledger,
  files: readonly ManagedFile[],
  request: Request | undefined,
  known: KnownIds | undefined,
): Assignment[] {
  const { run, at } = ledger.stamp;
  const versions = highestByFingerprint(ledger.records);
  const requested = requestedFiles(
    request,
    files.flatMap(({ path, value }) =>
      value ? { path, id: versions.get(value.fingerprint)?.id } : [],
    ),
  );
  followRenames(ledger, files, versions);
  const live = liveVersionsByFile(ledger);
  const ids = versionsAmong(ledger.records).map(({ id }) => id);
  const { inHistory = [], inStore = [] } = known ?? {};
  const provisional_id = known && !known.inStore ? true : undefined;
  const nextId = idGiver([...ids, ...inHistory, ...inStore]);

  return files.flatMap(({ path: file, value, written }): Assignment[] => {
    if (value === undefined) {
      return [];
    }
    const existing = versions.get(value.fingerprint);
    const requestType = requested.get(file);
    const isResubmitted =
      requestType === "resubmit" && existing?.resubmitted_by !== run;
    const isTaken = existing?.provisional_id && inStore.includes(existing.id);
    const { submission, fingerprint } = (isResubmitted && written) || value;
    // Once it is resubmitted, the file no longer means the version with the former defaults.
    const fileFingerprint = (isResubmitted ? value : (written ?? value))
      .fingerprint;
    if (existing && existing.file_fingerprint !== fileFingerprint) {
      ledger.apply(
        existing.id,
        quietly(
          note("note its file's own fingerprint", {
            file_fingerprint: fileFingerprint,
          }),
        ),
      );
    }
    const predecessor = lastWhole(live.get(file) ?? [], ledger);
    if (existing && !isResubmitted && !isTaken) {
      // A canary that comes back runs beside the same version as before.
      const isReturning =
        existing.wish === "gone" || existing.wish === "standby";
      if (
        isReturning &&
        percentOf(existing) === 100 &&
        predecessor !== existing.id &&
        predecessor !== existing.predecessor
      ) {
        ledger.apply(
          existing.id,
          quietly(note("note its predecessor", { predecessor })),
        );
      }
      return [{ file, id: existing.id, submission, requestType }];
    }
    const id = nextId(submission);
    const identity = { id, file, fingerprint, provisional_id, predecessor };
    const attempt = newAttempt(submission, at);
    if (existing) {
      const changes = existing.changes.slice(-1);
      const { model, resubmitted_by } = existing;
      const origin = isResubmitted
        ? { resubmitted_by: run }
        : { model, resubmitted_by, file_fingerprint: fileFingerprint };
      const weights = isResubmitted ? undefined : existing.main.weights;
      ledger.add(
        admit({ ...identity, ...origin, changes }, { ...attempt, weights }),
      );
    } else {
      const { model, weights } = inheritanceOf(
        live.get(file) ?? [],
        submission,
      );
      ledger.add(
        admit({ ...identity, model }, { ...attempt, weights }),
        "start",
      );
    }
    return [{ file, id, submission }];
  });
}
