// Takes submissions through their stages on this machine.

import type { WorkFolder } from "#adapters/local/work-folder.ts";
import type { OpenFile } from "#base/documents/json-lines.ts";
import type { Supervision } from "#base/progress.ts";
import {
  type LocalSubmission,
  chooseVersion,
  pinnedCommit,
} from "#pipeline/planner/local-versions.ts";
import { type RecordEvent, endStage } from "#pipeline/record/events.ts";
import { liveServices } from "#pipeline/record/queries.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { nextStep } from "#pipeline/record/steps.ts";
import { admit, applyEvent } from "#pipeline/record/transitions.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { checkOutcome, performCheck } from "#pipeline/stages/check-step.ts";
import { performStep } from "#pipeline/stages/perform.ts";
import { baselineOf } from "#pipeline/stages/stress-step.ts";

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
    const baseline = baselineOf(input.file, await this.work.readRecords());
    const label = `Checking ${input.submission.model_repo}`;
    let record = await supervision.progress.during({ label }, () =>
      this.#checkAndAdmit(input, adapters, supervision.signal),
    );
    this.records.set(record.id, record);
    const apply = async (event: RecordEvent): Promise<void> => {
      record = await this.#save(applyEvent(record, event));
    };
    while (record.status === "pending" && record.candidate.service) {
      const step = nextStep(record);
      if (step) {
        await apply(
          await performStep(step, adapters, supervision, { baseline }),
        );
      } else {
        // A local run does not queue for GPUs.
        await this.work.saveManifest(record.candidate.service);
        await apply(endStage("render", new Date().toISOString()));
      }
    }
    const live = liveServices([...this.records.values()]);
    await adapters.stopServers([...live.keys()]);
    return record;
  }

  async stop(): Promise<void> {
    await this.adapters.stopServers();
    for (const record of this.records.values()) {
      await this.#save(released(record));
    }
    this.records.clear();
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
      { model, submission, calibration_sha256: undefined },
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
