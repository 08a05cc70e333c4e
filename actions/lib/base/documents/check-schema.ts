import type * as z from "zod";
import { groupBy } from "../grouping.ts";
import { fieldsOf, toJsonSchema, type Field } from "./json-schema.ts";
import { isMapping, type YamlValue } from "./parse-yaml.ts";
import {
  errorAt,
  pathText,
  quote,
  type CheckResult,
  type Path,
} from "./problem.ts";
import { closestName } from "./suggest.ts";

/** Maps other tools' names for a field to Paddock's name. */
type Synonyms = Readonly<Record<string, string>>;

function adviceFor(
  key: string,
  parent: Path,
  fields: readonly Field[],
  synonyms: Synonyms,
): string {
  const isSibling = ({ path }: Field): boolean =>
    path.length === parent.length + 1 &&
    parent.every((step, index) => path[index] === "*" || path[index] === step);
  const siblings = fields
    .filter(isSibling)
    .flatMap(({ path }) => path.slice(-1));
  const intended = Object.hasOwn(synonyms, key) ? (synonyms[key] ?? key) : key;
  const field = fields.find(({ path }) => path.at(-1) === intended);
  if (field && !siblings.includes(intended)) {
    const place =
      field.path.length > 1
        ? `under ${field.path.slice(0, -1).join(".")}`
        : "at the top level";
    return `${intended} belongs ${place}`;
  }
  const closest = closestName(intended, siblings);
  return closest
    ? `did you mean ${closest}?`
    : `remove it, or use one of ${siblings.join(", ")}`;
}

function valueAt(
  root: YamlValue | undefined,
  path: Path,
): YamlValue | undefined {
  const [step, ...rest] = path;
  if (step === undefined || typeof root !== "object" || root === null) {
    // With a shorthand such as `quantization: fp8`, the string is the nested field's value.
    return root;
  }
  return valueAt(
    Array.isArray(root) ? root[Number(step)] : root[String(step)],
    rest,
  );
}

function describeIssue(
  issue: z.core.$ZodIssue,
  given: YamlValue | undefined,
): string {
  const subject = pathText(issue.path) || "the file";
  const expectation =
    issue.code === "invalid_key" ? issue.issues[0]?.message : issue.message;
  if (given === undefined || given === null) {
    return `${subject} is missing; it must be ${expectation}`;
  }
  if (issue.code === "invalid_key") {
    return `the name of ${subject} must be ${expectation}`;
  }
  if (typeof given === "string") {
    return `${subject} is ${quote(given)}, but must be ${expectation}`;
  }
  return `${subject} is a ${Array.isArray(given) ? "list" : "mapping"}, but must be ${expectation}`;
}

/** A copy without the fields at `paths`. A list that contains one is removed entirely, so that no index shifts. */
function without(
  value: YamlValue,
  paths: readonly Path[],
): YamlValue | undefined {
  if (paths.length === 0) {
    return value;
  }
  if (!isMapping(value) || paths.some((path) => path.length === 0)) {
    return undefined;
  }
  const byKey = groupBy(paths, ([step]) => step);
  const entries = Object.entries(value).flatMap(([key, item]) => {
    const below = (byKey.get(key) ?? []).map((path) => path.slice(1));
    const kept = without(item, below);
    return kept === undefined ? [] : [[key, kept] as const];
  });
  return Object.fromEntries(entries);
}

/**
 * Each error message in `schema` must complete "must be …". If some fields are invalid, `value`
 * is parsed from the others, so that later checks can still run.
 */
export function checkSchema<T>(
  schema: z.ZodType<T>,
  input: YamlValue,
  synonyms: Synonyms = {},
): CheckResult<T> {
  const result = schema.safeParse(input);
  if (result.success) {
    return { value: result.data, findings: [] };
  }
  const fields = fieldsOf(toJsonSchema(schema));
  const findings = result.error.issues.flatMap((issue) => {
    const { path } = issue;
    if (issue.code !== "unrecognized_keys") {
      return errorAt(path, describeIssue(issue, valueAt(input, path)));
    }
    return issue.keys.map((key) => {
      const message = `unknown key ${quote(key)}; ${adviceFor(key, path, fields, synonyms)}`;
      return { ...errorAt([...path, key], message), atKey: true };
    });
  });
  const invalidPaths = findings.map((finding) => finding.path);
  const validInput = without(input, invalidPaths);
  return { value: schema.safeParse(validInput).data, findings };
}
