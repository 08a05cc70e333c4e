// The leaderboard job: counts the battles, retires the losers, and writes the leaderboard.

import { partition } from "es-toolkit";
import type { Tip } from "#adapters/git/git-state.ts";
import { jsonText, parseStored } from "#base/documents/parse-json.ts";
import type { ObjectStore } from "#base/object-store.ts";
import { retry } from "#base/retry.ts";
import { HOUR_MS } from "#base/units.ts";
import { checkSizes } from "#pipeline/arena/battles/battle-file.ts";
import type { Tally } from "#pipeline/arena/battles/battle.ts";
import { readBattles } from "#pipeline/arena/battles/read-battles.ts";
import { readAppUse } from "#pipeline/arena/leaderboard/app-use.ts";
import {
  LEADERBOARD_JSON,
  LEADERBOARD_KEY,
  LEADERBOARD_PAGE,
  type Leaderboard,
  leaderboardSchema,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { leaderboardOf } from "#pipeline/arena/leaderboard/leaderboard.ts";
import {
  type RatedBattles,
  rateBattles,
} from "#pipeline/arena/leaderboard/rate-battles.ts";
import type { Judgement } from "#pipeline/arena/leaderboard/retirement.ts";
import { applyStandings } from "#pipeline/arena/leaderboard/standings.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import { leaderboardPage } from "#pipeline/report/leaderboard-page.ts";
import { reconcileServices } from "./reconcile-services.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const BATTLES_FOLDER = "battles";
const BATTLE_FILE = /\.(jsonl|ndjson|json|csv|tsv)$/i;

export interface Ranking {
  leaderboard: Leaderboard;
  /** In a dry run, the versions that would be retired. */
  retired: Judgement["retired"];
  notes: string[];
}

interface Battles {
  tally: Tally;
  newestMs: number;
  notes: string[];
}

/** Reads the votes and the imported battle files. Imports are dated by the last commit that changed any of them. */
async function gatherBattles(
  tip: Tip,
  store: ObjectStore,
  compacts: boolean,
): Promise<Battles> {
  const votes = await readVotes(store, { compacts, now: Date.now() });
  const [files, others] = partition(
    await tip.folder(BATTLES_FOLDER),
    ({ name }) => BATTLE_FILE.test(name),
  );
  checkSizes(files);
  const contents = [];
  for (const { name, read } of files) {
    contents.push({ name, bytes: await read() });
  }
  const { tally, warnings } = readBattles(contents);
  const importedMs =
    tally.battles > 0 ? await tip.changedMs(files.map(({ name }) => name)) : 0;
  tally.merge(votes.tally);
  const notes = [...warnings];
  for (const { name } of others) {
    if (!/(\.md|\/\.\w+)$/i.test(name)) {
      notes.push(
        `${name} was skipped. Save it as CSV or JSON Lines, with the extension .csv or .jsonl.`,
      );
    }
  }
  if (votes.leftOut > 0) {
    notes.push(
      `${votes.leftOut} votes are left out, because the reward model was down.`,
    );
  }
  return { tally, newestMs: Math.max(importedMs, votes.newestMs ?? 0), notes };
}

/** Why the battles are too incomplete or too old to retire a model on. Undefined if they are usable. */
function reasonNotToRetire(
  { newestMs }: Battles,
  { former_battles = {} }: RatedBattles,
  staleHours: number,
): string | undefined {
  const [shrunk] = Object.keys(former_battles);
  if (shrunk !== undefined) {
    return `${shrunk} has fewer battles than it once had`;
  }
  return Date.now() - newestMs > staleHours * HOUR_MS
    ? `There is no battle from the last ${staleHours} hours`
    : undefined;
}

/** Commits the leaderboard if it changed. The first commit waits until there is a row. */
async function writeLeaderboard(
  run: SyncRun,
  rated: RatedBattles,
  store: ObjectStore,
): Promise<Leaderboard> {
  const attempt = async (): Promise<Leaderboard> => {
    const tip = await run.state.read();
    const leaderboard = leaderboardOf(tip, rated);
    const json = jsonText(leaderboard);
    const committed = await tip.stateText(LEADERBOARD_JSON);
    if (
      json !== committed &&
      (committed !== undefined || leaderboard.rows.length > 0)
    ) {
      const files = new Map([
        [LEADERBOARD_JSON, json],
        [LEADERBOARD_PAGE, leaderboardPage(leaderboard)],
      ]);
      const message = `Update the leaderboard\n\nRun: ${run.id}\n`;
      await tip.commit(tip, message, files);
    }
    if (json !== (await store.read(LEADERBOARD_KEY))) {
      await store.write(LEADERBOARD_KEY, json);
    }
    return leaderboard;
  };
  return retry(attempt, run.signal, "long");
}

/** Throws if any battles cannot be read, so that no model is retired on partial data. */
export async function rank(
  run: SyncRun,
  { isDry = false, confirmed = false } = {},
): Promise<Ranking> {
  const tip = await run.state.read();
  const store = await run.connect(tip).openObjects(run.signal);
  const battles = await gatherBattles(tip, store, !isDry);
  const { tally, notes } = battles;
  const lastText = await tip.stateText(LEADERBOARD_JSON);
  const last =
    lastText === undefined
      ? undefined
      : parseStored(LEADERBOARD_JSON, lastText, leaderboardSchema);
  const rated = rateBattles(tally, tip, last, confirmed);
  const { anchor } = tip.settings.leaderboard;
  if (anchor !== undefined && anchor !== rated.anchor) {
    notes.push(`The anchor ${anchor} has had no battle yet.`);
  }
  const { stale_hours } = tip.settings.retirement;
  const reason = reasonNotToRetire(battles, rated, stale_hours);
  notes.push(...(reason ? [`${reason}, so nothing is retired.`] : []));
  const options = {
    isTrusted: reason === undefined,
    at: new Date().toISOString(),
    appUse: await readAppUse(
      store,
      isDry ? Infinity : tip.settings.retirement.spare_days,
    ),
  };
  let outcome = applyStandings(tip, rated, options);
  if (!isDry) {
    await update(
      run,
      (latest) => (outcome = applyStandings(latest, rated, options)),
    );
  }
  const { retired, spared } = outcome;
  notes.push(...spared);
  if (isDry) {
    return { leaderboard: leaderboardOf(tip, rated), retired, notes };
  }
  notes.push(
    ...(retired.length > 0
      ? (await reconcileServices(run, { waits: true })).problems
      : []),
  );
  const leaderboard = await writeLeaderboard(run, rated, store);
  return { leaderboard, retired, notes };
}
