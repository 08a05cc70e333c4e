// A version that has passed comes back on the service that it passed on, and keeps its results.

import { isBelowMinimum } from "#serving/score/result.ts";
import { allowedGpus, gpusHeldBy } from "#serving/manifest/service.ts";
import { meetsLimits } from "#serving/stress/gate.ts";
import { meetsEvaluationLimits } from "#serving/evaluation/verdict.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { ownerRefusal } from "#spec/submission/policy.ts";
import { type Event, resume, start } from "../record/events.ts";
import type { Ledger } from "../record/ledger.ts";
import { weightsRootOf } from "../record/placement.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { serviceToday } from "./upgrades.ts";

/** False if the operator's settings have since ruled out the version's results, or the place of its service. */
export function mayComeBack(
  record: SubmissionRecord,
  settings: Settings,
): boolean {
  const { passed_at, score, model, main } = record;
  const { service, submission, stress, evaluation } = main;
  const { policy } = settings;
  const today = serviceToday(main, settings);
  if (!passed_at || !service || !today) {
    return false;
  }
  const isInPlace =
    (["installation", "cluster", "namespace", "platform"] as const).every(
      (key) => today[key] === service[key],
    ) &&
    weightsRootOf(today) === weightsRootOf(service) &&
    (service.is_cluster_local === true || !today.is_cluster_local);
  return (
    isInPlace &&
    gpusHeldBy(service) <= allowedGpus(service.cluster, settings) &&
    !ownerRefusal(model?.base?.split("/", 2).join("/") ?? "", policy) &&
    (submission.pinned || !isBelowMinimum(score, settings)) &&
    meetsLimits(stress, policy.stress.limits) &&
    meetsEvaluationLimits(evaluation, policy.evaluation.limits)
  );
}

/** The version serves at once if its service is up with enough replicas, and has a place for any shared adapter. */
export function resumption(
  { main }: SubmissionRecord,
  { services, stamp }: Ledger,
  mayBeGone = false,
): Event {
  const running = services.get(main.service?.name ?? "");
  const lacksAdapter = main.adapter && !running?.adapters?.[main.adapter.name];
  const isWarm =
    running &&
    !lacksAdapter &&
    running.ready >= (main.service?.replicas ?? 1) &&
    running.unhealthy?.answers !== false;
  return resume(stamp.at, {
    endpoint: isWarm ? running.endpoint : undefined,
    mayBeGone: mayBeGone && (lacksAdapter || !running?.ready),
  });
}

/** A version that may not come back as it is goes through every stage again. */
export function bringBack(
  record: SubmissionRecord,
  ledger: Ledger,
  settings: Settings,
): Event {
  return mayComeBack(record, settings)
    ? resumption(record, ledger, true)
    : start(record.main.submission, ledger.stamp.at);
}
