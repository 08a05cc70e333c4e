// Reapplies the committed manifests of deployed services, and notes their health.

import {
  type Clusters,
  applyService,
  rolloutError,
  startTimeoutSeconds,
} from "#adapters/kube/cluster-serving.ts";
import { excerpt } from "#base/documents/printable.ts";
import { listOf } from "#base/format.ts";
import { orElse } from "#base/tolerate.ts";
import { pollUntil } from "#base/wait.ts";
import type { PendingEvent, RepoState } from "#pipeline/planner/planner.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import type { Service } from "#serving/manifest/service.ts";
import { hasKnownHost, isHealthy } from "#serving/replies/completions.ts";
import { rolloutStateOf } from "#serving/rollout/rollout-state.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

const MAX_CAUSE_LENGTH = 1000;

/** What the cluster shows of a service. `cause` is to be reported if its /health does not answer. */
type Sighting =
  | { state: "starting" }
  | { state: "failed" | "down" | "unsure"; cause: string };

const UNKNOWN: Sighting = {
  state: "unsure",
  cause: "Its /health does not answer.",
};

/** Null for a healthy service. */
type Health = { cause: string; answers: boolean } | null;

async function repairService(
  clusters: Clusters,
  service: Service,
  { signal, progress }: SyncRun,
): Promise<Sighting> {
  const namespace = await clusters.open(service, signal);
  const observed = await namespace.observe(service.name);
  const rollout = rolloutStateOf(service, observed);
  const isApplied = await applyService(clusters, namespace, service);
  if (rollout.state === "missing" && isApplied) {
    progress.note(`${service.name} was missing, and has been applied again.`);
    return { state: "starting" };
  }
  if (rollout.state === "failed") {
    const { message } = await rolloutError(
      namespace,
      service,
      observed,
      rollout,
    );
    return { state: "failed", cause: excerpt(message, MAX_CAUSE_LENGTH) };
  }
  if (rollout.state === "ready") {
    return {
      state: "unsure",
      cause: "Its pods are ready, but its /health does not answer.",
    };
  }
  const newest = Math.max(
    ...[...observed.workloads, ...observed.pods].map(({ metadata }) =>
      Date.parse(metadata.creationTimestamp),
    ),
  );
  const isStillStarting =
    rollout.state === "starting" &&
    Date.now() - newest <
      startTimeoutSeconds(service, clusters.settings) * 1000;
  return isStillStarting
    ? { state: "starting" }
    : { state: "down", cause: `It is not up: ${rollout.detail}.` };
}

function healthEvents(
  { records }: RepoState,
  seen: ReadonlyMap<string, Health>,
): PendingEvent[] {
  return deployedAmong(records).flatMap(({ id, serving, unhealthy }) => {
    const health = seen.get(serving.service.name);
    if (
      health === undefined ||
      (health?.cause === unhealthy?.cause &&
        health?.answers === unhealthy?.answers)
    ) {
      return [];
    }
    const since = unhealthy?.since ?? new Date().toISOString();
    const value = health ? { since, ...health } : undefined;
    return { id, event: { type: "noted", field: "unhealthy", value } };
  });
}

/** Repairs and probes each deployed service. Returns a message for each service that is unhealthy and each cluster error. */
export async function repair(run: SyncRun): Promise<string[]> {
  const { signal } = run;
  const tip = await run.state.known();
  const { clusters } = run.connect(tip);
  const pollMs = tip.settings.pipeline.poll_s * 1000;
  const clusterErrors = new Map<string, string>();
  const seen = new Map<string, Health>();
  const unreachable: string[] = [];
  const servers = new Map(
    deployedAmong(tip.records).map(({ serving }) => [
      serving.service.name,
      serving,
    ]),
  );
  for (const { service, endpoint } of servers.values()) {
    const onClusterError = (why: string): Sighting => {
      const line = `The cluster ${service.cluster} cannot be repaired. ${why}`;
      clusterErrors.set(service.cluster, line);
      return UNKNOWN;
    };
    const sighting = clusterErrors.has(service.cluster)
      ? UNKNOWN
      : await orElse(
          signal,
          () => repairService(clusters, service, run),
          onClusterError,
        );
    if (sighting.state === "unsure" && !(await hasKnownHost(endpoint.url))) {
      unreachable.push(service.name);
    } else if (sighting.state !== "starting") {
      const answers = await pollUntil(() => isHealthy(endpoint.url), {
        limitMs: pollMs,
        intervalMs: pollMs / 2,
        signal,
      });
      const { state, cause } = sighting;
      seen.set(
        service.name,
        answers && state !== "failed" ? null : { cause, answers },
      );
    }
  }
  const { records } = await update(run, (latest) => ({
    events: healthEvents(latest, seen),
  }));
  const outages = [...seen].flatMap(([name, health]) => {
    // The service may have been reverted in the meantime.
    const ids = deployedAmong(records)
      .filter(({ serving }) => serving.service.name === name)
      .map(({ id }) => id);
    return health && ids.length > 0
      ? `${name} ${health.answers ? "has a failing replica" : "is not responding"}, which affects ${ids.join(", ")}. ${health.cause}`
      : [];
  });
  const unknown = `The health of ${listOf(unreachable)} is unknown, because this machine cannot resolve their addresses. Run this inside the cluster, or set the cluster's endpoint.`;
  return [
    ...clusterErrors.values(),
    ...outages,
    ...(unreachable.length > 0 ? [unknown] : []),
  ];
}
