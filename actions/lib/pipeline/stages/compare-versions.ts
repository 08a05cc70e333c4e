// Compares the stored replies of two versions, neither of which need be running.

import { InputError } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Supervision } from "#base/progress.ts";
import { markerOf, pairedWith, summaryOf } from "#serving/cases/marker.ts";
import type { CasesResult } from "#serving/cases/result.ts";
import { compareReplies } from "#serving/evaluation/compare.ts";
import { type PairJudge, pairJudgeOf } from "#serving/evaluation/judge.ts";
import type { Comparison } from "#serving/evaluation/result.ts";
import { readCaseSet } from "#serving/evaluation/sets.ts";
import { answersOf, readReplies } from "#serving/evaluation/stored.ts";
import { chatJudgeOf } from "#serving/replies/chat-judge.ts";
import { evaluationOptionsOf } from "#spec/settings/evaluation-schema.ts";
import { recordsNamed } from "../record/named.ts";
import { latestServing } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { Adapters } from "./adapters.ts";
import { type Rival, asRival } from "./rivals.ts";

const EVALUATE = "paddock evaluate ID, or paddock run for a local version";

export type Compared = { id: string; against: string; cases?: CasesResult } & (
  Comparison | { judge?: undefined }
);

/** A name or a file means its deployed version, or else its latest. */
function versionNamed(
  records: readonly SubmissionRecord[],
  target: string,
): Rival & { record: SubmissionRecord } {
  const record = latestServing(recordsNamed(records, target));
  const version = asRival(record);
  if (!record || !version) {
    throw new InputError(
      `No checked version has the id, the name or the file ${target}.`,
      {
        fix: "paddock status --all lists the versions. For those of paddock run, add --work-dir.",
      },
    );
  }
  return { ...version, record };
}

/** Undefined if the two have answered no set of conversations in common. */
async function judged(
  judge: PairJudge,
  [own, other]: readonly [Rival, Rival],
  store: ObjectStore,
  supervision: Supervision,
): Promise<Comparison | undefined> {
  const [ours, theirs] = [answersOf(store, own), answersOf(store, other)];
  const theirSets = await theirs.sets();
  const set = (await ours.sets()).find((digest) => theirSets.includes(digest));
  const [a, b] =
    set === undefined ? [] : [await ours.read(set), await theirs.read(set)];
  return (
    a && b && compareReplies(judge, a.answers, { ...other, ...b }, supervision)
  );
}

/** The figures are those of the first version. The cases are those that its file names, or else the other's, with their checks as they are today. */
export async function compareVersions(
  targets: readonly [string, string],
  records: readonly SubmissionRecord[],
  adapters: Pick<Adapters, "settings" | "judgeKey" | "openObjects"> & {
    filesOf: (record: SubmissionRecord) => Adapters["openFile"];
  },
  supervision: Supervision,
): Promise<Compared> {
  const { settings, judgeKey } = adapters;
  const [own, other] = [
    versionNamed(records, targets[0]),
    versionNamed(records, targets[1]),
  ];
  const { record } = own.record.main.submission.evaluation?.cases ? own : other;
  const all = await readCaseSet(
    evaluationOptionsOf(record.main.submission),
    adapters.filesOf(record),
  );
  const judge = pairJudgeOf(settings, judgeKey);
  if (judge === undefined && all.length === 0) {
    throw new InputError(
      "Neither version has cases, and paddock.yaml has no judge.",
      {
        fix: "Set evaluation.cases in the submission, or evaluation.judge in paddock.yaml.",
      },
    );
  }
  const store = await adapters.openObjects(supervision.signal);
  const mark = markerOf(
    all,
    chatJudgeOf(settings, judgeKey),
    supervision.signal,
  );
  const ours = await mark(await readReplies(store, own));
  const reference = pairedWith(
    other.id,
    ours,
    await mark(await readReplies(store, other)),
  );
  const comparison =
    judge && (await judged(judge, [own, other], store, supervision));
  if (!reference && !comparison) {
    const [what, fields] =
      all.length > 0
        ? ["cases", "cases"]
        : ["conversations", "conversations and evaluation.samples"];
    throw new InputError(
      `${own.id} and ${other.id} have no stored replies to the same ${what}.`,
      {
        fix: `Evaluate both with the same evaluation.${fields}: ${EVALUATE}.`,
      },
    );
  }
  const cases = reference && { ...summaryOf(ours), reference };
  return { id: own.id, ...(comparison ?? { against: other.id }), cases };
}
