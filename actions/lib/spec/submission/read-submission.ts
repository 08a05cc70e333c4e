import { checkSchema } from "#base/documents/check-schema.ts";
import { type YamlMapping, isMapping } from "#base/documents/parse-yaml.ts";
import { errorAt, type Problem } from "#base/documents/problem.ts";
import {
  readDocument,
  type ReadResult,
} from "#base/documents/read-document.ts";
import { TEMPLATE_NAMES } from "#model/prompt/templates.ts";
import type { Settings } from "../settings/schema.ts";
import { crossCheck } from "./cross-checks.ts";
import { adaptPastedHeader, atOriginalPath } from "./pasted-header.ts";
import { checkPolicy } from "./policy.ts";
import {
  SYNONYMS,
  type SubmissionFields,
  THINKING_TIMEOUT_S,
  submissionSchema,
} from "./schema.ts";
import { resolveSubmission, type Fingerprinted } from "./submission.ts";

/** Thinking needs a template that has a place for it, and more time than the usual timeout. */
function withThinkingDefaults(
  fields: SubmissionFields,
  file: YamlMapping,
  { policy }: Settings,
): SubmissionFields {
  const { thinking, formatter, stress } = fields;
  if (!thinking) {
    return fields;
  }
  const hasFormat = [
    formatter.preset,
    ...TEMPLATE_NAMES.map((name) => formatter[name]),
  ].some((given) => given !== undefined);
  const hasTimeout =
    isMapping(file["stress"]) && Boolean(file["stress"]["timeout_s"]);
  const timeout_s = Math.min(THINKING_TIMEOUT_S, policy.stress.max_timeout_s);
  return {
    ...fields,
    formatter: hasFormat
      ? formatter
      : { ...formatter, preset: "chat_template" },
    stress: hasTimeout ? stress : { ...stress, timeout_s },
  };
}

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
    const fields =
      checked.value && withThinkingDefaults(checked.value, file, settings);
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
