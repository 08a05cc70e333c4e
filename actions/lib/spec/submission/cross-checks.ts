// What the schema cannot say: whether a file's fields make sense together.

import { type YamlMapping, isMapping } from "#base/documents/parse-yaml.ts";
import { type Finding, type Path, quote } from "#base/documents/problem.ts";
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
} from "#model/weights/checkpoint/model-reference.ts";
import { engineConflicts } from "#model/weights/recipe/engine-options.ts";
import type { SubmissionFields } from "./schema.ts";

/** `file` tells what was written, where `fields` has defaults and lacks what was unsound. */
type Check = (fields: SubmissionFields, file: YamlMapping) => Iterable<Finding>;

function error(path: Path, message: string): Finding {
  return { severity: "error", path, message };
}

function warning(path: Path, message: string): Finding {
  return { severity: "warning", path, message };
}

const MODEL_ONLY_FIELDS = [
  "model_repo",
  "revision",
  "subfolder",
  "quantization",
  "generation_params",
  "formatter",
  "reward_model",
  "serving",
];

const checkType: Check = function* ({ submission_type, members }, file) {
  const isGiven = (key: string): boolean => (file[key] ?? null) !== null;
  if (submission_type === "basic") {
    if (isGiven("members")) {
      yield error(
        ["members"],
        "only a blend has members; add submission_type: blend, or remove them",
      );
    } else if (!isGiven("model_repo")) {
      yield error(
        ["model_repo"],
        "model_repo is missing; add a line such as model_repo: Org/Model",
      );
    }
    return;
  }
  if (!isGiven("members")) {
    yield error(
      ["submission_type"],
      "a blend needs members; add a list of {id, weight}",
    );
  }
  for (const key of MODEL_ONLY_FIELDS.filter(isGiven)) {
    yield error([key], `a blend takes ${key} from its members; remove it`);
  }
  const ids = (members ?? []).map(({ id }) => id);
  for (const [index, id] of ids.entries()) {
    if (ids.indexOf(id) < index) {
      yield error(
        ["members", index, "id"],
        `${id} is listed twice; list it once and add up its weights`,
      );
    }
  }
};

const checkModel: Check = function* ({ model_repo, revision, subfolder }) {
  if (model_repo === undefined) {
    return;
  }
  const reference = parseModelReference(model_repo);
  if (reference === undefined) {
    const expectation =
      "Org/Model, its Hub URL, or a folder that starts with ./, ../ or /";
    yield error(
      ["model_repo"],
      `model_repo is ${quote(model_repo)}, but must be ${expectation}`,
    );
    return;
  }
  if (
    !sourceOf(model_repo).hasRevisions &&
    revision !== undefined &&
    revision !== "main"
  ) {
    yield error(
      ["revision"],
      `a ${sourceOf(model_repo).kind} has no revisions; remove this line`,
    );
  }
  const given = { revision, subfolder: normalizeSubfolder(subfolder) };
  for (const key of ["revision", "subfolder"] as const) {
    const inUrl = reference[key];
    if (
      inUrl !== undefined &&
      given[key] !== undefined &&
      inUrl !== given[key]
    ) {
      yield error(
        [key],
        `${key} contradicts the URL in model_repo, which says ${quote(inUrl)}; keep one of them`,
      );
    }
  }
};

const checkQuantization: Check = function* ({ quantization }, file) {
  const { mode, group_size } = quantization;
  const written = file["quantization"];
  const isModeUnsound =
    mode === undefined &&
    isMapping(written) &&
    typeof written["mode"] === "string";
  if (group_size !== undefined && mode !== "w4a16" && !isModeUnsound) {
    yield error(
      ["quantization", "group_size"],
      "only w4a16 has a group_size; set mode: w4a16, or remove it",
    );
  }
  if (!isModeUnsound) {
    for (const [key, message] of engineConflicts(quantization)) {
      yield error(["quantization", key], message);
    }
  }
};

const checkSampling: Check = function* ({
  generation_params: { temperature, best_of },
}) {
  if (temperature === 0 && best_of > 1) {
    const message = `at temperature 0 all ${best_of} candidates would be equal, so one is drawn; set best_of: 1`;
    yield warning(["generation_params", "temperature"], message);
  }
};

const LONGEST_LEVEL_S = 1800;

const checkLoad: Check = function* ({ stress: { load } }) {
  const slowest = Math.min(...(load.levels ?? []));
  if (load.mode === "rate" && load.requests / slowest > LONGEST_LEVEL_S) {
    yield error(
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
      yield error(
        path,
        `chat_template uses the model's own template; remove ${name}, or the preset`,
      );
    }
    const allowed = PLACEHOLDERS[name];
    const used = placeholdersIn(template);
    const unknown = [...new Set(used)].filter(
      (placeholder) => !allowed.includes(placeholder),
    );
    for (const placeholder of unknown) {
      const closest = closestName(placeholder, allowed);
      const advice = closest
        ? `did you mean {${closest}}?`
        : `use ${allowed.map((one) => `{${one}}`).join(", ")}, or double the braces to keep them as text`;
      yield error(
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
      yield warning(
        path,
        `${name} has no {message}, so the model will not see what was said; add it`,
      );
    }
    if (/\{\{(char|user)\}\}/.test(template)) {
      yield warning(
        path,
        "{{char}} and {{user}} stay text; write {bot_name} and {user_name}",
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
    checkModel,
    checkQuantization,
    checkSampling,
    checkLoad,
    checkTemplates,
  ];
  return checks.flatMap((check) => [...check(fields, file)]);
}
