import { hostname } from "node:os";
import { digestOf } from "#base/digest.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { listOf } from "#base/format.ts";
import type { Supervision } from "#base/progress.ts";
import { tolerate } from "#base/tolerate.ts";
import { type Service, costPerHour } from "#serving/manifest/service.ts";
import { compared } from "#serving/stress/compare.ts";
import type { StressResult } from "#serving/stress/result.ts";
import { fullResults, runStressCheck } from "#serving/stress/stress-check.ts";
import { gateFailure } from "#serving/stress/verdict.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import { LIMIT_NAMES } from "#spec/settings/stress-schema.ts";
import type { StageOutcome } from "../record/events.ts";
import { deployedAmong } from "../record/queries.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import type { StepInputs } from "../record/steps.ts";
import type { Adapters } from "./adapters.ts";
import { openReplier } from "./open-replier.ts";

/** The other versions that bear on a stress check. */
export interface StressContext {
  baseline?: { id: string; stress: StressResult };
  /** Those that take users' traffic on the same service. */
  sharers?: string[];
  /** It was stopped for a successor that then failed. */
  isReturning?: boolean;
}

/** The last version of a file that passed: the one that serves it, or a moving version itself. */
export function baselineOf(
  file: string,
  records: readonly SubmissionRecord[],
): StressContext["baseline"] {
  const rank = (record: SubmissionRecord): string =>
    `${Number(record.deployed_at !== undefined)} ${mainAttempt(record).started_at}`;
  const [last] = records
    .filter(
      (record) => record.file === file && mainAttempt(record).stress?.passed,
    )
    .toSorted((a, b) => (rank(a) < rank(b) ? 1 : -1));
  const stress = last && mainAttempt(last).stress;
  return stress && { id: last.id, stress };
}

export function stressContextOf(
  record: SubmissionRecord,
  records: readonly SubmissionRecord[],
): StressContext {
  const name = latestAttempt(record).service?.name;
  return {
    baseline: baselineOf(record.preview?.path ?? record.file, records),
    sharers: deployedAmong(records).flatMap(({ id, serving }) =>
      serving.service.name === name ? id : [],
    ),
    isReturning: record.status === "resuming" && !record.restart.failure,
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
  { baseline, sharers = [], isReturning }: StressContext,
): Promise<StageOutcome> {
  const { signal } = supervision;
  const { settings, serving } = adapters;
  const { service, endpoint } = step;
  const { stress } = step.submission;
  const isSpared =
    sharers.length > 0 && !settings.policy.stress.loads_live_services;
  const load = isSpared
    ? ({ ...stress.load, mode: "none" } as const)
    : stress.load;
  const submission = { ...step.submission, stress: { ...stress, load } };
  // A version that returns has passed once, and nothing else would serve its file.
  const waived = LIMIT_NAMES.filter((name) =>
    isReturning
      ? name !== "max_error_rate"
      : isSpared && name === "min_requests_per_s",
  );
  const { result: alone, requests } = await runStressCheck(
    {
      submission,
      replier: await openReplier(
        { submission: { ...submission, ...step.model }, endpoint },
        adapters,
        signal,
      ),
      conversations: await readWorkload(submission, adapters.openFile),
      policy: settings.policy.stress.limits,
      waived,
      hardware: serving.isLocal
        ? `machine ${digestOf(hostname()).slice(0, 8)}`
        : hardwareOf(service),
      costPerHour: serving.isLocal ? undefined : costPerHour(service, settings),
    },
    supervision,
  );
  if (
    [...alone.rounds.slice(-1), ...(alone.sweep?.levels ?? [])].some(
      ({ failed }) => failed > 0,
    )
  ) {
    // A server that died explains its failed requests better than they do.
    await serving.assertAlive(service, signal);
  }
  if (sharers.length > 0) {
    const spared = isSpared
      ? " The operator's policy spares it the load sweep, and with that any limit on throughput."
      : "";
    alone.notes.push(
      `Its service also serves ${listOf(sharers)}, so users' traffic may be in these figures.${spared}`,
    );
  }
  if (isReturning) {
    alone.notes.push(
      "It returns after its successor failed, so only failed requests count against it.",
    );
  }
  const result = baseline
    ? compared(alone, baseline.stress, baseline.id)
    : alone;
  const kept_at = await tolerate(supervision, async () => {
    const store = await adapters.openObjects(signal);
    const key = `results/${step.id}/${new Date().toISOString().replaceAll(/[-:]|\.\d+/g, "")}.json`;
    await store.write(key, jsonText(fullResults({ result, requests })));
    return store.location + key;
  });
  return {
    results: { stress: { ...result, kept_at } },
    failure: gateFailure(result),
  };
}
