import type { Battle } from "./battle.ts";
import { CounterTable } from "./counter-table.ts";
import { RowHash, canonical } from "./row-hash.ts";
import { RowError, quoted, type Columns } from "./rows.ts";

// The counters of an id: the file that had it first, counted from 1, and a hash of its battle.
// Those of a content: the file that had it last, how often, and the most in any one file.
const FILE = 0;
const BATTLE = 1;
const IN_FILE = 1;
const MOST = 2;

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
  // A spreadsheet drops the zeros before a number.
  return /^0\d+$/.test(id) ? id.replace(/^0+(?=\d)/, "") : id;
}

/**
 * Tells new battles from those that were read before. A battle with an id counts once. One without
 * counts as often as its whole row stands in the file that has it most often.
 */
export class Repeats {
  /** Whether a row that holds nothing but models and winner was taken for a repeat. */
  hasGuessed = false;
  readonly #files: readonly string[];
  readonly #ids = new CounterTable();
  readonly #contents = new CounterTable();
  readonly #hash = new RowHash();
  #file = 0;

  constructor(files: readonly string[]) {
    this.#files = files;
  }

  startNextFile(): void {
    this.#file += 1;
  }

  isNew(battle: Battle, columns: Columns, cells: readonly unknown[]): boolean {
    const id = columns.id === undefined ? "" : idOf(cells[columns.id]);
    if (id !== "") {
      return this.#isNewId(id, battle);
    }
    if (this.#files.length === 1) {
      return true;
    }
    this.#hashBattle(battle);
    for (const { index, name } of columns.others) {
      this.#hash.add(name, canonical(cells[index]));
    }
    const isNew = this.#isNewContent();
    this.hasGuessed ||= !isNew && columns.others.length === 0;
    return isNew;
  }

  #hashBattle({ modelA, modelB, winner }: Battle): RowHash {
    // No column's simplified name is in upper case.
    return this.#hash
      .clear()
      .add("A", modelA)
      .add("B", modelB)
      .add("W", winner);
  }

  #placeIn(table: CounterTable): number {
    return table.placeOf(this.#hash.high >>> 0 || 1, this.#hash.low >>> 0);
  }

  #isNewId(id: string, battle: Battle): boolean {
    const ids = this.#ids;
    const battleHash = this.#hashBattle(battle).low >>> 0;
    this.#hash.clear().add("", id);
    const place = this.#placeIn(ids);
    const firstFile = ids.get(place + FILE);
    if (firstFile === 0) {
      ids.set(place + FILE, this.#file);
      ids.set(place + BATTLE, battleHash);
    } else if (ids.get(place + BATTLE) !== battleHash) {
      throw new RowError(
        `the id ${quoted(id)} has other models or another winner in ${firstFile === this.#file ? "an earlier row" : this.#files[firstFile - 1]}`,
        {
          fix: "Remove the wrong row. If that column does not identify battles, rename it.",
        },
      );
    }
    return firstFile === 0;
  }

  #isNewContent(): boolean {
    const contents = this.#contents;
    const place = this.#placeIn(contents);
    const isInFile = contents.get(place + FILE) === this.#file;
    const count = isInFile ? contents.get(place + IN_FILE) + 1 : 1;
    const most = contents.get(place + MOST);
    contents.set(place + FILE, this.#file);
    contents.set(place + IN_FILE, count);
    contents.set(place + MOST, Math.max(most, count));
    return count > most;
  }
}
