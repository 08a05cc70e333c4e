// What a run's jobs cost as the fleet grows and ages. `npm run bench:fleet` prints a row for each case.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { range, sumBy } from "es-toolkit";
import { expect, test } from "vitest";
import { GitState } from "#adapters/git/git-state.ts";
import { Git } from "#adapters/git/git.ts";
import { plan } from "#pipeline/planner/planner.ts";
import { nameService } from "#serving/manifest/service.ts";
import { equipRunners } from "../support/jobs.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { type World, atTemperature, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const HOURS_IN_A_YEAR = 8760;
const ownService = (number: number) =>
  atTemperature(number / 1000, {
    serving: { vllm_args: { "max-num-seqs": number } },
  });
const fileOf = (number: number) => `submissions/${number}.yaml`;

/** Copies the one deployed version, since taking each through the stages would take an hour. */
async function multiply({ github }: World, count: number) {
  github.push(
    Object.fromEntries(
      range(2, count + 1).map((n) => [fileOf(n), ownService(n)]),
    ),
  );
  const git = await Git.open({ url: github.bare }, AbortSignal.timeout(60_000));
  const tip = await new GitState(git).read();
  const { main, model, passed_at, deployed_at } = tip.records[0] ?? {};
  const stamp = { run: "1", at: new Date().toISOString() };
  const records = plan(tip, stamp).records.map((record, index) => {
    if (index === 0 || !main?.service || !main.endpoint) {
      return record;
    }
    const { name: first, ...spec } = main.service;
    const service = nameService("org-model", {
      ...spec,
      vllm_args: [...spec.vllm_args, `--seed=${index}`],
    });
    const url = main.endpoint.url.replace(first, service.name);
    const endpoint = { ...main.endpoint, url, model: service.name };
    const { submission } = record.main;
    const copy = { ...main, submission, service, endpoint };
    return { ...record, model, passed_at, deployed_at, main: copy };
  });
  await tip.commit(plan({ ...tip, records }, stamp), "Deploy");
}

/** A commit each hour that changes ten records. */
function age({ github }: World) {
  const records = [...github.readAll("records")]
    .filter(([path]) => /_v\d+\.json$/.test(path))
    .slice(0, 10);
  const commits = range(HOURS_IN_A_YEAR, -1, -1).map((hour) => [
    "commit refs/heads/main",
    `committer Paddock <paddock@example.com> ${Math.round(Date.now() / 1000) - hour * 3600} +0000`,
    "data 4\nNote",
    ...(hour === HOURS_IN_A_YEAR ? [`from ${github.tip()}`] : []),
    ...records.map(([path, text]) => {
      const changed = hour > 0 ? `${text}${hour}\n` : text;
      return `M 100644 inline ${path}\ndata ${Buffer.byteLength(changed)}\n${changed}`;
    }),
  ]);
  execFileSync("git", ["fast-import", "--quiet"], {
    cwd: github.bare,
    input: Buffer.concat(
      commits.map((lines) => Buffer.from(`${lines.join("\n")}\n`)),
    ),
  });
}

async function measure(world: World, label: string, scheduled: boolean) {
  const COUNTS_FILE = writeFile(scratchFolder(), "counts", "");
  const NODE_OPTIONS = `--require=${resolve("test/bench/count-calls.cjs")}`;
  equipRunners(world.github, () => ({ COUNTS_FILE, NODE_OPTIONS }));
  expect((await world.run({ scheduled })).failed).toEqual([]);
  equipRunners(world.github, () => ({}));
  const jobs = readFileSync(COUNTS_FILE, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const total = (key: string) => sumBy(jobs, (job) => job[key]);
  expect(Math.min(total("git"), total("kubernetes"))).toBeGreaterThan(0);
  process.stdout.write(
    `| ${label} | ${jobs.length} | ${total("cpu").toFixed(1)} | ${total("git")} | ${total("kubernetes")} |\n`,
  );
}

test.skipIf(unavailable).each([30, 300])("%i services", async (count) => {
  const world = await start({
    settings: { policy: { max_gpus: 1000 } },
    pipeline: { poll_s: 10 },
    files: { [fileOf(1)]: ownService(1) },
  });
  await world.run();
  await multiply(world, count);
  await world.run({ scheduled: true });
  await expect
    .poll(() => [world.cluster.startedPods.length], { timeout: 600_000 })
    .toEqual([count]);
  // The first reading of each service's counters is committed.
  await world.run({ scheduled: true });

  for (const [index, history] of ["None", "A year"].entries()) {
    if (index > 0) {
      age(world);
    }
    await measure(world, `${count} | ${history} | Idle`, true);
    const number = count + 1 + index;
    world.merge({ [fileOf(number)]: ownService(number) });
    await measure(world, `${count} | ${history} | One new file`, false);
    expect(world.states()[`v${number}`]).toBe("deployed");
  }
});
