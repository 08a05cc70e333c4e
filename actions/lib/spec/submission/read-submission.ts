import { checkSchema } from "#base/documents/check-schema.ts";
import { isMapping } from "#base/documents/parse-yaml.ts";
import { errorAt, type Problem } from "#base/documents/problem.ts";
import {
  readDocument,
  type ReadResult,
} from "#base/documents/read-document.ts";
import type { Settings } from "../settings/schema.ts";
import { crossCheck } from "./cross-checks.ts";
import { adaptPastedHeader, atOriginalPath } from "./pasted-header.ts";
import { checkPolicy } from "./policy.ts";
import { SYNONYMS, submissionSchema } from "./schema.ts";
import { resolveSubmission, type Fingerprinted } from "./submission.ts";

/** Parses and validates a submission file, offline. If `text` is a read error, that error is returned. */
export function readSubmission(
  text: string | Problem,
  settings: Settings,
): ReadResult<Fingerprinted> {
  return readDocument(text, (value, placeOf) => {
    const given = value ?? {};
    if (!isMapping(given)) {
      const message =
        "the file must be a mapping of keys to values, such as model_repo: Org/Model";
      return { value: undefined, findings: [errorAt([], message)] };
    }
    const { file, findings } = adaptPastedHeader(given, placeOf);
    const checked = checkSchema(submissionSchema, file, SYNONYMS);
    const fields = checked.value;
    if (fields !== undefined) {
      findings.push(
        ...crossCheck(fields, file),
        ...checkPolicy(fields, settings),
      );
    }
    return {
      value: fields && resolveSubmission(fields),
      findings: [...findings, ...checked.findings].map((finding) =>
        atOriginalPath(finding, placeOf),
      ),
    };
  });
}
