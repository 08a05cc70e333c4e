import { join } from "node:path";
import { median } from "es-toolkit";
import { GitState } from "#adapters/git/git-state.ts";
import { Git } from "#adapters/git/git.ts";
import { document, table } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { runGit } from "#base/io/git-process.ts";
import type { Supervision } from "#base/progress.ts";
import {
  type PendingEvent,
  type RepoState,
  claimedStep,
  plan,
} from "#pipeline/planner/planner.ts";
import { eventOf } from "../../test/support/outcomes.ts";

const SIZES = [625, 1250, 2500, 5000, 10_000];
const TEMPERATURES_PER_MODEL = 5;
const BRANCH = "main";
const STAMP = { run: "benchmark", at: new Date().toISOString() };

/** Takes every submission through every stage, as far as the GPU budget allows. */
function settle(start: RepoState): RepoState {
  let repo = start;
  for (;;) {
    const events = repo.records.flatMap((record): PendingEvent[] => {
      const step = claimedStep(record, STAMP.run);
      return step
        ? [
            {
              id: record.id,
              step,
              event: eventOf(step, STAMP.at),
            },
          ]
        : [];
    });
    const planned = plan(repo, STAMP, {
      events,
      claimsWork: true,
      confirmed: true,
    });
    if (planned.entries.length === 0) {
      return planned;
    }
    repo = planned;
  }
}

/** A repository with this many records, half of them deployed and half torn down. */
async function makeRepository(
  url: string,
  size: number,
  signal: AbortSignal,
): Promise<void> {
  await runGit(["init", "--bare", `--initial-branch=${BRANCH}`, url]);
  const git = await Git.open({ url }, signal);
  const files = new Map([
    ["paddock.yaml", `clusters: {main: {}}\npolicy: {max_gpus: ${size}}\n`],
  ]);
  for (let index = 0; index < size; index += 1) {
    files.set(
      `submissions/${index}.yaml`,
      `model_repo: Org/Model-${Math.floor(index / TEMPERATURES_PER_MODEL)}\ngeneration_params: {temperature: ${index % TEMPERATURES_PER_MODEL}}\n`,
    );
  }
  await git.push(BRANCH, { parent: undefined, message: "Submit", files });
  const state = new GitState(git);
  const tip = await state.read();
  const kept = tip.files.slice(0, size / 2);
  const { records, services } = plan({ ...settle(tip), files: kept }, STAMP, {
    confirmed: true,
  });
  await tip.commit(
    {
      records,
      services: new Map(
        [...services].filter(([, { phase }]) => phase !== "deleting"),
      ),
    },
    "Deploy",
  );
  const parent = (await git.tips([])).commits.get("HEAD");
  await git.fetch(parent ?? "");
  await git.push(BRANCH, {
    parent,
    message: "Remove",
    files: new Map(tip.files.slice(size / 2).map(({ path }) => [path, null])),
  });
}

async function timed<T>(
  work: () => Promise<T> | T,
): Promise<[result: T, milliseconds: number]> {
  const start = performance.now();
  return [await work(), performance.now() - start];
}

/** Times a job's first read of repositories of growing size, and the plan that it then makes. */
export async function benchmarkPlanning(
  { scratch, rounds }: { scratch: string; rounds: number },
  { progress, signal }: Supervision,
): Promise<string> {
  const results = SIZES.map((size) => ({
    size,
    url: join(scratch, `${size}.git`),
    reads: [] as number[],
    plans: [] as number[],
  }));
  for (const { size, url } of results) {
    await progress.during({ label: `Making ${size} records` }, () =>
      makeRepository(url, size, signal),
    );
  }
  for (let round = 0; round < rounds; round += 1) {
    for (const { url, reads, plans } of results) {
      const [tip, readMs] = await timed(async () =>
        new GitState(await Git.open({ url }, signal)).read(),
      );
      const [, planMs] = await timed(() =>
        plan({ ...tip, files: tip.files.slice(1) }, STAMP, {
          claimsWork: true,
        }),
      );
      reads.push(readMs);
      plans.push(planMs);
    }
  }
  const rows = results.map(({ size, reads, plans }) => [
    String(size),
    ...[median(reads), median(plans)].flatMap((ms) => [
      ms.toFixed(0),
      ((1000 * ms) / size).toFixed(0),
    ]),
  ]);
  return document([
    `Medians of ${plural(rounds, "round")}:`,
    table(
      [
        ["Records", "Fetch and parse, ms", "µs each", "Plan, ms", "µs each"],
        ...rows,
      ],
      "right",
    ),
  ]);
}
