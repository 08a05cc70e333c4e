// Polls the store for the routing snapshot and the leaderboard.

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
import type { BattleCounts } from "./matchmaking.ts";
import { PolledFile } from "./polled-file.ts";

export class StoreWatcher {
  readonly catalog: Catalog;
  readonly routing: PolledFile<Routing>;
  readonly leaderboard: PolledFile<Leaderboard>;
  battleCounts: BattleCounts = { budget: 0, battles: new Map() };
  readonly #supervision: Supervision;
  #refreshing: Promise<void> | undefined;

  constructor(store: ObjectStore, catalog: Catalog, supervision: Supervision) {
    this.#supervision = supervision;
    this.catalog = catalog;
    this.routing = new PolledFile(store, ROUTING_KEY, routingSchema);
    this.leaderboard = new PolledFile(
      store,
      LEADERBOARD_KEY,
      leaderboardSchema,
    );
  }

  /** Polls until the signal fires, and then rejects. */
  async watch(intervalMs: number): Promise<never> {
    for (;;) {
      await this.refresh();
      await sleep(intervalMs, undefined, { signal: this.#supervision.signal });
    }
  }

  /** Reads both files now, or joins a read that has begun. */
  refresh(): Promise<void> {
    const read = async (): Promise<void> => {
      await Promise.all([
        this.routing.refresh(this.#supervision),
        this.leaderboard.refresh(this.#supervision),
      ]);
      this.#refreshing = undefined;
      this.#apply();
    };
    return (this.#refreshing ??= read());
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
    this.battleCounts = {
      budget: routing.battle_budget,
      battles: new Map(
        rows.map((row) => [
          row.submission_id,
          row.num_battles - (before.get(row.submission_id) ?? 0),
        ]),
      ),
    };
    // Not awaited, so that a slow tokenizer download does not delay the next poll.
    void this.catalog.update(routing);
  }
}
