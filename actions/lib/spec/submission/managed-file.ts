import type { Problem } from "#base/documents/problem.ts";
import { type ReadResult, locateField } from "#base/documents/read-document.ts";
import {
  isUnder,
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import type { Settings } from "../settings/schema.ts";
import { readSubmission } from "./read-submission.ts";
import type {
  BlendSubmission,
  Fingerprinted,
  ModelSubmission,
} from "./submission.ts";

/** A submission file that is deployed when it is merged. */
export interface ManagedFile extends ReadResult<
  Fingerprinted<ModelSubmission>
> {
  path: string;
  /** Empty if the file could not be decoded. */
  text: string;
  /** What the file says by itself, if `value` holds the former defaults that its version keeps. */
  written?: Fingerprinted<ModelSubmission>;
  /** Set instead of `value` if the file is a blend. */
  blend?: Fingerprinted<BlendSubmission>;
}

export function isManaged(path: string): boolean {
  return /^submissions\/(?!examples\/).+\.ya?ml$/is.test(path);
}

/** What apps call a file's deployed version: its path under submissions/, or else its own name, without the extension. */
export function nameOf(path: string): string {
  return path
    .replace(/^(?:(?:.*?\/)??submissions|.*)\//is, "")
    .replace(/\.ya?ml$/i, "");
}

/** Whether a file seems meant as a submission, as `a.yaml.txt`, `a.ymal` and `a` do, but is not named like one. */
export function isMisnamed(path: string): boolean {
  return (
    !isManaged(path) &&
    isManaged(`${path}.yaml`) &&
    /\.ya?ml\W|\.(ya?m|ya?l|ymal|yalm|yaml\w)$|\/(?!README$|LICENSE$)[^./]+$/i.test(
      path,
    )
  );
}

/** Why the runners may not read a source, if they may not. */
function refusalOf(
  { field, text }: { field: string; text: string },
  { policy: { sources } }: Settings,
): string | undefined {
  const { isLocal, kind } = sourceOf(text);
  if (isLocal) {
    return `a runner cannot read a folder on your machine; push the model to the Hub or a bucket, and set ${field} to that place`;
  }
  return kind === "bucket" && !isUnder(text, sources)
    ? `the operator's policy allows ${sources.join(", ") || "no bucket"} as a source; ask for this prefix to be added to policy.sources in paddock.yaml`
    : undefined;
}

export function readManagedFile(
  path: string,
  content: string | Problem,
  settings: Settings,
): ManagedFile {
  const { value, errors, warnings } = readSubmission(content, settings);
  const text = typeof content === "string" ? content : "";
  const file = { path, text, errors, warnings, value: undefined };
  if (value === undefined) {
    return file;
  }
  const { submission, fingerprint } = value;
  if (submission.submission_type === "blend") {
    return { ...file, blend: { submission, fingerprint } };
  }
  const refusals = (isManaged(path) ? sourcesIn(submission) : []).flatMap(
    (source) => {
      const message = refusalOf(source, settings);
      return message ? { ...locateField(text, [source.field]), message } : [];
    },
  );
  if (refusals.length > 0) {
    return { ...file, errors: refusals };
  }
  return { ...file, value: { submission, fingerprint } };
}
