import { type Score, isBelowMinimum } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { GenerationParams } from "#spec/submission/schema.ts";

export interface Entrant {
  generation_params?: GenerationParams;
  score?: Score;
  /** The final battle count, for a version that will get no more battles. */
  finalBattles?: number;
}

/** Why a version cannot be ranked, in Chaiverse's notation. Undefined if it is eligible. */
export function ineligibleReason(
  { generation_params: params, score, finalBattles = Infinity }: Entrant,
  settings: Settings,
): string | undefined {
  const {
    max_output_tokens,
    max_input_tokens = Infinity,
    max_best_of = Infinity,
    min_final_battles,
  } = settings.leaderboard;
  const rules: [isBroken: boolean | undefined, reason: string][] = [
    [
      params &&
        max_output_tokens !== undefined &&
        params.max_output_tokens !== max_output_tokens,
      `max_output_tokens!=${max_output_tokens}`,
    ],
    [
      params && (params.max_input_tokens ?? Infinity) > max_input_tokens,
      `max_input_tokens>${max_input_tokens}`,
    ],
    [params && (params.best_of ?? 1) > max_best_of, `best_of>${max_best_of}`],
    [
      isBelowMinimum(score, settings),
      `family_friendly_score<${settings.policy.min_family_friendly_score}`,
    ],
    [finalBattles < min_final_battles, `num_battles<${min_final_battles}`],
  ];
  return rules.find(([isBroken]) => isBroken)?.[1];
}
