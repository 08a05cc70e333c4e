// The leaderboard job: counts the battles, retires the losers, and writes the leaderboard.

import type { Tip } from "../adapters/git-state.ts";
import { checkSizes } from "../arena/battle-file.ts";
import type { Tally } from "../arena/battle.ts";
import { deployedAmong, liveBlends } from "../arena/blends.ts";
import {
  LEADERBOARD_JSON,
  LEADERBOARD_KEY,
  LEADERBOARD_PAGE,
  leaderboardSchema,
  type Leaderboard,
} from "../arena/leaderboard-file.ts";
import { leaderboardOf, rateSeason } from "../arena/leaderboard.ts";
import { readBattles } from "../arena/read-battles.ts";
import { judgeContenders, type Judgement } from "../arena/retirement.ts";
import { readVotes } from "../arena/votes.ts";
import { jsonText, parseStored } from "../documents/parse-json.ts";
import type { ObjectStore } from "../object-store.ts";
import { openAttempt } from "../plan/attempts.ts";
import type { News } from "../plan/planner.ts";
import { leaderboardPage } from "../report/leaderboard-page.ts";
import { retry } from "../retry.ts";
import { HOUR_MS } from "../units.ts";
import { advance } from "./announce.ts";
import { prune } from "./prune.ts";
import { publishRouting } from "./publish-routing.ts";
import type { Run } from "./run.ts";

const BATTLES_FOLDER = "battles";
const BATTLE_FILE = /\.(jsonl|ndjson|json|csv|tsv)$/i;

type Season = ReturnType<typeof rateSeason>;

export interface Ranking {
  leaderboard: Leaderboard;
  /** In a dry run, those that would be. */
  retired: Judgement["retired"];
  notes: string[];
}

interface Battles {
  tally: Tally;
  newestMs: number;
  notes: string[];
}

/** An import is as new as the commit that last changed one. */
async function gatherBattles(
  tip: Tip,
  store: ObjectStore,
  compacts: boolean,
): Promise<Battles> {
  const folder = await tip.folder(BATTLES_FOLDER);
  const files = folder.files.filter(({ name }) => BATTLE_FILE.test(name));
  checkSizes(files);
  const contents = [];
  for (const { name, read } of files) {
    contents.push({ name, bytes: await read() });
  }
  const { tally, warnings } = readBattles(contents);
  const importedMs = tally.battles > 0 ? await folder.changedMs() : 0;
  const votes = await readVotes(store, { compacts, now: Date.now() });
  tally.merge(votes.tally);
  const skipped = folder.files.filter(
    (file) => !files.includes(file) && !/(\.md|\/\.\w+)$/i.test(file.name),
  );
  const notes = [
    ...warnings,
    ...skipped.map(
      ({ name }) =>
        `${name} is not read. Save it as CSV or JSON Lines, with that ending.`,
    ),
    ...(votes.leftOut > 0
      ? [
          `${votes.leftOut} votes are left out, because the reward model was down.`,
        ]
      : []),
  ];
  return { tally, newestMs: Math.max(importedMs, votes.newestMs ?? 0), notes };
}

function judge(tip: Tip, season: Season): Judgement & { news: News[] } {
  const rows = new Map(
    leaderboardOf(tip, season).rows.map((row) => [row.submission_id, row]),
  );
  const members = liveBlends(tip).flatMap(({ submission }) =>
    submission.members.map(({ id }) => id),
  );
  const spared = new Set([
    season.anchor,
    tip.settings.leaderboard.anchor,
    ...members,
  ]);
  const battlesOf = (id: string): number => rows.get(id)?.num_battles ?? 0;
  const contenders = deployedAmong(tip.records).map((record) => {
    const {
      id,
      submission,
      battles_before = 0,
      passed_checkpoint = false,
    } = record;
    return {
      id,
      battles: battlesOf(id) - battles_before,
      hasPassedCheckpoint: passed_checkpoint,
      isRanked: typeof rows.get(id)?.rank === "number",
      isSpared:
        submission.pinned ||
        spared.has(id) ||
        openAttempt(record) !== undefined,
    };
  });
  const judgement = judgeContenders(
    contenders,
    season.ratings,
    tip.settings.retirement,
  );
  const at = new Date().toISOString();
  const news = [
    ...judgement.retired.map(({ id, why }): News => ({
      id,
      event: { type: "retired", at, why, battles: battlesOf(id) },
    })),
    ...judgement.passedCheckpoint.map((id): News => ({
      id,
      event: { type: "passedCheckpoint" },
    })),
  ];
  return { ...judgement, news };
}

/** Commits only what has changed, and nothing before there is a row. */
async function writeLeaderboard(
  run: Run,
  season: Season,
  store: ObjectStore,
): Promise<Leaderboard> {
  const attempt = async (): Promise<Leaderboard> => {
    const tip = await run.state.read();
    const leaderboard = leaderboardOf(tip, season);
    const json = jsonText(leaderboard);
    const present = await tip.stateText(LEADERBOARD_JSON);
    if (
      json !== present &&
      (present !== undefined || leaderboard.rows.length > 0)
    ) {
      const files = new Map([
        [LEADERBOARD_JSON, json],
        [LEADERBOARD_PAGE, leaderboardPage(leaderboard)],
      ]);
      await tip.commit(
        tip.records,
        `Update the leaderboard\n\nRun: ${run.id}\n`,
        files,
      );
    }
    if (json !== (await store.read(LEADERBOARD_KEY))) {
      await store.write(LEADERBOARD_KEY, json);
    }
    return leaderboard;
  };
  return retry(attempt, run.signal, "long");
}

/** Where any battles cannot be read it throws, and so retires nothing on a part of them. */
export async function rank(run: Run, { isDry = false } = {}): Promise<Ranking> {
  const tip = await run.state.read();
  const store = await run.connect(tip).openObjects(run.signal);
  const { tally, newestMs, notes } = await gatherBattles(tip, store, !isDry);
  const lastText = await tip.stateText(LEADERBOARD_JSON);
  const last =
    lastText === undefined
      ? undefined
      : parseStored(LEADERBOARD_JSON, lastText, leaderboardSchema);
  const season = rateSeason(tally, tip, last?.anchor);
  const { anchor } = tip.settings.leaderboard;
  if (anchor !== undefined && anchor !== season.anchor) {
    notes.push(`The anchor ${anchor} has had no battle yet.`);
  }
  const { stale_hours } = tip.settings.retirement;
  const isFresh = Date.now() - newestMs <= stale_hours * HOUR_MS;
  if (!isFresh) {
    notes.push(
      `There is no battle from the last ${stale_hours} hours, so nothing is retired.`,
    );
  }
  if (isDry) {
    return {
      leaderboard: leaderboardOf(tip, season),
      retired: isFresh ? judge(tip, season).retired : [],
      notes,
    };
  }

  let retired: Ranking["retired"] = [];
  await advance(run, (latest) => {
    const judgement = isFresh ? judge(latest, season) : undefined;
    retired = judgement?.retired ?? [];
    return { news: judgement?.news };
  });
  if (retired.length > 0) {
    notes.push(
      ...(await publishRouting(run)),
      ...(await prune(run, { waits: true })).troubles,
    );
  }
  return {
    leaderboard: await writeLeaderboard(run, season, store),
    retired,
    notes,
  };
}
