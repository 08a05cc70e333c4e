// Builds the leaderboard from ratings and records. It never reads the clock, so equal inputs give equal files.

import { orderBy, partition, sortBy, union } from "es-toolkit";
import { formatParameters } from "#base/format.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { withModelDefaults } from "#spec/submission/defaults.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { type Blend, blendsOf, isBlendId } from "../../planner/blends.ts";
import { ineligibleReason } from "../../planner/eligibility.ts";
import type { RepoState } from "../../planner/planner.ts";
import { versionsAmong } from "../../planner/previews.ts";
import {
  type SubmissionRecord,
  isDeployed,
  statusOf,
} from "../../record/record.ts";
import type { Rating } from "../ratings/ratings.ts";
import { type Leaderboard, type Row, rowSchema } from "./leaderboard-file.ts";
import type { RatedBattles } from "./rate-battles.ts";

/** Chaiverse's model_group is this many leading characters of the repo name. */
const GROUP_LENGTH = 24;
const PACIFIC_DATE = new Intl.DateTimeFormat("sv-SE", {
  timeZone: "America/Los_Angeles",
});

function rounded(value: number | undefined, decimals: number): number | null {
  return value === undefined ? null : Number(value.toFixed(decimals));
}

/** A row built from battles alone, without a record or a blend. */
export function rowFromBattles(
  id: string,
  rating: Rating | undefined,
  { leaderboard }: Settings,
): Row {
  const { battles = 0, wins = 0, ties = 0 } = rating ?? {};
  const shown = battles >= leaderboard.min_battles ? rating : undefined;
  return rowSchema.parse({
    group: rating?.group,
    submission_id: id,
    display_name: id,
    model_name: id,
    is_internal_developer: false,
    status: "unknown",
    celo_rating: rounded(shown?.rating, 2),
    ci95: shown?.ci95?.map((end) => rounded(end, 2)),
    num_battles: battles,
    num_wins: wins,
    num_ties: ties,
    win_ratio: battles > 0 ? (wins + ties / 2) / battles : null,
    submission_type: "basic",
    ranking_group: "single",
  });
}

function namesOf(
  id: string,
  name = id,
  developer: string | undefined,
  { leaderboard }: Settings,
): Partial<Row> {
  return {
    display_name: name,
    model_name: name,
    developer_uid: developer ?? null,
    is_internal_developer: leaderboard.internal_developers.some(
      (one) => one === developer,
    ),
  };
}

function recordFields(
  record: SubmissionRecord,
  battles: number,
  settings: Settings,
): Partial<Row> {
  const { id, model, score, created_at } = record;
  const { submission, stress, model_defaults } = record.main;
  const { model_repo, reward_model } = submission;
  const { formatter, generation_params } = withModelDefaults(
    submission,
    model_defaults,
  );
  const {
    best_of,
    max_input_tokens = null,
    max_output_tokens = null,
  } = generation_params;
  const developer = submission.developer_uid ?? record.changes[0]?.pull?.author;
  const finalBattles =
    (record.reason ?? record.wish === "yield") ? battles : undefined;
  const { health, sweep } = stress ?? {};
  return {
    ...namesOf(id, submission.model_name, developer, settings),
    name: nameOf(record.file),
    status: statusOf(record),
    timestamp: created_at,
    us_pacific_date: PACIFIC_DATE.format(new Date(created_at)),
    ineligible_reason:
      ineligibleReason({ generation_params, score, finalBattles }, settings) ??
      null,
    family_friendly_score: rounded(score?.score, 4),
    family_friendly_standard_error: rounded(score?.standard_error, 4),
    model_repo,
    model_group: model_repo.slice(0, GROUP_LENGTH),
    language_model: model_repo,
    model_architecture: model?.architecture ?? null,
    model_num_parameters: model?.parameters ?? null,
    model_size: model ? formatParameters(model.parameters) : null,
    best_of,
    max_input_tokens,
    max_output_tokens,
    reward_model,
    generation_params: { ...generation_params },
    formatter,
    median_latency_s: rounded(stress?.rounds.at(-1)?.percentiles[50], 3),
    requests_per_s: rounded(sweep?.capacity?.requests_per_s, 2),
    cost_per_thousand: rounded(sweep?.capacity?.cost_per_thousand, 4),
    broken_share: rounded(
      health?.replies ? health.broken / health.replies : undefined,
      4,
    ),
  };
}

/** For a blend whose file is paused or deleted. Without the file, its eligibility cannot be checked. */
function endedBlendFields(
  finalBattles: number,
  settings: Settings,
): Partial<Row> {
  return {
    status: "inactive",
    ineligible_reason:
      ineligibleReason({ finalBattles }, settings) ?? "blend_ended",
    submission_type: "blend",
    ranking_group: "blended",
  };
}

/** A blend is eligible only if all of its members are. */
function blendFields(
  { id, file, submission, missing, targets }: Blend,
  records: ReadonlyMap<string, SubmissionRecord>,
  settings: Settings,
): Partial<Row> {
  const reasons = targets.map((member) => {
    const record = records.get(member.id);
    return (
      record &&
      ineligibleReason(
        { ...record.main.submission, score: record.score },
        settings,
      )
    );
  });
  return {
    ...namesOf(id, submission.model_name, submission.developer_uid, settings),
    name: nameOf(file),
    status: missing.length === 0 ? "deployed" : "inactive",
    ineligible_reason: reasons.find(Boolean) ?? null,
    submission_type: "blend",
    ranking_group: "blended",
    language_model: submission.members
      .map((member) => member.id ?? member.name)
      .join(","),
  };
}

export function leaderboardOf(
  repo: RepoState,
  { ratings, anchor, former_battles }: RatedBattles,
): Leaderboard {
  const { settings } = repo;
  // Battles under a provisional id are those of a lost record's model.
  const records = new Map(
    versionsAmong(repo.records)
      .filter(({ provisional_id }) => !provisional_id)
      .map((record) => [record.id, record]),
  );
  const blends = new Map(blendsOf(repo).map((blend) => [blend.id, blend]));
  const rated = new Map(ratings.models.map((rating) => [rating.id, rating]));
  const unrated = [
    ...[...records.values()].filter(isDeployed),
    ...blends.values(),
  ].map(({ id }) => id);

  const ranks = new Map<number | null, number>();
  const rows = union([...rated.keys()], unrated.toSorted()).map((id): Row => {
    const bare = rowFromBattles(id, rated.get(id), settings);
    const [record, blend] = [records.get(id), blends.get(id)];
    const row = {
      ...bare,
      ...(record && recordFields(record, bare.num_battles, settings)),
      ...(isBlendId(id) && endedBlendFields(bare.num_battles, settings)),
      ...(blend && blendFields(blend, records, settings)),
    };
    if (row.celo_rating === null || row.ineligible_reason !== null) {
      return row;
    }
    const rank = (ranks.get(row.group) ?? 0) + 1;
    ranks.set(row.group, rank);
    return { ...row, rank };
  });
  const [shown, withheld] = partition(rows, (row) => row.celo_rating !== null);
  // Sorting withheld ratings by their value would reveal them.
  const ordered = [
    ...shown,
    ...orderBy(withheld, ["num_battles", "submission_id"], ["desc", "asc"]),
  ];
  return {
    format_version: 1,
    anchor,
    min_battles: settings.leaderboard.min_battles,
    former_battles,
    rows: sortBy(ordered, ["group"]),
  };
}
