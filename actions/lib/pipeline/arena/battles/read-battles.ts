import { decode, withLineFeeds } from "#base/documents/decode.ts";
import { InputError } from "#base/errors.ts";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { type BattleFile, checkSizes } from "./battle-file.ts";
import { type Battle, Tally } from "./battle.ts";
import { readCsvRows } from "./csv-rows.ts";
import { looksLikeJson, readJsonRows } from "./json-rows.ts";
import { battleParser } from "./parse-battle.ts";
import { Repeats } from "./repeats.ts";
import { RowError, type RowSink, quoted } from "./rows.ts";

export interface Imported {
  tally: Tally;
  /** How many rows were left out because their battles had been counted. */
  repeated: number;
  /** What may have been counted wrongly, in sentences that hold users' text. */
  warnings: string[];
}

/** Two files that start with this many equal battles are hardly alike by chance. */
const OPENING_BATTLES = 30;

interface Opening {
  name: string;
  battles: Battle[];
  hasNew: boolean;
}

function lineAt(text: string, offset: number): number {
  return text.slice(0, offset).split("\n").length;
}

function readRows(file: BattleFile, take: RowSink["take"]): void {
  const text = withLineFeeds(decode(file.bytes).text);
  if (text.trim() === "") {
    return;
  }
  let rowStart = 0;
  const read = looksLikeJson(text) ? readJsonRows : readCsvRows;
  try {
    read(text, { moveTo: (offset) => void (rowStart = offset), take });
  } catch (error) {
    throw error instanceof RowError
      ? new InputError(
          `${file.name}:${lineAt(text, rowStart)}: ${error.message}.`,
          { fix: error.fix },
        )
      : error;
  }
}

function copyWarnings(openings: readonly Opening[]): string[] {
  const alike = groupBy(
    openings.filter(
      ({ battles, hasNew }) => hasNew && battles.length === OPENING_BATTLES,
    ),
    ({ battles }) => JSON.stringify(battles),
  );
  return [...alike.values()].flatMap(([first, ...copies]) =>
    copies.map(
      ({ name }) =>
        `${name} starts with the same battles as ${first?.name}, but other cells differ, so both were counted. If it is a copy, leave one out.`,
    ),
  );
}

function spellingWarnings(tally: Tally): string[] {
  return [...groupBy(tally.models, (id) => id.toLowerCase()).values()]
    .filter((ids) => ids.length > 1)
    .map(
      (ids) =>
        `${ids.map(quoted).join(" and ")} differ only in letter case, and count as different models.`,
    );
}

/**
 * Tallies the battles of CSV and JSON files, each once. Give it all files in one call: a tally
 * does not remember which battles it holds. The first bad row throws an InputError.
 */
export function readBattles(files: readonly BattleFile[]): Imported {
  checkSizes(files.map(({ name, bytes }) => ({ name, size: bytes.length })));
  const tally = new Tally();
  const parseBattle = battleParser();
  const repeats = new Repeats(files.length);
  const openings: Opening[] = [];
  let repeated = 0;
  let againstItself = 0;
  for (const file of files) {
    const opening: Opening = { name: file.name, battles: [], hasNew: false };
    openings.push(opening);
    repeats.startFile(file.name);
    readRows(file, (columns, cells) => {
      const battle = parseBattle(columns, cells);
      const isNew = repeats.isNew(battle, columns, cells);
      if (opening.battles.length < OPENING_BATTLES) {
        opening.battles.push(battle);
        opening.hasNew ||= isNew;
      }
      if (!isNew) {
        repeated += 1;
      } else if (battle.modelA === battle.modelB) {
        againstItself += 1;
      } else {
        tally.add(battle.modelA, battle.modelB, battle.winner);
      }
    });
  }
  const warnings = [...copyWarnings(openings), ...spellingWarnings(tally)];
  if (repeats.hasGuessed) {
    warnings.push(
      "Rows with neither an id nor a time were taken for repeats of equal rows in another file. If they are different battles, add such a column or join the files.",
    );
  }
  if (againstItself > 0) {
    warnings.push(
      `Left out ${plural(againstItself, "battle")} of a model against itself.`,
    );
  }
  return { tally, repeated, warnings };
}
