// What the gateway learns from the store, kept up to date.

import { setTimeout as sleep } from "node:timers/promises";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import {
  LEADERBOARD_KEY,
  type Leaderboard,
  leaderboardSchema,
} from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import {
  ROUTING_KEY,
  type Routing,
  routingSchema,
} from "#pipeline/arena/leaderboard/routing.ts";
import type { Catalog } from "./catalog.ts";
import { FollowedFile } from "./followed-file.ts";
import type { Need } from "./matchmaking.ts";

export class Directory {
  readonly catalog: Catalog;
  readonly routing: FollowedFile<Routing>;
  readonly leaderboard: FollowedFile<Leaderboard>;
  need: Need = { budget: 0, battles: new Map() };

  constructor(store: ObjectStore, catalog: Catalog) {
    this.catalog = catalog;
    this.routing = new FollowedFile(store, ROUTING_KEY, routingSchema);
    this.leaderboard = new FollowedFile(
      store,
      LEADERBOARD_KEY,
      leaderboardSchema,
    );
  }

  /** Runs until the signal fires. */
  async follow(intervalMs: number, supervision: Supervision): Promise<void> {
    const { signal } = supervision;
    try {
      for (;;) {
        await Promise.all([
          this.routing.refresh(supervision),
          this.leaderboard.refresh(supervision),
        ]);
        this.#apply();
        await sleep(intervalMs, undefined, { signal });
      }
    } catch (error) {
      if (!signal.aborted) {
        throw error;
      }
    }
  }

  #apply(): void {
    const routing = this.routing.value;
    if (routing === undefined) {
      return;
    }
    const rows = this.leaderboard.value?.rows ?? [];
    const before = new Map(
      routing.models.map(({ id, battles_before }) => [id, battles_before]),
    );
    this.need = {
      budget: routing.battle_budget,
      battles: new Map(
        rows.map((row) => [
          row.submission_id,
          row.num_battles - (before.get(row.submission_id) ?? 0),
        ]),
      ),
    };
    // A slow tokenizer must not hold back the next snapshot.
    void this.catalog.follow(routing);
  }
}
