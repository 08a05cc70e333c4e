import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import { LEADERBOARD_KEY } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { leaderboardOf } from "#pipeline/arena/leaderboard/leaderboard.ts";
import { rateBattles } from "#pipeline/arena/leaderboard/rate-battles.ts";
import { ROUTING_KEY } from "#pipeline/arena/leaderboard/routing.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import type { RepoState } from "#pipeline/planner/planner.ts";
import { type LocalRun, released } from "./local-run.ts";

/** One person casts the votes, so ratings are shown early. Their intervals say how little they mean. */
const MIN_BATTLES = 5;

/** A work folder as a gateway's store. The routing and the leaderboard are computed, so runs that share the folder each have their own. */
export class LocalArena extends FolderObjects {
  readonly #repo: RepoState;
  readonly #routing: string;
  #leaderboard = { battles: -1, text: "" };

  private constructor({ work }: LocalRun, repo: RepoState) {
    super(work.objects.location);
    this.#repo = repo;
    this.#routing = jsonText(
      routingOf(repo, ({ service }) => ({ url: work.servedFolder(service) })),
    );
  }

  static async open(
    run: LocalRun,
    files: RepoState["files"],
  ): Promise<LocalArena> {
    const { settings } = run.adapters;
    const records = (await run.work.readRecords()).map(
      (record) => run.records.get(record.id) ?? released(record),
    );
    const min_battles = Math.min(settings.leaderboard.min_battles, MIN_BATTLES);
    const leaderboard = { ...settings.leaderboard, min_battles };
    return new LocalArena(run, {
      settings: { ...settings, leaderboard },
      files,
      records,
      services: new Map(),
    });
  }

  override async read(key: string): Promise<string | undefined> {
    if (key !== LEADERBOARD_KEY) {
      return key === ROUTING_KEY ? this.#routing : super.read(key);
    }
    const { tally } = await readVotes(this, {
      compacts: true,
      now: Date.now(),
    });
    if (tally.battles !== this.#leaderboard.battles) {
      const rated = rateBattles(tally, this.#repo, undefined);
      const text = jsonText(leaderboardOf(this.#repo, rated));
      this.#leaderboard = { battles: tally.battles, text };
    }
    return this.#leaderboard.text;
  }
}
