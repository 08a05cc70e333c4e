import { hostname } from "node:os";
import { compact, isEqual, pick } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { PlatformError } from "#base/errors.ts";
import { listOf } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { assertChangesBase } from "#serving/evaluation/adapter-effect.ts";
import { type Service, costPerHour } from "#serving/manifest/service.ts";
import { withComparison } from "#serving/stress/compare.ts";
import type { StressResult, Sweep } from "#serving/stress/result.ts";
import { fullResults, runStressCheck } from "#serving/stress/stress-check.ts";
import { gateFailure } from "#serving/stress/verdict.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { LimitName } from "#spec/settings/stress-schema.ts";
import type { Attempt } from "../record/attempt.ts";
import type { StageOutcome } from "../record/end-stage.ts";
import type { Records } from "../record/ledger.ts";
import {
  deployedAmong,
  latestServing,
  submittedFileOf,
} from "../record/queries.ts";
import { type SubmissionRecord, latestAttempt } from "../record/record.ts";
import type { StepInputs } from "../record/steps.ts";
import { keyOfResult } from "../record/store-keys.ts";
import type { Adapters } from "./adapters.ts";
import { openReplier } from "./open-replier.ts";

/** What a stress check needs to know about other versions. */
export interface StressContext {
  baseline?: { id: string; stress: StressResult };
  /** The deployed versions that serve users' traffic on the same service. */
  sharedWith?: string[];
  /** How many replicas run, which may be more than this version asks for. */
  replicas?: number;
  /** Another adapter's load sweep on the same service, with the same requests. */
  swept?: { id: string; sweep: Sweep };
  /** How many adapters are being measured on the service, this one included. */
  atOnce?: number;
}

function loadOf({
  service,
  submission,
  measured_replicas,
}: Attempt): unknown[] {
  return [
    service?.name,
    measured_replicas ?? service?.replicas,
    pick(submission, ["stress", "generation_params", "formatter", "thinking"]),
  ];
}

/** A sweep that missed a limit is not taken by a later attempt, and a move takes none from before it. */
export function sweptFor(
  record: SubmissionRecord,
  records: readonly SubmissionRecord[],
): StressContext["swept"] {
  const own = latestAttempt(record);
  for (const other of own.adapter ? records : []) {
    const attempt = latestAttempt(other);
    const { sweep, swept_with, gate = [] } = attempt.stress ?? {};
    const missed = (limit: LimitName): boolean =>
      gate.some(({ name, passed }) => name === limit && !passed);
    const isEarlier = attempt.started_at < own.started_at;
    if (
      sweep &&
      !swept_with &&
      !missed("max_error_rate") &&
      !(isEarlier && (record.move ?? missed("min_requests_per_s"))) &&
      other.id !== record.id &&
      isEqual(loadOf(attempt), loadOf(own))
    ) {
      return { id: other.id, sweep };
    }
  }
  return undefined;
}

/** False if the load sweep is taken from another adapter, or is left out to spare a service that apps use. */
export function maySweep(
  { swept, sharedWith = [] }: StressContext,
  { policy }: Settings,
): boolean {
  return (
    !swept && (sharedWith.length === 0 || policy.stress.loads_live_services)
  );
}

/** The file's last version that passed: the serving one, which may be the version that is moving to a new service. */
export function baselineOf(
  file: string,
  records: readonly SubmissionRecord[],
  preferred?: string,
): StressContext["baseline"] {
  const passed = records.filter(
    (record) => record.file === file && record.main.stress?.passed,
  );
  const last = latestServing(passed, preferred);
  const stress = last && last.main.stress;
  return stress && { id: last.id, stress };
}

export function stressContextOf(
  record: SubmissionRecord,
  { records, services }: Records,
): StressContext {
  const name = latestAttempt(record).service?.name;
  return {
    baseline: baselineOf(
      submittedFileOf(record),
      records,
      record.move ? record.id : record.predecessor,
    ),
    sharedWith: deployedAmong(records).flatMap(({ id, main }) =>
      main.service.name === name ? id : [],
    ),
    replicas: services.get(name ?? "")?.spec.replicas,
    swept: sweptFor(record, records),
  };
}

