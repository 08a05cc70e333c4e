import type { Problem } from "#base/documents/problem.ts";
import { type ReadResult, locateField } from "#base/documents/read-document.ts";
import { sourceOf } from "#model/weights/checkpoint/model-reference.ts";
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
  /** Set instead of `value` if the file is a blend. */
  blend?: Fingerprinted<BlendSubmission>;
}

export function isManaged(path: string): boolean {
  return /^submissions\/(?!examples\/).+\.ya?ml$/is.test(path);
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
  if (sourceOf(submission.model_repo).isLocal && isManaged(path)) {
    const message =
      "a runner cannot read a folder on your machine; push the model to the Hub, and set model_repo to that repo";
    const position = locateField(text, ["model_repo"]);
    return { ...file, errors: [{ ...position, message }] };
  }
  return { ...file, value: { submission, fingerprint } };
}
