// Takes submissions through their stages on this machine.

import { compact } from "es-toolkit";
import type { WorkFolder } from "#adapters/local/work-folder.ts";
import type { OpenFile } from "#base/documents/data-file.ts";
import type { Supervision } from "#base/progress.ts";
import {
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import {
  highestByFingerprint,
  idGiver,
  inheritanceOf,
} from "#pipeline/planner/choose-version.ts";
import {
  outcomeOf,
  referenceFor,
  stopWaiting,
} from "#pipeline/planner/references.ts";
import { type Attempt, newAttempt } from "#pipeline/record/attempt.ts";
import { endStage } from "#pipeline/record/end-stage.ts";
import { type Event, admit, stop } from "#pipeline/record/events.ts";
import { demandOf } from "#pipeline/record/queries.ts";
import { type SubmissionRecord, statusOf } from "#pipeline/record/record.ts";
import { nextStep } from "#pipeline/record/steps.ts";
import type { Adapters } from "#pipeline/stages/adapters.ts";
import { checkOutcome, performCheck } from "#pipeline/stages/check-step.ts";
import { type StepContext, performStep } from "#pipeline/stages/perform.ts";
import { rivalsOf } from "#pipeline/stages/rivals.ts";
import { baselineOf, sweptFor } from "#pipeline/stages/stress-step.ts";
import type { Service } from "#serving/manifest/service.ts";
import type {
  Fingerprinted,
  ModelSubmission,
} from "#spec/submission/submission.ts";

export interface LocalSubmission extends Fingerprinted<ModelSubmission> {
  file: string;
  /** Asks for a new version, at the commit that the revision points to now. */
  resubmit: boolean;
}

export interface LocalAdapters extends Omit<Adapters, "openFile"> {
  /** Stops the servers of all services but those named. */
  stopServers: (except?: readonly string[]) => Promise<void>;
  canShare: () => Promise<boolean>;
}

const MERGED =
  "Only vLLM can share a base among adapters, and it does not do so here, so this adapter was merged.";

/** The record of a version whose server has stopped. */
export function released(record: SubmissionRecord): SubmissionRecord {
  return record.wish === "serve" && !record.main.failure
    ? stop("off", "paused").apply(record)
    : record;
}

function sharedBaseOf(record: SubmissionRecord | undefined): string[] {
  const service = record?.main.service;
  // A reference needs the GPU first.
  return service?.adapters && !record?.main.source?.needs ? [service.name] : [];
}

export class LocalRun {
  readonly work: WorkFolder;
  readonly adapters: LocalAdapters;
  /** The versions that this run has taken on, by id. */
  readonly records = new Map<string, SubmissionRecord>();
  /** Those too that have since been released. */
  readonly #ids = new Set<string>();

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
    const mustMerge = async (): Promise<boolean> =>
      input.submission.adapter !== undefined &&
      !(await this.adapters.canShare());
    const first = (await mustMerge())
      ? undefined
      : await this.#deploy(input, openFile, supervision);
    // vLLM may be installed, and only now turn out not to start.
    if (first && !(await mustMerge())) {
      return first;
    }
    const warnings = compact([first?.main.failure?.message, MERGED]);
    supervision.progress.warn(warnings.join(" "));
    const submission = { ...input.submission, adapter: undefined };
    const resubmit = input.resubmit && !first;
    const merged = await this.#deploy(
      { ...input, submission, resubmit },
      openFile,
      supervision,
    );
    return this.#save({
      ...merged,
      main: {
        ...merged.main,
        warnings: [...warnings, ...merged.main.warnings],
      },
    });
  }

  async #deploy(
    input: LocalSubmission,
    openFile: OpenFile,
    supervision: Supervision,
  ): Promise<SubmissionRecord> {
    const adapters = { ...this.adapters, openFile };
    const earlier = await this.work.readRecords();
    const label = `Checking ${input.submission.model_repo}`;
    const admitted = await supervision.progress.during({ label }, () =>
      this.#checkAndAdmit(
        input,
        input.resubmit ? [] : earlier,
        adapters,
        supervision.signal,
      ),
    );
    this.records.set(admitted.id, admitted);
    this.#ids.add(admitted.id);
    await this.#stopUnused(admitted);
    const context = {
      swept: sweptFor(
        admitted,
        earlier.filter(({ id }) => this.#ids.has(id)),
      ),
      baseline: baselineOf(input.file, earlier),
      ...rivalsOf(admitted, earlier),
    };
    return this.#runStages(admitted, adapters, supervision, context);
  }

  /** With `last`, any shared base of that version keeps running for the next. */
  async stop(last?: SubmissionRecord): Promise<void> {
    await this.adapters.stopServers(sharedBaseOf(last));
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
    ): Promise<Event> => {
      const at = new Date().toISOString();
      const step = nextStep(record);
      if (step) {
        return endStage(
          await performStep(step, adapters, supervision, context),
        );
      }
      const reference = referenceFor({ record, attempt }, at);
      if (reference) {
        return stopWaiting(
          outcomeOf(
            await this.#runStages(reference, adapters, supervision, context),
          ),
        );
      }
      // A local run does not queue for GPUs.
      if (!record.reference) {
        await this.work.saveManifest(service);
      }
      return endStage({ stage: "render", at });
    };
    while (statusOf(record) === "pending" && record.main.service) {
      record = (await nextEvent(record.main, record.main.service)).apply(
        record,
      );
      if (!record.reference) {
        await this.#save(record);
      }
    }
    await this.#stopUnused(record);
    return record;
  }

  #stopUnused(last: SubmissionRecord): Promise<void> {
    const live = demandOf([...this.records.values()]);
    return this.adapters.stopServers([...live.keys(), ...sharedBaseOf(last)]);
  }

  async #save(record: SubmissionRecord): Promise<SubmissionRecord> {
    this.records.set(record.id, record);
    await this.work.saveRecord(record);
    return record;
  }

  /** Checks the model and the formatter. A submission that fails here gets no version number. */
  async #checkAndAdmit(
    input: LocalSubmission,
    earlier: readonly SubmissionRecord[],
    adapters: Adapters,
    signal: AbortSignal,
  ): Promise<SubmissionRecord> {
    const start = performance.now();
    const { file, submission, fingerprint } = input;
    const own = highestByFingerprint(earlier).get(fingerprint);
    const kept = inheritanceOf(
      own ? [own] : earlier.filter((record) => record.file === file),
      submission,
    );
    // A folder or a bucket is read anew, and gets a new version if its content has changed.
    const isPinned = sourcesIn(submission).every(
      ({ text }) => sourceOf(text).hasRevisions,
    );
    const commit = isPinned ? kept.model?.commit : undefined;
    const model = { ...submission, revision: commit ?? submission.revision };
    const checked = await performCheck(
      { model, submission, recipe: kept.weights?.recipe, evaluates: true },
      adapters,
      signal,
    );

    return this.work.addRecord((records) => {
      const alike = records.filter(
        (one) => one.model?.commit === checked.preflight.model.commit,
      );
      const existing = input.resubmit
        ? undefined
        : highestByFingerprint(alike).get(fingerprint);
      const id =
        existing?.id ?? idGiver(records.map((one) => one.id))(submission);
      const at = new Date().toISOString();
      const seconds = (performance.now() - start) / 1000;
      const record = admit(
        { id, file, fingerprint },
        newAttempt(submission, at),
        existing?.created_at,
      );
      return endStage({
        stage: "check",
        at,
        seconds,
        ...checkOutcome(checked),
      }).apply(record);
    });
  }
}
