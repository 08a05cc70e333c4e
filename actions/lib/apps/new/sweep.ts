// The files that `paddock new` makes of its --set options.

import { InputError } from "#base/errors.ts";

export const MAX_FILES = 256;
const MAX_NAME_LENGTH = 200;

export interface Variant {
  /** For the file's name. Empty unless a field has several values. */
  suffix: string;
  settings: [path: string[], value: string][];
}

export function slugOf(text: string): string {
  return text
    .toLowerCase()
    .replaceAll(/[^\p{L}\d._-]+/gu, "-")
    .replaceAll(/^[.-]+|[.-]+$/g, "")
    .slice(0, MAX_NAME_LENGTH);
}

function parseSet(text: string): { path: string[]; values: string[] } {
  const [, field, list] =
    /^\s*([\w-]+(?:\.[\w-]+)*)\s*=(.*)$/s.exec(text) ?? [];
  const values = list?.split(",").map((value) => value.trim()) ?? [];
  if (field === undefined || values.includes("")) {
    throw new InputError(`--set ${text} is not a field with its values.`, {
      fix: "Write it as FIELD=A,B, such as generation_params.temperature=0.7,1.0.",
    });
  }
  return { path: field.split("."), values: [...new Set(values)] };
}

/** One variant for each combination of the values. Each of the `models` gets a file for each. */
export function variantsOf(sets: readonly string[], models: number): Variant[] {
  const fields = sets.map(parseSet);
  const names = fields.map(({ path }) => `${path.join(".")}.`);
  const twice = names.find((name, index) =>
    names.some((other, at) => at !== index && other.startsWith(name)),
  );
  if (twice !== undefined) {
    throw new InputError(`--set gives ${twice.slice(0, -1)} twice.`, {
      fix: "Give each field once, with commas between its values.",
    });
  }
  const count = fields.reduce(
    (product, { values }) => product * values.length,
    models,
  );
  if (count > MAX_FILES) {
    throw new InputError(
      `That makes ${count} files, over the limit of ${MAX_FILES}.`,
      {
        fix: "Use fewer values or a narrower pattern, or run the command several times.",
      },
    );
  }
  return fields.reduce<Variant[]>(
    (variants, { path, values }) =>
      variants.flatMap(({ suffix, settings }) =>
        values.map((value) => ({
          suffix:
            values.length > 1 ? `${suffix}-${path.at(-1)}-${value}` : suffix,
          settings: [...settings, [path, value]],
        })),
      ),
    [{ suffix: "", settings: [] }],
  );
}
