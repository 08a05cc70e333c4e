// A version that was stored before defaults came from the model keeps its values, until its file is edited or resubmitted.

import { isEqual } from "es-toolkit";
import type { ModelDefaults } from "#model/prompt/model-defaults.ts";
import {
  FORMER_DEFAULTS,
  isLeftOut,
  withFormerDefaults,
  withModelDefaults,
} from "#spec/submission/defaults.ts";
import { fingerprintOf } from "#spec/submission/fingerprint.ts";
import type { ManagedFile } from "#spec/submission/managed-file.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { type SubmissionRecord, hasFormerDefaults } from "../record/record.ts";
import { highestByFingerprint } from "./choose-version.ts";

/** Gives each file of such a version that version's values. What the file says by itself is then `written`. */
export function withStoredValues(
  files: readonly ManagedFile[],
  records: readonly SubmissionRecord[],
): readonly ManagedFile[] {
  if (!records.some(hasFormerDefaults)) {
    return files;
  }
  const versions = highestByFingerprint(records);
  const paths = new Set(files.map(({ path }) => path));
  return files.map(({ written: known, ...file }) => {
    const written = known ?? file.value;
    if (written === undefined || file.value === undefined) {
      return file;
    }
    const submission = withFormerDefaults(written.submission);
    const generation_params = {
      repetition_penalty: 1,
      ...submission.generation_params,
    };
    const fingerprint = fingerprintOf({ ...submission, generation_params });
    const record = versions.get(fingerprint);
    const isLive = record?.wish !== "gone" || record.reason === "retired";
    const keeps =
      record !== undefined &&
      fingerprint !== written.fingerprint &&
      (record.file === file.path || (isLive && !paths.has(record.file))) &&
      (record.file_fingerprint === undefined
        ? isLive
        : record.file_fingerprint === written.fingerprint);
    return keeps
      ? { ...file, value: { submission, fingerprint }, written }
      : { ...file, value: written };
  });
}

/** Names the versions that are not stopped and keep such values, with the command that moves them. */
export function formerDefaultsNotice(
  files: readonly ManagedFile[],
  records: readonly SubmissionRecord[],
): string | undefined {
  const versions = highestByFingerprint(records);
  const ids = withStoredValues(files, records).flatMap(({ written, value }) => {
    const record = written && value && versions.get(value.fingerprint);
    return record && !record.reason ? record.id : [];
  });
  return ids.length === 0
    ? undefined
    : `These versions still run on the old defaults, which cut prompts and replies short. To give them their models' own, run: paddock sync --resubmit ${ids.join(" ")}`;
}

/** Each field that a file leaves out and that now gets another value, as "field: was → is". */
export function changedDefaults(
  submission: ModelSubmission,
  model: ModelDefaults,
): string[] {
  const { formatter, generation_params } = withModelDefaults(submission, model);
  const now = new Map(Object.entries(generation_params));
  const changes = Object.entries({
    ...FORMER_DEFAULTS,
    repetition_penalty: 1,
  }).flatMap(([name, was]) => {
    const value =
      now.get(name) ?? (name === "repetition_penalty" ? 1 : undefined);
    return name in submission.generation_params || isEqual(value, was)
      ? []
      : `${name}: ${JSON.stringify(was)} → ${JSON.stringify(value) ?? "no limit"}`;
  });
  return isLeftOut(submission.formatter) && "preset" in formatter
    ? ["formatter: pygmalion → chat_template", ...changes]
    : changes;
}