function hardwareOf({
  cluster,
  gpus,
  replicas,
  gpu_vendor,
  node_selector,
}: Service): string {
  return `${cluster}: ${replicas} × ${gpus} ${gpu_vendor} ${digestOf(node_selector).slice(0, 8)}`;
}

export async function performStress(
  step: StepInputs["stress"],
  adapters: Adapters,
  supervision: Supervision,
  {
    baseline,
    sharedWith = [],
    replicas = step.service.replicas,
    swept,
    atOnce = 1,
  }: StressContext,
): Promise<StageOutcome> {
  if (step.hasProvisionalId) {
    throw new PlatformError(
      `No job could confirm in the store that no earlier model had the id ${step.id}.`,
      {
        fix: "Check that the upload runners or the cluster's runners can list and read the store. The job's log has the store's error.",
      },
    );
  }
  const { signal } = supervision;
  const { settings, serving } = adapters;
  const service = { ...step.service, replicas };
  const { stress } = step.submission;
  const skipsSweep = !swept && !maySweep({ sharedWith }, settings);
  const load = skipsSweep
    ? ({ ...stress.load, mode: "none" } as const)
    : stress.load;
  const submission = {
    ...step.submission,
    serving: { ...step.submission.serving, replicas },
    stress: { ...stress, load },
  };
  const opened = await openReplier(
    { ...step, submission: { ...submission, ...step.model }, service },
    adapters,
    signal,
  );
  const blameServer = async (error: unknown): Promise<never> => {
    await serving.assertAlive(service, signal);
    throw error;
  };
  if (step.adapter) {
    await assertChangesBase(step.endpoint, opened.tokenizer, signal).catch(
      blameServer,
    );
  }
  const hardware = serving.isLocal
    ? `machine ${digestOf(hostname()).slice(0, 8)}`
    : hardwareOf(service);
  const { result: measured, requests } = await runStressCheck(
    {
      submission,
      ...opened,
      sweep: swept?.sweep,
      conversations: await readWorkload(
        submission,
        adapters.openFile,
        service.context_tokens,
      ),
      policy: settings.policy.stress.limits,
      waived: skipsSweep ? ["min_requests_per_s"] : [],
      hardware: atOnce > 1 ? `${hardware}, ${atOnce} adapters` : hardware,
      costPerHour: serving.isLocal ? undefined : costPerHour(service, settings),
    },
    supervision,
  ).catch(blameServer);
  const batches = [
    ...measured.rounds.slice(-1),
    ...(measured.sweep?.levels ?? []),
  ];
  if (batches.some(({ failed }) => failed > 0)) {
    // If the server died, report that instead of the failed requests.
    await serving.assertAlive(service, signal);
  }
  measured.notes.push(
    ...compact([
      swept && `The load sweep ran once on this service, with ${swept.id}.`,
      atOnce > 1 &&
        `The latencies were measured with ${atOnce} adapters being asked at once.`,
    ]),
  );
  if (sharedWith.length > 0) {
    const skipNote = skipsSweep
      ? " To spare them, the load sweep and the throughput limit were skipped."
      : "";
    measured.notes.push(
      `Its service also serves ${listOf(sharedWith)}, so users' traffic may be in these figures.${skipNote}`,
    );
  }
  const result = baseline
    ? withComparison(measured, baseline.stress, baseline.id)
    : measured;
  const kept_at = await tolerate(supervision, async () => {
    const store = await adapters.openObjects(signal);
    const key = keyOfResult(step.id);
    await store.write(key, jsonText(fullResults({ result, requests })));
    return store.location + key;
  });
  return {
    results: { stress: { ...result, swept_with: swept?.id, kept_at } },
    failure: gateFailure(result),
  };
}
