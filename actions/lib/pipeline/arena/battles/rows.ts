// What the readers of CSV and of JSON have in common.

import { excerpt } from "#base/documents/printable.ts";
import { InputError } from "#base/errors.ts";

/** A fault of the row that is being read. `readBattles` adds its file and line. */
export class RowError extends InputError {}

export interface Columns {
  modelA: number;
  modelB: number;
  winner: number;
  id: number | undefined;
  others: { index: number; name: string }[];
}

export interface RowSink {
  /** Says where in the text the next row starts, before anything can go wrong with it. */
  moveTo(offset: number): void;
  take(columns: Columns, cells: readonly unknown[]): void;
}

const REQUIRED = ["model_a", "model_b", "winner"];

export function jsonOf(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch (cause) {
    throw new RowError("a value is nested too deeply", {
      fix: "Leave out its column.",
      cause,
    });
  }
}

/** A value from a file, fit for a message. */
export function quoted(value: unknown): string {
  return excerpt(jsonOf(value).slice(0, 1000), 80);
}

/** Makes `Model A`, `model_a` and `modelA` the same. */
export function simplified(name: string): string {
  return name.toLowerCase().replaceAll(/[\s_"\u200B-]/g, "");
}

export function missingColumns(header: readonly string[]): string[] {
  const names = header.map(simplified);
  return REQUIRED.filter((name) => !names.includes(simplified(name)));
}

export function columnsOf(header: readonly string[]): Columns {
  const missing = missingColumns(header);
  if (missing.length > 0) {
    throw new RowError(
      `there is no ${missing.join(" or ")} among ${quoted(header)}`,
      { fix: "Name the columns model_a, model_b and winner." },
    );
  }
  const names = header.map(simplified);
  const indexOf = (name: string): number => {
    const index = names.indexOf(simplified(name));
    if (index !== names.lastIndexOf(simplified(name))) {
      throw new RowError(`two columns are named ${name}`, {
        fix: "Remove or rename one of them.",
      });
    }
    return index;
  };
  const known = {
    modelA: indexOf("model_a"),
    modelB: indexOf("model_b"),
    winner: indexOf("winner"),
    id: ["battle_id", "id"].map(indexOf).find((index) => index >= 0),
  };
  const taken = Object.values(known);
  // A column without a name holds row numbers, as pandas and R write them.
  const others = names
    .map((name, index) => ({ index, name }))
    .filter(({ index, name }) => name !== "" && !taken.includes(index));
  return { ...known, others };
}
