import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import type { Winner } from "#pipeline/arena/battles/battle.ts";
import { castVote } from "#pipeline/arena/votes/vote.ts";
import type { BattleSeal } from "./battle-seal.ts";
import type { Catalog } from "./catalog.ts";
import type { Metrics } from "./metrics.ts";
import type { ResultOf } from "./operations.ts";
import { Refusal } from "./refusal.ts";

const ANOTHER = "Start another battle.";
const REFUSED = {
  unknown: [
    404,
    "There is no such battle.",
    "Use the id that POST /battles gave. Replicas need the same PADDOCK_GATEWAY_SECRET.",
  ],
  late: [410, "This battle no longer takes votes.", ANOTHER],
  refused: [409, "This battle already has another vote.", ANOTHER],
  failed: [
    503,
    "The vote could not be stored.",
    "Send it again: it counts once.",
  ],
} as const;

interface Parts {
  store: ObjectStore;
  seal: BattleSeal;
  catalog: Catalog;
  metrics: Metrics;
}

/** Gives a function that takes a vote. It returns, and names the sides, only once the store has the vote. */
export function ballotBox(
  { store, seal, catalog, metrics }: Parts,
  supervision: Supervision,
): (id: string, winner: Winner) => Promise<ResultOf<"vote">> {
  const refusal = (outcome: keyof typeof REFUSED): Refusal => {
    metrics.votes.inc({ outcome });
    const [status, message, fix] = REFUSED[outcome];
    return new Refusal(status, message, fix);
  };
  const named = (id: string): { id: string; name: string } => ({
    id,
    name: catalog.offers.get(id)?.name ?? id,
  });

  return async (id, winner) => {
    const battle = seal.open(id);
    const voted_ms = Date.now();
    if (battle === undefined || voted_ms >= battle.expires_ms) {
      throw refusal(battle ? "late" : "unknown");
    }
    const outcome = await tolerate(supervision, () =>
      castVote(store, { format_version: 1, ...battle, winner, voted_ms }),
    );
    if (outcome !== "stored" && outcome !== "repeated") {
      throw refusal(outcome ?? "failed");
    }
    metrics.votes.inc({ outcome });
    return {
      winner,
      model_a: named(battle.model_a),
      model_b: named(battle.model_b),
      rated: !battle.reward_outage,
    };
  };
}
