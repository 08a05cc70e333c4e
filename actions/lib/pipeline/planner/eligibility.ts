import { type Score, isBelowMinimum } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { GenerationParams } from "#spec/submission/schema.ts";

export interface Entrant {
  generation_params?: GenerationParams;
  score?: Score;
  /** Its battles, where it will have no more. */
  finalBattles?: number;
}

/** In Chaiverse's words. Undefined for one that may be ranked. */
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
      params && params.max_output_tokens !== max_output_tokens,
      `max_output_tokens!=${max_output_tokens}`,
    ],
    [
      params && params.max_input_tokens > max_input_tokens,
      `max_input_tokens>${max_input_tokens}`,
    ],
    [params && params.best_of > max_best_of, `best_of>${max_best_of}`],
    [
      isBelowMinimum(score, settings),
      `family_friendly_score<${settings.policy.min_family_friendly_score}`,
    ],
    [finalBattles < min_final_battles, `num_battles<${min_final_battles}`],
  ];
  return rules.find(([isBroken]) => isBroken)?.[1];
}
