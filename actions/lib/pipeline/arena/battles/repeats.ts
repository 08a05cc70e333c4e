import { hash } from "node:crypto";
import type { Battle } from "./battle.ts";
import { type Columns, RowError, jsonOf, quoted } from "./rows.ts";

const NUMBER = /^[+-]?\d+([.,]\d+)?(e[+-]?\d+)?$/i;

const BOOLEAN = /^(true|false)$/i;

const TIME =
  /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$/;

const ZONE = /(Z|[+-]\d\d:?\d\d)$/;

/** Normalizes a value that JSON, CSV and spreadsheets each format differently. */
function canonical(cell: unknown): string | number {
  if (typeof cell === "number") {
    return cell;
  }
  if (typeof cell !== "string") {
    return cell === null || cell === undefined ? "" : jsonOf(cell);
  }
  const text = cell.trim();
  if (TIME.test(text)) {
    return Date.parse(ZONE.test(text) ? text : `${text}Z`) || text;
  }
  if (NUMBER.test(text)) {
    return Number(text.replace(",", "."));
  }
  return BOOLEAN.test(text) ? text.toLowerCase() : text;
}

const ROUNDED_BY_SPREADSHEET = /^\d([.,]\d+)?E\+\d+$/;

function idOf(cell: unknown): string {
  const id = typeof cell === "string" ? cell.trim() : String(canonical(cell));
  const isRounded =
    typeof cell === "number"
      ? cell > Number.MAX_SAFE_INTEGER
      : ROUNDED_BY_SPREADSHEET.test(id);
  if (isRounded) {
    throw new RowError(`the id ${id} is a number that has lost digits`, {
      fix: "Export the battles again, with their ids as text.",
    });
  }
  // Spreadsheets drop leading zeros, so ignore them.
  return /^0\d+$/.test(id) ? id.replace(/^0+(?=\d)/, "") : id;
}

/** A remembered battle takes about 125 bytes of heap, and a Map holds at most 16.7 million entries. */
const MOST_REMEMBERED = 10_000_000;

/** A short key for a text. A substring would keep the whole file's text in memory. */
function keyOf(text: string): string {
  return hash("sha1", text, "binary");
}

/**
 * Detects duplicate battles. A battle with an id counts once. A row without an id counts as many
 * times as it occurs in the file that has the most copies of it.
 */
export class Repeats {
  /** Whether a row with only models and a winner was treated as a duplicate, which may be wrong. */
  hasAmbiguousRepeats = false;
  readonly #isOnlyFile: boolean;
  readonly #ids = new Map<string, Battle & { file: string }>();
  /** For each distinct row: the last file that had it, its count there, and its highest count in any file. */
  readonly #rows = new Map<
    string,
    { file: number; count: number; most: number }
  >();
  #file = { name: "", number: 0 };

  constructor(files: number) {
    this.#isOnlyFile = files === 1;
  }

  startFile(name: string): void {
    this.#file = { name, number: this.#file.number + 1 };
  }

  isNew(battle: Battle, columns: Columns, cells: readonly unknown[]): boolean {
    if (this.#ids.size + this.#rows.size >= MOST_REMEMBERED) {
      throw new RowError(
        "the files hold over 10 million battles, which is the limit",
        { fix: "Leave out the oldest exports." },
      );
    }
    const id = columns.id === undefined ? "" : idOf(cells[columns.id]);
    if (id !== "") {
      return this.#isNewId(id, battle);
    }
    if (this.#isOnlyFile) {
      return true;
    }
    // Column order and empty cells are ignored when rows are compared.
    let row = `${battle.modelA}\n${battle.modelB}\n${battle.winner}`;
    for (const { index, name } of columns.others) {
      const value = canonical(cells[index]);
      row += value === "" ? "" : `\n${name}\n${JSON.stringify(value)}`;
    }
    const isNew = this.#isNewRow(keyOf(row));
    this.hasAmbiguousRepeats ||= !isNew && columns.others.length === 0;
    return isNew;
  }

  #isNewId(id: string, { modelA, modelB, winner }: Battle): boolean {
    const file = this.#file.name;
    const key = keyOf(id);
    const first = this.#ids.get(key);
    if (first === undefined) {
      this.#ids.set(key, { modelA, modelB, winner, file });
    } else if (
      first.modelA !== modelA ||
      first.modelB !== modelB ||
      first.winner !== winner
    ) {
      throw new RowError(
        `the id ${quoted(id)} has other models or another winner in ${first.file === file ? "an earlier row" : first.file}`,
        {
          fix: "Remove the wrong row. If that column does not identify battles, rename it.",
        },
      );
    }
    return first === undefined;
  }

  #isNewRow(key: string): boolean {
    const file = this.#file.number;
    const last = this.#rows.get(key);
    const count = last?.file === file ? last.count + 1 : 1;
    const most = last?.most ?? 0;
    this.#rows.set(key, { file, count, most: Math.max(most, count) });
    return count > most;
  }
}
