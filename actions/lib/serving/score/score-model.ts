import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { digestOf } from "#base/digest.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import { PlatformError } from "#base/errors.ts";
import { formatScore } from "#base/format.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import type { ScoreSettings } from "#spec/settings/score-schema.ts";
import type { Replier } from "../replies/replier.ts";
import {
  type ConversationSet,
  readConversationSet,
} from "./conversation-set.ts";
import type { Outcome } from "./outcome.ts";
import type { Score } from "./result.ts";
import { Sampler } from "./sampler.ts";
import { ScoreFiles } from "./score-files.ts";
import { Tally } from "./tally.ts";

const CHECKPOINT_MS = 2000;

export interface ScoreJob {
  id: string;
  replier: Replier;
  /** The timeout for one reply from the model. */
  timeoutSeconds: number;
  settings: ScoreSettings;
  judgeKey?: string;
  openFile: OpenFile;
  store: ObjectStore;
  /** Ignores any stored checkpoint. */
  fresh?: boolean;
}

/** Hashes what decides replies and verdicts. The model's URL is left out, since a redeploy changes it. */
function subjectOf(
  { replier, settings }: ScoreJob,
  set: ConversationSet,
): string {
  const { endpoint, formatter, generation_params, reward } = replier.profile;
  return digestOf({
    set: set.identity.digest,
    judge: { ...settings.judge, timeout_s: undefined },
    reward: reward && { ...reward, timeout_s: undefined },
    engine: endpoint.engine,
    formatter,
    params: generation_params,
  });
}

interface SamplingLoop {
  tally: Tally;
  workers: number;
  limit: number;
  draw: (index: number, signal: AbortSignal) => Promise<Outcome>;
  save: () => Promise<unknown>;
}

/** Draws samples until the tally is done, saving checkpoints meanwhile. No request is left in flight. */
async function fillTally(
  { tally, workers, limit, draw, save }: SamplingLoop,
  outer: AbortSignal,
): Promise<void> {
  const controller = new AbortController();
  const signal = AbortSignal.any([outer, controller.signal]);
  setMaxListeners(0, signal);
  let next = 0;
  const keepDrawing = async (): Promise<void> => {
    while (next < limit && !tally.isDone) {
      const index = next++;
      if (!tally.outcomes.has(index)) {
        const outcome = await draw(index, signal);
        signal.throwIfAborted();
        tally.add(index, outcome);
      }
    }
    if (tally.isDone) {
      controller.abort();
    }
  };
  const keepSaving = async (): Promise<void> => {
    for (;;) {
      await sleep(CHECKPOINT_MS, undefined, { signal });
      await save();
    }
  };
  const failures: unknown[] = [];
  const loops = [keepSaving(), ...Array.from({ length: workers }, keepDrawing)];
  await Promise.all(
    loops.map((loop) =>
      loop.catch((error: unknown) => {
        if (!signal.aborted) {
          failures.push(error);
          controller.abort();
        }
      }),
    ),
  );
  outer.throwIfAborted();
  if (failures.length > 0) {
    throw failures[0];
  }
}

/** Measures how often a model's replies are family friendly. Resumes from a stored checkpoint, if any. */
export async function scoreModel(
  job: ScoreJob,
  supervision: Supervision,
): Promise<Score> {
  const { progress, signal } = supervision;
  const { settings } = job;
  const { judge, target_standard_error, min_samples, max_samples } = settings;
  if (judge === undefined) {
    throw new PlatformError(`No judge is configured to score ${job.id}.`, {
      fix: "Set score.judge in paddock.yaml to the URL of a guard model.",
    });
  }
  const set = await readConversationSet(job.openFile, settings.conversations);
  const files = new ScoreFiles(job.store, job.id, subjectOf(job, set));
  const rule = digestOf([target_standard_error, min_samples, max_samples]);
  const checkpoint = job.fresh ? undefined : await files.readCheckpoint();
  const draws = checkpoint?.draws ?? [];
  // Discard samples drawn during a reward model outage: they are not the replies that users normally get.
  const kept = job.replier.profile.reward
    ? draws.filter(([, draw]) => draw.kind !== "judged" || !draw.unranked)
    : draws;
  if (checkpoint?.finished?.rule === rule && kept.length === draws.length) {
    return checkpoint.finished.score;
  }

  const tally = new Tally(set, settings);
  for (const [index, outcome] of kept) {
    tally.add(index, outcome);
  }
  // Write now, so that an unwritable store fails the job before any sampling.
  await files.writeCheckpoint(tally);
  const { replier, slowdown } = job.replier.bounded("judged");
  const sampler = new Sampler({
    replier,
    timeoutSeconds: job.timeoutSeconds * slowdown,
    judge: { ...judge, key: job.judgeKey },
    concurrency: settings.concurrency,
  });
  const save = (): Promise<unknown> =>
    tolerate(supervision, () => files.writeCheckpoint(tally));
  try {
    await progress.during({ label: `Scoring ${job.id}` }, (task) => {
      const draw: SamplingLoop["draw"] = (index, drawSignal) => {
        const { sampleSize, score, standardError } = tally.estimate;
        if (sampleSize > 0) {
          task.describe(
            `${formatScore(score, standardError)} after ${sampleSize}`,
          );
        }
        return sampler.draw(set.at(index).conversation, drawSignal);
      };
      return fillTally(
        { tally, workers: sampler.workers, limit: max_samples, draw, save },
        signal,
      );
    });
  } catch (error) {
    const [, lost] = await Promise.allSettled([
      files.writeCheckpoint(tally),
      files.writeLost(tally),
    ]);
    if (tally.lost.length > 0 && lost.status === "fulfilled") {
      progress.note(
        `The servers' answers are in ${files.locate("lost.jsonl")}`,
      );
    }
    throw error;
  }

  const score = tally.result(judge.format, files.locate("flagged.jsonl"));
  await Promise.all([files.writeFlagged(tally, set), files.writeLost(tally)]);
  await files.writeCheckpoint(tally, { rule, score });
  return score;
}
