// Takes submissions through their stages on this machine.

import type { WorkFolder } from "#adapters/local/work-folder.ts";
import type { OpenFile } from "#base/documents/json-lines.ts";
import type { Supervision } from "#base/progress.ts";
import {
  type LocalSubmission,
  chooseVersion,
  pinnedCommit,
} from "#pipeline/planner/local-versions.ts";
import { referenceFor, sourceEnded } from "#pipeline/planner/references.ts";
import type { Attempt } from "#pipeline/record/attempt.ts";
import { type RecordEvent, endStage } from "#pipeline/record/events.ts";
import { liveServices } from "#pipeline/record/queries.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { nextStep } from "#pipeline/record/steps.ts";
import { admit, applyEvent } from "#pipeline/record/transitions.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { checkOutcome, performCheck } from "#pipeline/stages/check-step.ts";
import { type StepContext, performStep } from "#pipeline/stages/perform.ts";
import { rivalsOf } from "#pipeline/stages/rivals.ts";
import { baselineOf } from "#pipeline/stages/stress-step.ts";
import type { Service } from "#serving/manifest/service.ts";

export interface LocalAdapters extends Omit<Adapters, "openFile"> {
  /** Stops the servers of all services but those named. */
  stopServers: (except?: readonly string[]) => Promise<void>;
}

/** The record of a version whose server has stopped. */
export function released(record: SubmissionRecord): SubmissionRecord {
  const stopped =
    record.status === "pending" || record.status === "deployed"
      ? applyEvent(record, {
          type: "stopped",
          stop: { status: "inactive", reason: "paused" },
        })
      : record;
  return stopped.leaving.reduce(
    (last, { name }) => applyEvent(last, { type: "released", service: name }),
    stopped,
  );
}

export class LocalRun {
  readonly work: WorkFolder;
  readonly adapters: LocalAdapters;
  /** The versions that this run has taken on, by id. */
  readonly records = new Map<string, SubmissionRecord>();

  constructor(work: WorkFolder, adapters: LocalAdapters) {
    this.work = work;
    this.adapters = adapters;
  }

  /** Runs every stage of a submission. If it passes, its server runs until `stop`. */
  async deploy(
    input: LocalSubmission,
    openFile: OpenFile,
    supervision: Supervision,
  ): Promise<SubmissionRecord> {
    const adapters = { ...this.adapters, openFile };
    const earlier = await this.work.readRecords();
    const label = `Checking ${input.submission.model_repo}`;
    const admitted = await supervision.progress.during({ label }, () =>
      this.#checkAndAdmit(input, adapters, supervision.signal),
    );
    this.records.set(admitted.id, admitted);
    const context = {
      baseline: baselineOf(input.file, earlier),
      ...rivalsOf(admitted, earlier),
    };
    return this.#runStages(admitted, adapters, supervision, context);
  }

  async stop(): Promise<void> {
    await this.adapters.stopServers();
    for (const record of this.records.values()) {
      await this.#save(released(record));
    }
    this.records.clear();
  }

  /** A reference runs before the version that waits for it, and its record is not kept. */
  async #runStages(
    admitted: SubmissionRecord,
    adapters: Adapters,
    supervision: Supervision,
    context: StepContext,
  ): Promise<SubmissionRecord> {
    let record = admitted;
    const nextEvent = async (
      attempt: Attempt,
      service: Service,
    ): Promise<RecordEvent> => {
      const at = new Date().toISOString();
      const step = nextStep(record);
      if (step) {
        return performStep(step, adapters, supervision, context);
      }
      const reference = referenceFor({ record, attempt }, at);
      if (reference) {
        return sourceEnded(
          await this.#runStages(reference, adapters, supervision, context),
        );
      }
      // A local run does not queue for GPUs.
      if (!record.reference) {
        await this.work.saveManifest(service);
      }
      return endStage("render", at);
    };
    while (record.status === "pending" && record.candidate.service) {
      record = applyEvent(
        record,
        await nextEvent(record.candidate, record.candidate.service),
      );
      if (!record.reference) {
        await this.#save(record);
      }
    }
    const live = liveServices([...this.records.values()]);
    await this.adapters.stopServers([...live.keys()]);
    return record;
  }

  async #save(record: SubmissionRecord): Promise<SubmissionRecord> {
    this.records.set(record.id, record);
    await this.work.saveRecord(record);
    return record;
  }

  /** Checks the model and the formatter. A submission that fails here gets no version number. */
  async #checkAndAdmit(
    input: LocalSubmission,
    adapters: Adapters,
    signal: AbortSignal,
  ): Promise<SubmissionRecord> {
    const start = performance.now();
    const { file, submission, fingerprint } = input;
    const revision =
      pinnedCommit(await this.work.readRecords(), input) ?? submission.revision;
    const model = { ...submission, revision };
    const checked = await performCheck(
      { model, submission, calibration_sha256: undefined, evaluates: true },
      adapters,
      signal,
    );

    return this.work.addRecord((records) => {
      const { commit } = checked.preflight.model;
      const { id, existing } = chooseVersion(records, input, commit);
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
}
