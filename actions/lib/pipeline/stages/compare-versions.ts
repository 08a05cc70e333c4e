// Judges the stored replies of two versions, neither of which need be running.

import { InputError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { compareReplies } from "#serving/evaluation/compare.ts";
import { pairJudgeOf } from "#serving/evaluation/judge.ts";
import type { Comparison } from "#serving/evaluation/result.ts";
import { repliesOf } from "#serving/evaluation/stored.ts";
import { recordsNamed } from "../record/named.ts";
import { latestServing } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { Adapters } from "./adapters.ts";
import { type Rival, asRival } from "./rivals.ts";

/** A name or a file means its deployed version, or else its latest. */
function versionNamed(
  records: readonly SubmissionRecord[],
  target: string,
): Rival {
  const version = asRival(latestServing(recordsNamed(records, target)));
  if (version === undefined) {
    throw new InputError(
      `No checked version has the id, the name or the file ${target}.`,
      {
        fix: "paddock status --all lists the versions. For those of paddock run, add --work-dir.",
      },
    );
  }
  return version;
}

/** The win rate is that of the first version. */
export async function compareVersions(
  targets: readonly [string, string],
  records: readonly SubmissionRecord[],
  {
    settings,
    judgeKey,
    openObjects,
  }: Pick<Adapters, "settings" | "judgeKey" | "openObjects">,
  supervision: Supervision,
): Promise<Comparison & { id: string }> {
  const judge = pairJudgeOf(settings, judgeKey);
  if (judge === undefined) {
    throw new InputError("paddock.yaml has no judge.", {
      fix: "Set evaluation.judge to a chat model's url and model, or to a reward_model.",
    });
  }
  const [own, other] = [
    versionNamed(records, targets[0]),
    versionNamed(records, targets[1]),
  ];
  const store = await openObjects(supervision.signal);
  const [ours, theirs] = [repliesOf(store, own), repliesOf(store, other)];
  const [ourSets, theirSets] = [await ours.sets(), await theirs.sets()];
  const set = ourSets.find((digest) => theirSets.includes(digest));
  const [a, b] =
    set === undefined ? [] : [await ours.read(set), await theirs.read(set)];
  if (a === undefined || b === undefined) {
    const lacking =
      ourSets.length === 0 ? own : theirSets.length === 0 && other;
    throw new InputError(
      lacking
        ? `${lacking.id} has no stored replies.`
        : `${own.id} and ${other.id} have answered different conversations.`,
      {
        fix: "Evaluate both with the same evaluation.conversations and evaluation.samples: paddock evaluate ID, or paddock run for a local version.",
      },
    );
  }
  return {
    id: own.id,
    ...(await compareReplies(
      judge,
      a.answers,
      { ...other, ...b },
      supervision,
    )),
  };
}
