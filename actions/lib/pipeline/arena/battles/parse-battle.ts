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

function parseWinner(cell: unknown, modelA: string, modelB: string): Winner {
  const id = cleaned(cell);
  const word = WINNER_WORDS.get(simplified(id));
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

/** Gives a function that makes a battle of a row. Its battles share one string for each model. */
export function battleParser(): (
  columns: Columns,
  cells: readonly unknown[],
) => Battle {
  const ids = new Map<unknown, string>();
  const idOf = (cell: unknown, column: string): string => {
    const id = ids.get(cell) ?? parseModel(cell, column);
    ids.set(cell, id);
    return id;
  };
  return (columns, cells) => {
    const modelA = idOf(cells[columns.modelA], "model_a");
    const modelB = idOf(cells[columns.modelB], "model_b");
    return {
      modelA,
      modelB,
      winner: parseWinner(cells[columns.winner], modelA, modelB),
    };
  };
}
