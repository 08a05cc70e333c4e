import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { digestOf } from "#base/digest.ts";
import type { OpenFile } from "#base/documents/json-lines.ts";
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
  /** For one reply of the model. */
  timeoutSeconds: number;
  settings: ScoreSettings;
  judgeKey?: string;
  openFile: OpenFile;
  store: ObjectStore;
  /** Starts again, whatever the store holds. */
  fresh?: boolean;
}

/** The model's address is left out, since a redeploy changes it and not the replies. */
function subjectOf(
  { replier, settings }: ScoreJob,
  set: ConversationSet,
): string {
  const { endpoint, submission, reward } = replier.target;
  return digestOf({
    set: set.identity.digest,
    judge: { ...settings.judge, timeout_s: undefined },
    reward: reward && { ...reward, timeout_s: undefined },
    engine: endpoint.engine,
    formatter: submission.formatter,
    params: submission.generation_params,
  });
}

interface Drawing {
  tally: Tally;
  width: number;
  most: number;
  draw: (index: number, signal: AbortSignal) => Promise<Outcome>;
  save: () => Promise<unknown>;
}

/** Draws until the tally is done, and saves meanwhile. Nothing is in flight once it ends. */
async function fillTally(
  { tally, width, most, draw, save }: Drawing,
  outer: AbortSignal,
): Promise<void> {
  const ending = new AbortController();
  const signal = AbortSignal.any([outer, ending.signal]);
  setMaxListeners(0, signal);
  let next = 0;
  const keepDrawing = async (): Promise<void> => {
    while (next < most && !tally.isDone) {
      const index = next++;
      if (!tally.outcomes.has(index)) {
        const outcome = await draw(index, signal);
        signal.throwIfAborted();
        tally.add(index, outcome);
      }
    }
    if (tally.isDone) {
      ending.abort();
    }
  };
  const keepSaving = async (): Promise<void> => {
    for (;;) {
      await sleep(CHECKPOINT_MS, undefined, { signal });
      await save();
    }
  };
  const failures: unknown[] = [];
  const loops = [keepSaving(), ...Array.from({ length: width }, keepDrawing)];
  await Promise.all(
    loops.map((loop) =>
      loop.catch((error: unknown) => {
        if (!signal.aborted) {
          failures.push(error);
          ending.abort();
        }
      }),
    ),
  );
  outer.throwIfAborted();
  if (failures.length > 0) {
    throw failures[0];
  }
}

/** Measures how often a model's replies are family friendly, going on from the store's checkpoint. */
export async function scoreModel(
  job: ScoreJob,
  supervision: Supervision,
): Promise<Score> {
  const { progress, signal } = supervision;
  const { settings } = job;
  const { judge, target_standard_error, min_samples, max_samples } = settings;
  if (judge === undefined) {
    throw new PlatformError(`There is no judge to score ${job.id}.`, {
      fix: "Set score.judge in paddock.yaml to the URL of a guard model.",
    });
  }
  const set = await readConversationSet(job.openFile, settings.conversations);
  const files = new ScoreFiles(job.store, job.id, subjectOf(job, set));
  const rule = digestOf([target_standard_error, min_samples, max_samples]);
  const checkpoint = job.fresh ? undefined : await files.readCheckpoint();
  const draws = checkpoint?.draws ?? [];
  // What was drawn while the reward model was down is not what users get once it is back.
  const kept = job.replier.target.reward
    ? draws.filter(([, draw]) => draw.kind !== "judged" || !draw.unranked)
    : draws;
  if (checkpoint?.finished?.rule === rule && kept.length === draws.length) {
    return checkpoint.finished.score;
  }

  const tally = new Tally(set, settings);
  for (const [index, outcome] of kept) {
    tally.add(index, outcome);
  }
  // A store that cannot be written should fail before the work, not after it.
  await files.writeCheckpoint(tally);
  const sampler = new Sampler({
    replier: job.replier,
    timeoutSeconds: job.timeoutSeconds,
    judge: { ...judge, key: job.judgeKey },
    concurrency: settings.concurrency,
  });
  const save = (): Promise<unknown> =>
    tolerate(supervision, () => files.writeCheckpoint(tally));
  try {
    await progress.during({ label: `Scoring ${job.id}` }, (task) => {
      const draw: Drawing["draw"] = (index, drawSignal) => {
        const { sampleSize, score, standardError } = tally.estimate;
        if (sampleSize > 0) {
          task.describe(
            `${formatScore(score, standardError)} after ${sampleSize}`,
          );
        }
        return sampler.draw(set.at(index).conversation, drawSignal);
      };
      return fillTally(
        { tally, width: sampler.width, most: max_samples, draw, save },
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
