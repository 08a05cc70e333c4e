// Which version each file means.

import { locateField } from "#base/documents/read-document.ts";
import { InputError } from "#base/errors.ts";
import { groupBy } from "#base/grouping.ts";
import { idStem, parseId, submissionId } from "#spec/submission/id.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Ledger } from "../record/ledger.ts";
import { type SubmissionRecord, mainAttempt } from "../record/record.ts";
import { admit } from "../record/transitions.ts";
import { isSameModel } from "./local-versions.ts";
import { versionsAmong } from "./previews.ts";
import type { Request } from "./request.ts";

export interface Assignment {
  file: string;
  id: string;
  submission: ModelSubmission;
  asked?: Request["type"];
}

function highestByFingerprint(
  records: readonly SubmissionRecord[],
): Map<string, SubmissionRecord> {
  const highest = new Map<string, SubmissionRecord>();
  for (const record of versionsAmong(records)) {
    const other = highest.get(record.fingerprint);
    if (
      other === undefined ||
      parseId(record.id).version > parseId(other.id).version
    ) {
      highest.set(record.fingerprint, record);
    }
  }
  return highest;
}

/** Of files with one fingerprint, the one that has the record is the older, or else the first. */
export function refuseDuplicates(
  files: readonly ManagedFile[],
  records: readonly SubmissionRecord[],
): ManagedFile[] {
  const versions = highestByFingerprint(records);
  const twins = groupBy(files, (file) => file.value?.fingerprint);
  return files.map((file) => {
    const fingerprint = file.value?.fingerprint;
    const all = twins.get(fingerprint) ?? [];
    const older =
      fingerprint &&
      (all.find(({ path }) => path === versions.get(fingerprint)?.file) ??
        all[0]);
    if (!older || older === file) {
      return file;
    }
    const message = `${older.path} asks for the same model, sampling and formatter; change one of them, or remove a file`;
    return {
      ...file,
      value: undefined,
      errors: [{ ...locateField(file.text, ["model_repo"]), message }],
    };
  });
}

/** The records that are not torn down, by their file. */
export function livingByFile(ledger: Ledger): Map<string, SubmissionRecord[]> {
  return groupBy(
    versionsAmong(ledger.records).filter(({ status }) => status !== "torndown"),
    ({ file }) => file,
  );
}

/** A renamed file takes all its versions along, so that the one that serves keeps its successor. */
function followRenames(
  ledger: Ledger,
  files: readonly ManagedFile[],
  versions: ReadonlyMap<string, SubmissionRecord>,
): void {
  const paths = new Set(files.map(({ path }) => path));
  const living = livingByFile(ledger);
  for (const { path, value } of files) {
    const own = value && versions.get(value.fingerprint);
    if (own && own.status !== "torndown" && !paths.has(own.file)) {
      for (const record of living.get(own.file) ?? []) {
        const { submission } = mainAttempt(record);
        ledger.apply(record.id, { type: "updated", file: path, submission });
      }
    }
  }
}

function requestedFiles(
  files: readonly ManagedFile[],
  versions: ReadonlyMap<string, SubmissionRecord>,
  request: Request | undefined,
): Set<string> {
  const paths = request?.targets.map((target) => {
    const file = files.find(
      ({ path, value }) =>
        value &&
        (path === target || versions.get(value.fingerprint)?.id === target),
    );
    if (file === undefined) {
      throw new InputError(
        `${target} is neither a valid file in submissions/ nor the id that one of them means.`,
        {
          fix: "Give the file's path from the top of the repository, or an id from paddock status.",
        },
      );
    }
    return file.path;
  });
  return new Set(paths);
}

/** Admits a version for each new fingerprint, and for each file that is resubmitted. */
export function assignVersions(
  ledger: Ledger,
  files: readonly ManagedFile[],
  request: Request | undefined,
): Assignment[] {
  const { run, at } = ledger.stamp;
  const versions = highestByFingerprint(ledger.records);
  const requested = requestedFiles(files, versions, request);
  followRenames(ledger, files, versions);
  const living = livingByFile(ledger);
  const counts = new Map<string, number>();
  for (const { stem, version } of versionsAmong(ledger.records).map(({ id }) =>
    parseId(id),
  )) {
    counts.set(stem, Math.max(version, counts.get(stem) ?? 0));
  }

  return files.flatMap(({ path: file, value }): Assignment[] => {
    if (value === undefined) {
      return [];
    }
    const { submission, fingerprint } = value;
    const own = versions.get(fingerprint);
    const asked = requested.has(file) ? request?.type : undefined;
    if (own && (asked !== "resubmit" || own.resubmitted_by === run)) {
      return [{ file, id: own.id, submission, asked }];
    }
    const stem = idStem(submission.model_repo);
    const version = (counts.get(stem) ?? 0) + 1;
    counts.set(stem, version);
    const identity = {
      id: submissionId(stem, version),
      file,
      fingerprint,
      submission,
      at,
    };
    if (own) {
      ledger.add(
        admit({
          ...identity,
          resubmitted_by: run,
          changes: own.changes.slice(-1),
        }),
      );
    } else {
      const predecessor = living
        .get(file)
        ?.filter(
          (record) =>
            record.model &&
            isSameModel(mainAttempt(record).submission, submission),
        )
        .toSorted((a, b) => (a.created_at < b.created_at ? 1 : -1))[0];
      ledger.add(admit({ ...identity, model: predecessor?.model }), "start");
    }
    return [{ file, id: identity.id, submission }];
  });
}
