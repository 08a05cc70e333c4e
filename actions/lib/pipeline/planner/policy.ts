// Retires the versions that the operator's policy no longer allows.

import { formatScore } from "#base/format.ts";
import { DAY_MS } from "#base/units.ts";
import { isBelowMinimum } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { retire, stop } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { isChanging, isDeployed, isTemporary } from "../record/record.ts";

export function enforcePolicy(ledger: Ledger, settings: Settings): void {
  const { max_age_days = Infinity, min_family_friendly_score } =
    settings.policy;
  const { at } = ledger.stamp;
  const daysSince = (time = ""): number =>
    (Date.parse(at) - Date.parse(time)) / DAY_MS;
  for (const record of ledger.records) {
    const { id, wish, reason, score, deployed_at, retired, main } = record;
    const isExempt =
      !(isDeployed(record) || wish === "sleep") ||
      main.submission.pinned ||
      isChanging(record) ||
      isTemporary(record);
    if (
      wish === "off" &&
      reason === "retired" &&
      daysSince(retired?.at ?? record.updated?.at) >=
        settings.retirement.grace_days
    ) {
      ledger.apply(id, stop("gone", "retired"));
    } else if (!isExempt && score && isBelowMinimum(score, settings)) {
      const why = `Its family-friendly score is ${formatScore(score.score, score.standard_error)}, and the operator's minimum is ${min_family_friendly_score}.`;
      ledger.apply(id, retire(why, at));
    } else if (!isExempt && daysSince(deployed_at) > max_age_days) {
      ledger.apply(
        id,
        retire("The version reached the operator's maximum age.", at),
      );
    }
  }
}
