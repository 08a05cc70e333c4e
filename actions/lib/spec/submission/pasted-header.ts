// Lets the header of a Chaiverse submission page serve as a submission file.

import { toNumber } from "#base/documents/fields.ts";
import {
  isMapping,
  type PlaceOf,
  type YamlMapping,
  type YamlValue,
} from "#base/documents/parse-yaml.ts";
import {
  errorAt,
  warningAt,
  type Finding,
  type Path,
} from "#base/documents/problem.ts";
import { TEMPLATE_NAMES } from "#model/prompt/templates.ts";

const RESULT_FIELDS = new Set([
  "submission_id",
  "model_group",
  "status",
  "timestamp",
  "num_battles",
  "num_wins",
  "celo_rating",
  "family_friendly_score",
  "family_friendly_standard_error",
  "model_architecture",
  "model_num_parameters",
  "display_name",
  "ineligible_reason",
  "is_internal_developer",
  "language_model",
  "model_size",
  "ranking_group",
  "us_pacific_date",
  "win_ratio",
]);

/** The page repeats these generation parameters at the top level. */
const REPEATED_FIELDS = ["best_of", "max_input_tokens", "max_output_tokens"];

/** Edits `file` in place, and returns any errors and warnings about the edit. */
type Adaptation = (file: YamlMapping, placeOf: PlaceOf) => Finding[];

const dropResults: Adaptation = (file) => {
  const found = Object.keys(file).filter((key) => RESULT_FIELDS.has(key));
  for (const key of found) {
    delete file[key];
  }
  const message = `ignored, because they are results and not settings: ${found.join(", ")}`;
  return found
    .slice(0, 1)
    .map((key) => ({ ...warningAt([key], message), atKey: true }));
};

const moveRepeatedFields: Adaptation = (file, placeOf) =>
  REPEATED_FIELDS.flatMap((key): Finding[] => {
    const outer = file[key] ?? null;
    delete file[key];
    const params = file["generation_params"] ?? {};
    if (outer === null || !isMapping(params)) {
      return [];
    }
    const inner = params[key] ?? outer;
    file["generation_params"] = { ...params, [key]: inner };
    if (toNumber(inner) === toNumber(outer)) {
      return [];
    }
    const line = placeOf(["generation_params", key])?.key.line;
    const message = `${key} contradicts generation_params.${key} on line ${line}; remove this one`;
    return [errorAt([key], message)];
  });

/** Python prints a line break as \n within single quotes, where YAML sees two characters. */
const restoreLineBreaks: Adaptation = (file, placeOf) => {
  const findings: Finding[] = [];
  const restore = (value: YamlValue, path: Path): YamlValue => {
    if (Array.isArray(value)) {
      return value.map((item, index) => restore(item, [...path, index]));
    }
    const style = placeOf(path)?.style;
    if (
      typeof value !== "string" ||
      (style !== "QUOTE_SINGLE" && style !== "PLAIN")
    ) {
      return value;
    }
    const restored = value.replaceAll(/\\[\\n]/g, (escape) =>
      escape === "\\n" ? "\n" : escape,
    );
    if (restored !== value) {
      const message =
        "\\n outside double quotes is two characters in YAML, and was read as a line break; use double quotes";
      findings.push(warningAt(path, message));
    }
    return restored;
  };
  const restoreField = (
    section: string,
    key: string,
    empty: YamlValue,
  ): void => {
    const parent = file[section];
    const value = isMapping(parent) ? parent[key] : undefined;
    if (isMapping(parent) && value !== undefined) {
      // These fields may be empty, so a key with no value means empty, not the default.
      parent[key] = restore(value ?? empty, [section, key]);
    }
  };
  restoreField("generation_params", "stopping_words", []);
  for (const name of TEMPLATE_NAMES) {
    restoreField("formatter", name, "");
  }
  return findings;
};

/** If a finding is about a value that was moved into generation_params, points it back at the top-level key. */
export function atOriginalPath(finding: Finding, placeOf: PlaceOf): Finding {
  const [section, key] = finding.path;
  const wasMoved =
    section === "generation_params" &&
    key !== undefined &&
    !placeOf(finding.path) &&
    placeOf([key]);
  return wasMoved ? { ...finding, path: [key] } : finding;
}

export function adaptPastedHeader(
  given: YamlMapping,
  placeOf: PlaceOf,
): { file: YamlMapping; findings: Finding[] } {
  const file = structuredClone(given);
  const findings = [dropResults, moveRepeatedFields, restoreLineBreaks].flatMap(
    (adapt) => adapt(file, placeOf),
  );
  return { file, findings };
}
