import { decodeStrictly, withLineFeeds } from "#base/documents/decode.ts";
import { lineCounter } from "#base/documents/json-lines.ts";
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
  /** How many rows were skipped as duplicates. */
  repeated: number;
  /** Warnings about battles that may be miscounted. They contain untrusted text from the files. */
  warnings: string[];
}

/** Each model gets a row of about 1 kB on the leaderboard. Votes have no such limit. */
export const MOST_IMPORTED_MODELS = 50_000;
/** If two files start with this many equal battles, one is almost certainly a copy. */
const PREFIX_BATTLES = 30;

interface FilePrefix {
  name: string;
  battles: Battle[];
  hasNew: boolean;
}

function readRows(file: BattleFile, take: RowSink["take"]): void {
  const decoded = decodeStrictly(file.bytes);
  if (decoded === undefined) {
    throw new InputError(`${file.name} is not UTF-8 text.`, {
      fix: 'Save it as CSV or JSON Lines in UTF-8, uncompressed. In Excel, that is the type "CSV UTF-8".',
    });
  }
  const text = withLineFeeds(decoded);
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
          `${file.name}:${lineCounter(text)(rowStart)}: ${error.message}.`,
          { fix: error.fix },
        )
      : error;
  }
}

function copyWarnings(prefixes: readonly FilePrefix[]): string[] {
  const alike = groupBy(
    prefixes.filter(
      ({ battles, hasNew }) => hasNew && battles.length === PREFIX_BATTLES,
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
  const plainly = (id: string): string =>
    id
      .normalize("NFKC")
      .toLowerCase()
      .replace(/[.,;]$/, "");
  return [...groupBy(tally.models, plainly).values()]
    .filter((ids) => ids.length > 1)
    .map(
      (ids) =>
        `${ids.map(quoted).join(" and ")} look alike, but count as different models.`,
    );
}

/**
 * Tallies the battles in CSV and JSON files, skipping duplicates. Pass all files in one call, because
 * duplicates are only detected within a call. The first bad row throws an InputError.
 */
export function readBattles(files: readonly BattleFile[]): Imported {
  checkSizes(files.map(({ name, bytes }) => ({ name, size: bytes.length })));
  const tally = new Tally();
  const parseBattle = battleParser();
  const repeats = new Repeats(files.length);
  const prefixes: FilePrefix[] = [];
  let repeated = 0;
  let selfBattles = 0;
  for (const file of files) {
    const prefix: FilePrefix = { name: file.name, battles: [], hasNew: false };
    prefixes.push(prefix);
    repeats.startFile(file.name);
    readRows(file, (columns, cells) => {
      const battle = parseBattle(columns, cells);
      const isNew = repeats.isNew(battle, columns, cells);
      if (prefix.battles.length < PREFIX_BATTLES) {
        prefix.battles.push(battle);
        prefix.hasNew ||= isNew;
      }
      if (!isNew) {
        repeated += 1;
      } else if (battle.modelA === battle.modelB) {
        selfBattles += 1;
      } else {
        tally.add(battle.modelA, battle.modelB, battle.winner);
      }
      if (tally.modelCount > MOST_IMPORTED_MODELS) {
        throw new RowError(
          `the battle files name more than ${MOST_IMPORTED_MODELS} models, which is the limit`,
          {
            fix: "Check that model_a and model_b hold models' ids, or leave out models that no longer matter.",
          },
        );
      }
    });
  }
  const warnings = [...copyWarnings(prefixes), ...spellingWarnings(tally)];
  if (repeats.hasAmbiguousRepeats) {
    warnings.push(
      "Rows with neither an id nor a time were taken for repeats of equal rows in another file. If they are different battles, add such a column or join the files.",
    );
  }
  if (selfBattles > 0) {
    warnings.push(
      `Left out ${plural(selfBattles, "battle")} of a model against itself.`,
    );
  }
  return { tally, repeated, warnings };
}
