import type { WorkFolder } from "#adapters/local/work-folder.ts";
import type { Supervision } from "#base/progress.ts";
import {
  type LocalSubmission,
  chooseVersion,
  pinnedCommit,
} from "#pipeline/planner/local-versions.ts";
import { type RecordEvent, endStage } from "#pipeline/record/events.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { nextStep } from "#pipeline/record/steps.ts";
import { admit, applyEvent } from "#pipeline/record/transitions.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { checkOutcome, performCheck } from "#pipeline/stages/check-step.ts";
import { performStep } from "#pipeline/stages/perform.ts";
import { baselineOf } from "#pipeline/stages/stress-step.ts";

export interface LocalRun {
  input: LocalSubmission;
  state: Pick<
    WorkFolder,
    "readRecords" | "addRecord" | "saveRecord" | "saveManifest"
  >;
  adapters: Adapters & { stopServers: () => Promise<void> };
}

/** Checks the model and the formatter. A submission that fails here gets no version number. */
async function checkAndAdmit(
  run: LocalRun,
  signal: AbortSignal,
): Promise<SubmissionRecord> {
  const { state, adapters } = run;
  const start = performance.now();
  const { file, submission, fingerprint } = run.input;
  const revision =
    pinnedCommit(await state.readRecords(), run.input) ?? submission.revision;
  const model = { ...submission, revision };
  const checked = await performCheck(
    { model, submission, calibration_sha256: undefined },
    adapters,
    signal,
  );

  return state.addRecord((records) => {
    const { commit } = checked.preflight.model;
    const { id, existing } = chooseVersion(records, run.input, commit);
    const at = new Date().toISOString();
    const seconds = (performance.now() - start) / 1000;
    const admitted = admit({ id, file, fingerprint, submission, at });
    const record = { ...admitted, created_at: existing?.created_at ?? at };
    return applyEvent(record, {
      ...endStage("check", at),
      ...checkOutcome(checked),
      seconds,
    });
  });
}

/** Runs every stage of a submission on this machine, then stops its server, even after a failure. */
export async function runOnce(
  run: LocalRun,
  supervision: Supervision,
): Promise<SubmissionRecord> {
  const { state, adapters } = run;
  const baseline = baselineOf(run.input.file, await state.readRecords());
  const label = `Checking ${run.input.submission.model_repo}`;
  let record = await supervision.progress.during({ label }, () =>
    checkAndAdmit(run, supervision.signal),
  );
  const apply = async (event: RecordEvent): Promise<void> => {
    record = applyEvent(record, event);
    await state.saveRecord(record);
  };
  const release = async (): Promise<void> => {
    await adapters.stopServers();
    if (record.status !== "failed") {
      await apply({
        type: "stopped",
        stop: { status: "inactive", reason: "paused" },
      });
    }
    for (const { name } of record.leaving) {
      await apply({ type: "released", service: name });
    }
  };

  try {
    while (record.status === "pending" && record.candidate.service) {
      const step = nextStep(record);
      if (step) {
        await apply(
          await performStep(step, adapters, supervision, { baseline }),
        );
      } else {
        // A local run does not queue for GPUs.
        await state.saveManifest(record.candidate.service);
        await apply(endStage("render", new Date().toISOString()));
      }
    }
  } catch (error) {
    await release().catch(() => undefined);
    throw error;
  }
  await release();
  return record;
}
