// Compares one service's record with what its cluster shows, and does the one thing that brings them closer.

import { setTimeout as sleep } from "node:timers/promises";
import type { Tip } from "#adapters/git/git-state.ts";
import {
  type Clusters,
  applyService,
  clusterOf,
} from "#adapters/kube/cluster-serving.ts";
import type { Namespace } from "#adapters/kube/namespace.ts";
import type { PendingEvent } from "#pipeline/planner/planner.ts";
import { unroutedMs, withHoursUntil } from "#pipeline/planner/services.ts";
import { isTemporary } from "#pipeline/record/record.ts";
import type { ServiceRecord } from "#pipeline/record/service-record.ts";
import { LABELS } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import { isQuiet } from "#serving/replies/counters.ts";
import {
  type Observation,
  replicasAskedOf,
  workloadOf,
} from "#serving/rollout/objects.ts";
import { streakFor } from "#serving/stress/warm-up.ts";
import { checkHealth } from "./health.ts";
import type { SyncRun } from "./run.ts";

const READING_INTERVAL_MS = 100;

export interface Look {
  run: SyncRun;
  tip: Tip;
  clusters: Clusters;
  namespace: Namespace;
  observed: Observation;
}

export interface Outcome {
  /** Absent if there is nothing to wait for. */
  state?: "draining" | "stopping" | "freed";
  events?: PendingEvent[];
  problem?: string;
}

/** Sets fields of the record, unless it has been given another phase or other replicas since it was looked at. */
function seen(
  { spec, phase }: ServiceRecord,
  name: string,
  fields: Partial<ServiceRecord>,
): PendingEvent[] {
  const apply = (now: ServiceRecord): ServiceRecord =>
    now.phase === phase && now.spec.replicas === spec.replicas
      ? { ...withHoursUntil(now, new Date().toISOString()), ...fields }
      : now;
  return [{ service: spec.name, event: { name, apply } }];
}

/** Asks the branch once more first, since the service may be wanted again by now. */
export async function deleteService(
  { name, installation }: Pick<Service, "name" | "installation">,
  { run, namespace, observed }: Look,
): Promise<void> {
  for (const workload of observed.workloads) {
    const { ownerReferences, labels, deletionTimestamp } = workload.metadata;
    if (
      ownerReferences.length === 0 &&
      labels[LABELS.installation] === installation &&
      !deletionTimestamp &&
      ((await run.state.read()).services.get(name)?.phase ?? "deleting") ===
        "deleting"
    ) {
      await namespace.delete(workload);
      run.progress.note(`Deleted the ${workload.kind} ${name}.`);
    }
  }
}

async function remove(service: ServiceRecord, look: Look): Promise<Outcome> {
  const { spec, gpu_hours: users } = service;
  const { tip, observed } = look;
  // Argo CD and Flux never see the manifest of a preview or a reference.
  if (
    clusterOf(tip.settings, spec.cluster).applied_by === "paddock" ||
    tip.records.some((record) => record.id in users && isTemporary(record))
  ) {
    await deleteService(spec, look);
  }
  return observed.workloads.length + observed.pods.length > 0
    ? {
        state: "stopping",
        problem: `${spec.name} was torn down, but it or its pods still exist, so its GPUs count as held.`,
      }
    : { state: "freed", events: seen(service, "free its GPUs", { held: 0 }) };
}

async function drain(
  service: ServiceRecord,
  { run, tip, observed }: Look,
): Promise<Outcome> {
  const { spec, endpoint } = service;
  const unrouted = unroutedMs(service, tip.settings);
  if (unrouted === Infinity) {
    return {
      problem: `${spec.name} keeps running, because the gateways' routing may still lead to it.`,
    };
  }
  let isOver = unrouted <= Date.now();
  // Several readings, since each reaches one replica.
  for (
    let reading = 0;
    isOver && observed.pods.length > 0 && reading < streakFor(spec.replicas);
    reading += 1
  ) {
    await sleep(READING_INTERVAL_MS, undefined, { signal: run.signal });
    isOver = await isQuiet(endpoint?.url ?? "");
  }
  return {
    state: "draining",
    events: isOver ? seen(service, "end the drain", { drain: undefined }) : [],
  };
}

async function shrink(
  service: ServiceRecord,
  { clusters, namespace, observed }: Look,
): Promise<Outcome> {
  const { name, replicas } = service.spec;
  await applyService(clusters, namespace, service.spec, observed);
  return observed.pods.length > replicas
    ? {
        state: "stopping",
        problem: `${name} was scaled down, but its other pods still exist, so their GPUs count as held.`,
      }
    : {
        state: "freed",
        events: seen(service, "free GPUs", { held: replicas }),
      };
}

async function repair(service: ServiceRecord, look: Look): Promise<Outcome> {
  const { spec, held } = service;
  const { run, clusters, namespace, observed } = look;
  const asked = replicasAskedOf(observed);
  const isApplied = await applyService(clusters, namespace, spec, observed);
  if (asked === undefined && isApplied) {
    run.progress.note(`${spec.name} was missing, and has been applied again.`);
    return {};
  }
  // Pods that someone else has added hold their GPUs until they are gone.
  const count = Math.max(
    asked ?? 0,
    service.raised_to ? observed.pods.length : 0,
  );
  const raised_to = count > held && !spec.scaling ? count : undefined;
  const { events = [], problem } = await checkHealth(service, look);
  const isRestored =
    isApplied &&
    asked !== undefined &&
    asked < service.ready &&
    !spec.scaling &&
    !workloadOf(observed, "ScaledObject");
  return {
    events: [
      ...events,
      ...(raised_to === service.raised_to
        ? []
        : seen(service, "note its replicas", { raised_to })),
    ],
    problem: isRestored
      ? `Someone had scaled ${spec.name} down to ${asked}, so Paddock has restored its replicas. To have fewer, edit serving.replicas.`
      : problem,
  };
}

export async function reconcileService(
  service: ServiceRecord,
  look: Look,
  repairs: boolean,
): Promise<Outcome> {
  const { phase, held, spec } = service;
  if (phase === "deleting") {
    return remove(service, look);
  }
  if (phase === "draining") {
    return drain(service, look);
  }
  if (held > spec.replicas && (replicasAskedOf(look.observed) ?? 0) <= held) {
    return shrink(service, look);
  }
  const scaler = workloadOf(look.observed, "ScaledObject")?.spec;
  const isRangeEdited =
    scaler?.minReplicaCount !== spec.scaling?.min ||
    (scaler?.maxReplicaCount ?? spec.replicas) !== spec.replicas;
  if (isRangeEdited && !repairs && phase === "ready") {
    await applyService(look.clusters, look.namespace, spec, look.observed);
  }
  return repairs && phase === "ready" ? repair(service, look) : {};
}
