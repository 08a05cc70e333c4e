import { sortBy } from "es-toolkit";

export interface Position {
  line: number;
  column: number;
}

export interface Problem extends Position {
  message: string;
}

/** The keys and list indexes that lead to a value. */
export type Path = readonly PropertyKey[];

/** An error or warning about the value at `path`. It becomes a Problem once its line and column are known. */
export interface Finding {
  severity: "error" | "warning";
  path: Path;
  message: string;
  /** Points at the key, not at its value. */
  atKey?: boolean;
}

export function errorAt(path: Path, message: string): Finding {
  return { severity: "error", path, message };
}

export function warningAt(path: Path, message: string): Finding {
  return { severity: "warning", path, message };
}

/** A parsed value, or undefined, with the errors and warnings about it. */
export interface CheckResult<T> {
  value: T | undefined;
  findings: Finding[];
}

export interface Problems {
  errors: Problem[];
  warnings: Problem[];
}

export const FILE_START: Position = { line: 1, column: 1 };

export function pathText(path: Path): string {
  const steps = path.map((key) =>
    typeof key === "number" ? `[${key}]` : `.${String(key)}`,
  );
  return steps.join("").replace(/^\./, "");
}

/** Quotes user text for a message: on one line, and cut to 60 characters. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

/** Errors and warnings in the file's order, as compilers print them. */
export function problemLines(
  file: string,
  { errors, warnings }: Problems,
): string[] {
  const problems = [
    ...errors.map((problem) => ({ ...problem, severity: "error" })),
    ...warnings.map((problem) => ({ ...problem, severity: "warning" })),
  ];
  return sortBy(problems, ["line", "column"]).map(
    ({ line, column, severity, message }) =>
      `${file}:${line}:${column}: ${severity}: ${message}`,
  );
}
