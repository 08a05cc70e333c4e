import { sortBy, uniqBy } from "es-toolkit";
import { InputError } from "../errors.ts";
import { plural } from "../format.ts";
import { parseYaml, type PlaceOf, type YamlValue } from "./parse-yaml.ts";
import {
  FILE_START,
  problemLines,
  type CheckResult,
  type Finding,
  type Position,
  type Problem,
  type Problems,
} from "./problem.ts";

/** The result of reading a file. `value` is set only if there are no errors. */
export interface ReadResult<T> extends Problems {
  value: T | undefined;
}

/** The position of a finding's field or, if the file omits that field, of its nearest parent. */
function positionOf({ path, atKey }: Finding, placeOf: PlaceOf): Position {
  const own = placeOf(path);
  if (own) {
    return atKey ? own.key : own.value;
  }
  const parent = path
    .map((_, length) => placeOf(path.slice(0, length)))
    .findLast(Boolean);
  return (parent?.style ? parent.value : parent?.key) ?? FILE_START;
}

function inFileOrder(problems: Problem[]): Problem[] {
  const distinct = uniqBy(problems, (problem) => JSON.stringify(problem));
  return sortBy(distinct, ["line", "column"]);
}

/** Parses and checks a YAML file, and collects all errors and warnings with their lines and columns. */
export function readDocument<T>(
  text: string | Problem,
  interpret: (value: YamlValue, placeOf: PlaceOf) => CheckResult<T>,
): ReadResult<T> {
  if (typeof text !== "string") {
    return { value: undefined, errors: [text], warnings: [] };
  }
  const yaml = parseYaml(text);
  const { value, findings } =
    yaml.value === undefined
      ? { value: undefined, findings: [] }
      : interpret(yaml.value, yaml.placeOf);
  const problemsOf = (severity: Finding["severity"]): Problem[] =>
    findings
      .filter((finding) => finding.severity === severity)
      .map((finding) => ({
        ...positionOf(finding, yaml.placeOf),
        message: finding.message,
      }));
  const errors = inFileOrder([...yaml.errors, ...problemsOf("error")]);
  return {
    value: errors.length === 0 ? value : undefined,
    errors,
    warnings: inFileOrder(problemsOf("warning")),
  };
}

export class InvalidFileError extends InputError {
  readonly file: string;
  readonly problems: Problems;

  constructor(file: string, problems: Problems) {
    super(`${file} has ${plural(problems.errors.length, "error")}.`, {
      fix: "Correct the lines below.",
      log: problemLines(file, problems).join("\n"),
    });
    this.file = file;
    this.problems = problems;
  }
}

/** Returns the parsed value, or throws an InvalidFileError that lists the file's problems. */
export function valueOrThrow<T>(file: string, reading: ReadResult<T>): T {
  if (reading.value === undefined) {
    throw new InvalidFileError(file, reading);
  }
  return reading.value;
}

/** The position of the first of `fields` that appears in the file. A field's top-level section also counts. */
export function locateField(text: string, fields: readonly string[]): Position {
  const { placeOf } = parseYaml(text);
  const paths = fields.flatMap((field) => {
    const path = field.split(".");
    return [path, path.slice(-1), path.slice(0, 1)];
  });
  return paths.map((path) => placeOf(path)?.key).find(Boolean) ?? FILE_START;
}
