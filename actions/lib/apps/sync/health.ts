// Finds out whether a service that has been up still answers, and why not.

import {
  rolloutError,
  startTimeoutSeconds,
} from "#adapters/kube/cluster-serving.ts";
import { excerpt } from "#base/documents/printable.ts";
import { pollUntil } from "#base/wait.ts";
import { note } from "#pipeline/record/events.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import type { ServiceRecord } from "#pipeline/record/service-record.ts";
import { hasKnownHost, isHealthy } from "#serving/replies/completions.ts";
import { workloadOf } from "#serving/rollout/objects.ts";
import { rolloutStateOf } from "#serving/rollout/rollout-state.ts";
import type { Look, Outcome } from "./reconcile-service.ts";

const MAX_CAUSE_LENGTH = 1000;

export async function checkHealth(
  { spec, endpoint, unhealthy: before, ready }: ServiceRecord,
  { run, tip: { settings, records }, namespace, observed }: Look,
): Promise<Outcome> {
  const url = endpoint?.url ?? "";
  const isAtZero =
    spec.scaling?.min === 0 &&
    workloadOf(observed, "Deployment")?.spec?.replicas === 0;
  const replicas = spec.scaling ? 1 : ready;
  const rollout = rolloutStateOf({ ...spec, replicas }, observed);
  const newest = Math.max(
    ...[...observed.workloads, ...observed.pods].map(({ metadata }) =>
      Date.parse(metadata.creationTimestamp),
    ),
  );
  if (
    !isAtZero &&
    rollout.state === "starting" &&
    Date.now() - newest < startTimeoutSeconds(spec, settings) * 1000
  ) {
    return {};
  }
  if (rollout.state === "ready" && !(await hasKnownHost(url))) {
    return {
      problem: `The health of the services in ${spec.cluster} is unknown, because this machine cannot resolve their addresses. Run this inside the cluster, or set the cluster's endpoint.`,
    };
  }
  const limitMs = settings.pipeline.poll_s * 1000;
  const answers =
    isAtZero ||
    (await pollUntil(() => isHealthy(url), {
      limitMs,
      intervalMs: limitMs / 2,
      signal: run.signal,
    }));
  let cause: string | undefined;
  if (rollout.state === "failed") {
    cause = excerpt(
      (await rolloutError(namespace, spec, observed, rollout)).message,
      MAX_CAUSE_LENGTH,
    );
  } else if (!answers) {
    cause =
      rollout.state === "ready"
        ? "Its pods are ready, but its /health does not answer."
        : `It is not up: ${rollout.detail}.`;
  }

  const unhealthy =
    cause === undefined
      ? undefined
      : { since: before?.since ?? new Date().toISOString(), cause, answers };
  const ids = deployedAmong(records).flatMap(({ id, main }) =>
    main.service.name === spec.name ? id : [],
  );
  const name = "note the service's health";
  const events = [
    {
      service: spec.name,
      event: { name, apply: (now: ServiceRecord) => ({ ...now, unhealthy }) },
    },
    // This has their pull requests told.
    ...ids.map((id) => ({ id, event: note(name, {}) })),
  ];
  return {
    events:
      cause === before?.cause && unhealthy?.answers === before?.answers
        ? []
        : events,
    problem:
      cause && ids.length > 0
        ? `${spec.name} ${answers ? "has a failing replica" : "is not responding"}, which affects ${ids.join(", ")}. ${cause}`
        : undefined,
  };
}
