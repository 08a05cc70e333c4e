import { resolve } from "node:path";
import { describe, expect, test } from "vitest";
import { serve } from "../support/http.ts";
import { SAFE, judgeHandler } from "../support/scoring.ts";
import {
  atTemperature,
  eventually,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";
const YEAR_MS = 365 * 24 * 3600 * 1000;

describe.skipIf(unavailable)("GitHub's allowance of API requests", () => {
  test("sixty files fit in one comment, and take under 500 requests", async () => {
    const world = await start();
    const { github } = world;
    const files = Array.from({ length: 60 }, (_, index) => [
      `submissions/t${index}.yaml`,
      atTemperature(index / 100, {
        quantization: index % 2 ? "fp8" : "none",
        stress: { requests: 1, load: "none" },
      }),
    ]);
    await world.check(github.openPull(Object.fromEntries(files)));
    expect(
      world.comment(1).match(/^\| `submissions\/t\d+\.yaml` \| ✅ Deploy /gm),
    ).toHaveLength(60);
    expect(world.comment(1)).toMatch(/no room here for \d+ of these reports/);

    const commit = github.merge(1);
    expect((await world.run()).failed).toEqual([]);
    expect(world.comment(1)).toContain("✅ Deployed: 60");
    expect(Object.values(world.statuses(commit))).toEqual(
      Array(180).fill("success"),
    );
    expect(github.deployments.map(({ statuses }) => statuses)).toMatchObject(
      Array.from({ length: 60 }, () => [{ state: "success" }]),
    );
    expect(github.requests.length).toBeLessThan(500);
  }, 900_000);

  test("one scored file takes under 27, and an idle scheduled run takes one", async () => {
    const judge = await serve(judgeHandler(() => SAFE));
    const score = { judge, min_samples: 10, target_standard_error: 0.2 };
    const world = await start({ settings: { score }, pipeline: { poll_s: 5 } });
    const { github } = world;
    await world.check(
      github.openPull({ [FILE]: submission({ evaluation: { samples: 2 } }) }),
    );
    const commit = github.merge(1);
    expect((await world.run()).failed).toEqual([]);
    expect(Object.values(world.statuses(commit))).toEqual(
      Array(5).fill("success"),
    );
    expect(github.requests.splice(0).length).toBeLessThan(27);

    await world.run({ scheduled: true });
    expect(github.requests).toHaveLength(1);
  });

  test("a revert takes none, so it frees the GPUs while the limit is spent, and is reported a year later", async () => {
    const world = await start();
    const { github, cluster } = world;
    const first = world.merge({ [FILE]: submission() });
    await world.run();
    // Another run has claimed work, which a plan would otherwise ask GitHub about.
    world.merge({ "submissions/b.yaml": submission({ quantization: "none" }) });
    await world.begin();

    github.faults.spentLimits = Infinity;
    github.requests.splice(0);
    const revert = world.revert(first.number);
    const run = await world.begin();
    await run.start("reconcile").result;
    expect(github.requests).toEqual([]);
    expect(await cluster.services()).toEqual([]);
    await eventually(() => cluster.pods()).toEqual([]);
    expect((await run.finish()).status).toBe(3);
    expect(world.comment(1)).toContain("✅ Deployed");

    github.faults.spentLimits = 0;
    github.lock(revert.number);
    const later = () =>
      world.job("finish", {
        run: 900,
        inputs: { alert: "true", findings: "[]" },
        env: {
          NODE_OPTIONS: `--import=${resolve("test/support/shifted-clock.mjs")}`,
          CLOCK_SHIFT_MS: String(YEAR_MS),
        },
      }).result;
    expect((await later()).log).toMatch(/warning.*issue is locked/);
    expect(world.comment(1)).toContain("🧹 Torn down");
    expect(world.statuses(revert.commit)).toEqual({ "v1/teardown": "success" });
    expect(github.deployments[0]?.statuses.at(-1)?.state).toBe("inactive");

    // The locked pull request is not tried for ever.
    github.requests.splice(0);
    await later();
    expect(
      github.requests.filter(({ path }) => path.includes("comments")),
    ).toEqual([]);
  });
});
