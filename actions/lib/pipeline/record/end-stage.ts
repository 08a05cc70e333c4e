// What the end of a stage does to a record.
import { interrupted } from "#serving/evaluation/verdict.ts";
import {
  type Attempt,
  type Failure,
  type StageResults,
  endpointOf,
  isScaled,
} from "./attempt.ts";
import { type Event, change } from "./events.ts";
import { type SubmissionRecord, openAttempt } from "./record.ts";
import { STAGES, type Stage } from "./stages.ts";

export interface StageOutcome {
  /** Warnings are appended to the attempt's warnings. Every other result overwrites the attempt's field. */
  results?: Partial<StageResults>;
  failure?: Omit<Failure, "stage">;
  /** Set only by the check stage. */
  model?: SubmissionRecord["model"];
  /** A later stage whose work is already done. */
  skips?: Stage;
  /** The stage has not ended. It runs again once the source has been measured. */
  repeats?: boolean;
}

export interface StageEnd extends StageOutcome {
  stage: Stage;
  at: string;
  seconds?: number;
}

function withResults(
  open: Attempt,
  { stage, seconds = 0, results, skips, repeats }: StageEnd,
): Attempt {
  const times = [
    ...(repeats ? [] : [{ stage, seconds }]),
    ...(skips ? [{ stage: skips, seconds: 0 }] : []),
  ];
  const attempt = {
    ...open,
    ...results,
    endpoint: endpointOf(open, results?.endpoint ?? open.endpoint),
    warnings: [...open.warnings, ...(results?.warnings ?? [])],
    stages: [
      ...open.stages.filter((old) =>
        times.every((time) => time.stage !== old.stage),
      ),
      ...times,
    ],
  };
  const { weights, evaluation } = attempt;
  // A redeploy can make other weights, of which the earlier evaluation says nothing.
  return evaluation?.measured && evaluation.measured.weights !== weights?.name
    ? { ...attempt, evaluation: undefined }
    : attempt;
}

function afterStage(
  record: SubmissionRecord,
  end: StageEnd,
): Partial<SubmissionRecord> {
  const { stage, at, failure, skips, repeats } = end;
  const open = openAttempt(record);
  if (open === undefined) {
    throw new RangeError(`${record.id} has no stage left to do`);
  }
  const slot = open === record.main ? "main" : "move";
  const isMeasured = slot === "main" && record.passed_at !== undefined;
  const isRestore = isMeasured && (stage === "check" || stage === "upload");
  const attempt = isRestore ? { ...open } : withResults(open, end);
  if (isMeasured && stage === "evaluate" && !repeats) {
    // An evaluation that someone asked for fails no version.
    attempt.evaluation =
      end.results?.evaluation ?? interrupted(open.evaluation, failure?.message);
  } else if (failure) {
    const endpoint = isMeasured ? open.endpoint : undefined;
    return {
      [slot]: {
        ...attempt,
        failure: { stage, ...failure },
        claim: undefined,
        endpoint,
      },
    };
  }
  const isUnevaluated =
    stage === "stress" && open.submission.evaluation?.mode === "none";
  const done = repeats ? [] : [stage, skips, isUnevaluated && "evaluate"];
  attempt.todo = open.todo.filter((one) => !done.includes(one));
  if (attempt.todo.length > 0) {
    return { [slot]: attempt };
  }
  const main = {
    ...attempt,
    claim: undefined,
    tries: isMeasured ? 1 : open.tries,
  };
  if (isMeasured) {
    return { main, deployed_at: record.deployed_at ?? at };
  }
  if (main.is_evaluation_due) {
    Object.assign(main, {
      todo: ["evaluate"],
      source: undefined,
      is_evaluation_due: undefined,
    });
  }
  const times = isScaled(main) ? {} : { passed_at: at, deployed_at: at };
  return { wish: "serve", main, move: undefined, ...times };
}

export function endStage(end: StageEnd): Event {
  const name = end.failure && !end.results ? "fail" : STAGES[end.stage].event;
  return change(name, (record) => ({
    model: end.model ?? record.model,
    ...afterStage(record, end),
  }));
}
