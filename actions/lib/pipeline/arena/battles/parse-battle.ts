import type { Battle, Winner } from "./battle.ts";
import { RowError, quoted, simplified, type Columns } from "./rows.ts";

const LONGEST_ID = 200;

/** The last two are Arena's. */
const WINNER_WORDS = new Map<string, Winner>([
  ["modela", "model_a"],
  ["modelb", "model_b"],
  ["tie", "tie"],
  ["tie(bothbad)", "tie"],
  ["bothbad", "tie"],
]);

/** Quotes are left on a CSV cell where a space stands before them. */
function cleaned(cell: unknown): string {
  const text =
    typeof cell === "string" || typeof cell === "number" ? String(cell) : "";
  return text
    .replaceAll("\u200B", "")
    .trim()
    .replace(/^"(.*)"$/, "$1")
    .normalize();
}

function described(cell: unknown): string {
  const text = quoted(cell ?? "");
  return text === '""' ? "empty" : text;
}

function parseModel(cell: unknown, column: string): string {
  const id = cleaned(cell);
  if (id === "" || id.length > LONGEST_ID || /[\p{Cc}\uFFFD]/u.test(id)) {
    throw new RowError(`${column} is ${described(cell)}`, {
      fix: `Give a model's id, as one line of up to ${LONGEST_ID} characters, or remove the row.`,
    });
  }
  return id;
}

/** Makes battles of rows. It checks each spelling once, since a million rows have few of them. */
export class BattleParser {
  readonly #ids = new Map<unknown, string>();
  readonly #winners = new Map<unknown, { id: string; word?: Winner }>();

  parse(columns: Columns, cells: readonly unknown[]): Battle {
    const modelA = this.#idOf(cells[columns.modelA], "model_a");
    const modelB = this.#idOf(cells[columns.modelB], "model_b");
    const winner = this.#winnerOf(cells[columns.winner], modelA, modelB);
    return { modelA, modelB, winner };
  }

  #idOf(cell: unknown, column: string): string {
    let id = this.#ids.get(cell);
    if (id === undefined) {
      // A slice would keep its whole file in memory, and is slow to compare.
      id = structuredClone(parseModel(cell, column));
      this.#ids.set(id === cell ? id : cell, id);
    }
    return id;
  }

  #winnerOf(cell: unknown, modelA: string, modelB: string): Winner {
    let meanings = this.#winners.get(cell);
    if (meanings === undefined) {
      const id = cleaned(cell);
      meanings = { id, word: WINNER_WORDS.get(simplified(id)) };
      this.#winners.set(cell, meanings);
    }
    const { id, word } = meanings;
    if (id !== modelA && id !== modelB) {
      if (word === undefined) {
        throw new RowError(`winner is ${described(cell)}`, {
          fix: `Write model_a, model_b, tie, ${quoted(modelA)} or ${quoted(modelB)}, or remove the row.`,
        });
      }
      return word;
    }
    const side = id === modelA ? "model_a" : "model_b";
    if (word === id && word !== side) {
      throw new RowError(
        `the winner ${quoted(id)} may mean ${word}, or the model of that name in the column ${side}`,
        { fix: "Give that model another id." },
      );
    }
    return side;
  }
}
