import { printable } from "#base/documents/printable.ts";
import { problemLines } from "#base/documents/problem.ts";
import { readSettings } from "#spec/settings/read-settings.ts";
import {
  type Validation,
  validateFiles,
} from "#spec/submission/validate-files.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";

function linesOf(validation: Validation): string[] {
  const { file, ok, id_stem } = validation;
  const verdict = `${file}: ok${id_stem === null ? "" : ` (${id_stem})`}`;
  return [...problemLines(file, validation), ...(ok ? [verdict] : [])];
}

export async function validate(
  files: string[],
  options: CommonOptions,
): Promise<number> {
  const validations = await validateFiles(
    files,
    await readSettings(options.config),
  );
  printResult(options, {
    json: validations,
    text: printable(`${validations.flatMap(linesOf).join("\n")}\n`),
  });
  return validations.every(({ ok }) => ok) ? EXIT.done : EXIT.input;
}
