// Checks that involve several fields of a submission, which the schema cannot express.

import { difference, uniq } from "es-toolkit";
import { type YamlMapping, isMapping } from "#base/documents/parse-yaml.ts";
import {
  type Finding,
  errorAt,
  quote,
  warningAt,
} from "#base/documents/problem.ts";
import { closestName } from "#base/documents/suggest.ts";
import {
  PLACEHOLDERS,
  TEMPLATE_NAMES,
  placeholdersIn,
} from "#model/prompt/templates.ts";
import {
  normalizeSubfolder,
  parseModelReference,
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import { engineConflicts } from "#model/weights/recipe/engine-options.ts";
import type { SubmissionFields } from "./schema.ts";

/** `file` is what the user wrote. `fields` has the defaults added and the invalid fields removed. */
type Check = (fields: SubmissionFields, file: YamlMapping) => Iterable<Finding>;

const MODEL_ONLY_FIELDS = [
  "model_repo",
  "evaluation",
  "revision",
  "subfolder",
  "base_model",
  "base_revision",
  "adapter",
  "tokenizer",
  "thinking",
  "quantization",
  "generation_params",
  "formatter",
  "reward_model",
  "serving",
  "rollout",
  "idle_minutes",
];

const checkType: Check = function* ({ submission_type, members }, file) {
  const isGiven = (key: string): boolean => (file[key] ?? null) !== null;
  if (submission_type === "basic") {
    if (isGiven("members")) {
      yield errorAt(
        ["members"],
        "only a blend has members; add submission_type: blend, or remove them",
      );
    } else if (!isGiven("model_repo")) {
      yield errorAt(
        ["model_repo"],
        "model_repo is missing; add a line such as model_repo: Org/Model",
      );
    }
    return;
  }
  if (!isGiven("members")) {
    yield errorAt(
      ["submission_type"],
      "a blend needs members; add a list of {name, weight}",
    );
  }
  for (const key of MODEL_ONLY_FIELDS.filter(isGiven)) {
    yield errorAt([key], `a blend takes ${key} from its members; remove it`);
  }
  const ids = (members ?? []).map(({ id, name }) =>
    id && name ? undefined : (id ?? name),
  );
  for (const [index, id] of ids.entries()) {
    if (id === undefined) {
      yield errorAt(
        ["members", index],
        "a member needs a name or an id; give exactly one of them",
      );
    } else if (ids.indexOf(id) < index) {
      yield errorAt(
        ["members", index],
        `${id} is listed twice; list it once and add up its weights`,
      );
    }
  }
};

const checkSources: Check = function* (fields) {
  const given = {
    model_repo: {
      revision: fields.revision,
      subfolder: normalizeSubfolder(fields.subfolder),
    },
    base_model: { base_revision: fields.base_revision },
    tokenizer: {},
  };
  for (const { field, text } of sourcesIn(fields)) {
    const reference = parseModelReference(text);
    if (reference === undefined) {
      const expectation =
        "Org/Model, its Hub URL, s3://bucket/prefix, or a folder that starts with ./, ../ or /";
      yield errorAt(
        [field],
        `${field} is ${quote(text)}, but must be ${expectation}`,
      );
      continue;
    }
    const { hasRevisions, kind } = sourceOf(text);
    for (const [key, inField] of Object.entries<string | undefined>(
      given[field],
    )) {
      const inUrl =
        key === "subfolder" ? reference.subfolder : reference.revision;
      if (
        key !== "subfolder" &&
        !hasRevisions &&
        (inField ?? "main") !== "main"
      ) {
        yield errorAt([key], `a ${kind} has no revisions; remove this line`);
      } else if (inUrl !== undefined && (inField ?? inUrl) !== inUrl) {
        yield errorAt(
          [key],
          `${key} contradicts the URL in ${field}, which says ${quote(inUrl)}; keep one of them`,
        );
      }
    }
  }
};

const checkQuantization: Check = function* ({ quantization }, file) {
  const { mode, group_size } = quantization;
  const written = file["quantization"];
  const isModeInvalid =
    mode === undefined &&
    isMapping(written) &&
    typeof written["mode"] === "string";
  if (isModeInvalid) {
    return;
  }
  if (group_size !== undefined && mode !== "w4a16") {
    yield errorAt(
      ["quantization", "group_size"],
      "only w4a16 has a group_size; set mode: w4a16, or remove it",
    );
  }
  for (const [key, message] of engineConflicts(quantization)) {
    yield errorAt(["quantization", key], message);
  }
};

const checkSampling: Check = function* ({
  thinking,
  generation_params: { temperature, best_of = 1, max_thinking_tokens },
}) {
  if (max_thinking_tokens !== undefined && !thinking) {
    yield errorAt(
      ["generation_params", "max_thinking_tokens"],
      "the model does not think; add thinking: true, or remove this line",
    );
  }
  if (temperature === 0 && best_of > 1) {
    const message = `at temperature 0 all ${best_of} candidates would be equal, so only one is generated; set best_of: 1`;
    yield warningAt(["generation_params", "temperature"], message);
  }
};

const MAX_LEVEL_SECONDS = 1800;

const checkLoad: Check = function* ({ stress: { load } }) {
  const slowest = Math.min(...(load.levels ?? []));
  if (load.mode === "rate" && load.requests / slowest > MAX_LEVEL_SECONDS) {
    yield errorAt(
      ["stress", "load", "levels"],
      `${load.requests} requests at ${slowest} a second take over half an hour; raise that rate, or lower load.requests`,
    );
  }
};

const checkTemplates: Check = function* ({ formatter }) {
  for (const name of TEMPLATE_NAMES) {
    const path = ["formatter", name];
    const template = formatter[name];
    if (template === undefined) {
      continue;
    }
    if (formatter.preset === "chat_template") {
      yield errorAt(
        path,
        `chat_template uses the model's own template; remove ${name}, or the preset`,
      );
    }
    const allowed = PLACEHOLDERS[name];
    const used = placeholdersIn(template);
    const unknown = difference(uniq(used), allowed);
    for (const placeholder of unknown) {
      const closest = closestName(placeholder, allowed);
      const advice = closest
        ? `did you mean {${closest}}?`
        : `use ${allowed.map((known) => `{${known}}`).join(", ")}, or double the braces to keep them as text`;
      yield errorAt(
        path,
        `unknown placeholder {${placeholder.slice(0, 60)}} in ${name}; ${advice}`,
      );
    }
    if (
      template !== "" &&
      unknown.length === 0 &&
      allowed.includes("message") &&
      !used.includes("message")
    ) {
      yield warningAt(
        path,
        `${name} has no {message}, so the prompt will omit the text of those messages; add {message}`,
      );
    }
    if (/\{\{(char|user)\}\}/.test(template)) {
      yield warningAt(
        path,
        "{{char}} and {{user}} are not replaced with names; write {bot_name} and {user_name}",
      );
    }
  }
};

export function crossCheck(
  fields: SubmissionFields,
  file: YamlMapping,
): Finding[] {
  const checks = [
    checkType,
    checkSources,
    checkQuantization,
    checkSampling,
    checkLoad,
    checkTemplates,
  ];
  return checks.flatMap((check) => [...check(fields, file)]);
}
