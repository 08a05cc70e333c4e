import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { ownService, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const SEEDS = Number(process.env["PADDOCK_TEST_SEEDS"] ?? 3);
const CHANGES = 6;
const BUDGET = 2;
const LATEST_KILL_MS = 2500;

describe.skipIf(unavailable)("merges, reverts and kills in any order", () => {
  test.each(Array.from({ length: SEEDS }, (_, seed) => seed))(
    "converge with nothing leaked, from seed %i",
    async (seed) => {
      const world = await start({
        isFresh: true,
        pipeline: { tries: 100 },
        cluster: { max_gpus: BUDGET, replace: true },
      });
      const { github, cluster } = world;
      const next = seededRandom(`chaos ${seed}`);
      const below = (count: number) => Math.floor(next() * count);
      const touched = new Map<string, number>();
      const runs = [];

      for (let change = 1; change <= CHANGES; change += 1) {
        const path = `submissions/m${below(3)}.yaml`;
        const last = touched.get(path);
        touched.set(
          path,
          (last !== undefined && below(2) === 0
            ? world.revert(last)
            : world.merge({ [path]: ownService(change) })
          ).number,
        );
        // A run may be dropped, and it may lose any job, its last included.
        if (below(4) > 0) {
          runs.push(world.run());
        }
        for (const _ of [1, 2]) {
          await sleep(below(LATEST_KILL_MS));
          const running = world.jobs.filter(
            ({ child }) => child.exitCode === null && child.signalCode === null,
          );
          running[below(running.length + 1)]?.child.kill("SIGKILL");
        }
      }
      await Promise.all(runs);
      await world.run({ scheduled: true });
      await world.followUp();
      await world.run({ scheduled: true });

      const files = github.list("submissions");
      await world.expectSettled(Math.min(files.length, BUDGET));
      const records = Object.values(world.records());
      const meant = files.map((path) =>
        records.find(
          ({ file, submission }) =>
            file === path &&
            github.read(path) ===
              ownService(Number(submission.serving.vllm_args["max-num-seqs"])),
        ),
      );
      expect(
        meant
          .filter((record) => record?.status !== "deployed")
          .map((record) => record?.stages.at(-1).stage),
      ).toEqual(files.slice(BUDGET).map(() => "upload"));
      expect(
        records
          .filter((record) => !meant.includes(record))
          .map(({ status }) => status),
      ).not.toContainEqual(expect.not.stringMatching("torndown"));
      expect(cluster.peakGpus).toBeLessThanOrEqual(BUDGET);
      const pending = github
        .log()
        .flatMap(({ sha }) =>
          Object.values(world.statuses(sha)).filter(
            (state) => state === "pending",
          ),
        );
      expect(pending).toHaveLength(files.slice(BUDGET).length);
    },
  );
});
