// Keeps what is deployed as it was committed, and finds what has died.

import {
  type Clusters,
  applyService,
  startLimitSeconds,
} from "#adapters/kube/cluster-serving.ts";
import { groupBy } from "#base/grouping.ts";
import { orElse } from "#base/tolerate.ts";
import { comesTrue } from "#base/wait.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import type { Service } from "#serving/manifest/service.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { rolloutStateOf } from "#serving/rollout/rollout-state.ts";
import type { SyncRun } from "./run.ts";

const SILENT = "Its /health does not answer.";

/** Applies a service again. It gives the reason why it would not serve, or null while it is starting. */
async function repairService(
  clusters: Clusters,
  service: Service,
  { signal, progress }: SyncRun,
): Promise<string | null> {
  const namespace = await clusters.open(service, signal);
  const seen = await namespace.observe(service.name);
  const verdict = rolloutStateOf(service, seen);
  const isApplied = await applyService(clusters, namespace, service);
  if (verdict.state === "missing" && isApplied) {
    progress.note(`${service.name} was missing, and has been applied again.`);
    return null;
  }
  if (verdict.state === "failed") {
    return verdict.message;
  }
  if (verdict.state === "ready") {
    return "Its pods are ready, but its /health does not answer.";
  }
  const newest = Math.max(
    ...[...seen.workloads, ...seen.pods].map(({ metadata }) =>
      Date.parse(metadata.creationTimestamp),
    ),
  );
  const hasTime =
    verdict.state === "starting" &&
    Date.now() - newest < startLimitSeconds(service, clusters.settings) * 1000;
  return hasTime ? null : `It is not up: ${verdict.detail}.`;
}

/** Repairs and probes each deployed service. It gives a line for each dead one, and for each cluster that refuses. */
export async function repair(run: SyncRun): Promise<string[]> {
  const { signal } = run;
  const tip = await run.state.read();
  const { clusters } = run.connect(tip);
  const pollMs = tip.settings.pipeline.poll_s * 1000;
  const deployed = deployedAmong(tip.records);
  const refusals = new Map<string, string>();
  const dead: string[] = [];
  const sharers = groupBy(deployed, ({ serving }) => serving.service.name);
  const servers = new Map(
    deployed.map(({ serving }) => [serving.service.name, serving]),
  );
  for (const { service, endpoint } of servers.values()) {
    const records = sharers.get(service.name) ?? [];
    const refuse = (why: string): string => {
      const line = `The cluster ${service.cluster} cannot be repaired. ${why}`;
      refusals.set(service.cluster, line);
      return SILENT;
    };
    const cause = refusals.has(service.cluster)
      ? SILENT
      : await orElse(
          signal,
          () => repairService(clusters, service, run),
          refuse,
        );
    const isDead =
      cause !== null &&
      !(await comesTrue(() => isHealthy(endpoint.url), {
        limitMs: pollMs,
        intervalMs: pollMs / 2,
        signal,
      }));
    // A revert may have come meanwhile.
    if (isDead && (await clusters.manifestOf(service))) {
      dead.push(
        `${service.name} is dead, and with it ${records.map(({ id }) => id).join(", ")}. ${cause}`,
      );
    }
  }
  return [...refusals.values(), ...dead];
}
