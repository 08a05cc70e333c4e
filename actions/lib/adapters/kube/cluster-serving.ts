import { PaddockError, PlatformError, messageOf } from "#base/errors.ts";
import { formatDuration } from "#base/format.ts";
import type { Supervision, Task } from "#base/progress.ts";
import { retry } from "#base/retry.ts";
import { waitUntil } from "#base/wait.ts";
import type { Placement } from "#pipeline/record/placement.ts";
import type { Serving, Started } from "#pipeline/stages/adapters.ts";
import { startupSeconds } from "#serving/manifest/pod.ts";
import type { Service } from "#serving/manifest/service.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import type { Observation, Workload } from "#serving/rollout/objects.ts";
import {
  type RolloutFailure,
  inLightOfLog,
  rolloutStateOf,
} from "#serving/rollout/rollout-state.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { Namespace } from "./namespace.ts";

export interface Clusters {
  settings: Settings;
  open: (
    place: Pick<Service, "cluster" | "namespace">,
    signal: AbortSignal,
  ) => Promise<Namespace>;
  /** From the branch tip as it is now. Undefined where no record holds the service any more. */
  manifestOf: (
    service: Service,
  ) => Promise<{ text: string; isPreviewed: boolean } | undefined>;
}

export function clusterOf({ clusters }: Settings, name: string): Cluster {
  const cluster = clusters[name];
  if (cluster === undefined) {
    throw new PlatformError(`paddock.yaml no longer has the cluster ${name}.`, {
      fix: "Put it back until its services have been torn down.",
    });
  }
  return cluster;
}

/** Applies the committed manifest, unless that is another's job or a revert has come. */
export async function applyService(
  { settings, manifestOf }: Clusters,
  namespace: Namespace,
  service: Service,
): Promise<boolean> {
  const manifest = await manifestOf(service);
  // Argo CD and Flux see only what is committed, and a preview's manifest never is.
  const isOurs =
    manifest?.isPreviewed ||
    clusterOf(settings, service.cluster).applied_by === "paddock";
  if (manifest === undefined || !isOurs) {
    return false;
  }
  await namespace.apply(manifest.text);
  return true;
}

/** The pod pulls its image and copies the weights, which may take as long as loading them. */
export function startLimitSeconds(
  service: Service,
  settings: Settings,
): number {
  return (
    clusterOf(settings, service.cluster).start_timeout_s ??
    2 * startupSeconds(service)
  );
}

function urlOf(
  { name, namespace }: Service,
  { status }: Workload,
  { endpoint }: Cluster,
): string {
  const inside = status.address?.url ?? `http://${name}.${namespace}.svc`;
  if (endpoint === "internal") {
    return inside;
  }
  const url =
    endpoint === "ingress"
      ? (status.url ?? inside)
      : endpoint
          .replaceAll("{name}", name)
          .replaceAll("{namespace}", namespace);
  return url.replace(/\/+$/, "");
}

/** Adds the events and the log. Where they cannot be had, the cause still stands. */
async function explainBreakdown(
  namespace: Namespace,
  seen: Observation,
  breakdown: RolloutFailure,
): Promise<PaddockError> {
  const [pod] = seen.pods;
  const [container] = pod?.status.containerStatuses ?? [];
  const speaker =
    breakdown.culprit ??
    (pod && container && { pod: pod.metadata.name, container });
  const events = await namespace.warnings(seen).catch(messageOf);
  const log = speaker && (await namespace.log(speaker).catch(messageOf));
  const { fault, message, fix } = inLightOfLog(breakdown, log ?? "");
  return new PaddockError(fault, message, {
    fix,
    events: events || undefined,
    log: log || undefined,
  });
}

/** Serves from Kubernetes. It only starts services: what the records let go of is pruned. */
export class ClusterServing implements Serving {
  readonly isLocal = false;
  readonly #clusters: Clusters;

  constructor(clusters: Clusters) {
    this.#clusters = clusters;
  }

  async start(
    { service }: Placement,
    { progress, signal }: Supervision,
  ): Promise<Started> {
    const url = await progress.during(
      { label: `Starting ${service.name}` },
      (task) => this.#rollOut(service, task, signal),
    );
    return {
      endpoint: { url, engine: "vllm", model: service.name },
      warnings: [],
    };
  }

  async assertAlive(service: Service, signal: AbortSignal): Promise<void> {
    const namespace = await this.#clusters.open(service, signal);
    const seen = await namespace.observe(service.name);
    const verdict = rolloutStateOf(service, seen);
    if (verdict.state === "failed") {
      throw await explainBreakdown(namespace, seen, verdict);
    }
    if (verdict.state !== "ready") {
      const message = `${service.name} stopped serving: ${verdict.detail}.`;
      throw await explainBreakdown(namespace, seen, {
        fault: "platform",
        message,
        fix: "Read its events and its log.",
      });
    }
  }

  async #rollOut(
    service: Service,
    task: Task,
    signal: AbortSignal,
  ): Promise<string> {
    const { settings, open } = this.#clusters;
    const cluster = clusterOf(settings, service.cluster);
    const namespace = await open(service, signal);
    const apply = (): Promise<boolean> =>
      applyService(this.#clusters, namespace, service);
    let url = "";
    let last = {
      seen: { workloads: [], pods: [], ended: [] } as Observation,
      detail: "",
    };

    const isUp = async (): Promise<boolean> => {
      const seen = await namespace.observe(service.name);
      const verdict = rolloutStateOf(service, seen);
      if (verdict.state === "failed") {
        throw await explainBreakdown(namespace, seen, verdict);
      }
      if (verdict.state === "missing") {
        await apply();
      }
      url =
        verdict.state === "ready" ? urlOf(service, verdict.owner, cluster) : "";
      last = {
        seen,
        detail:
          verdict.state === "ready"
            ? `its pods are ready, but ${url}/health does not answer`
            : verdict.detail,
      };
      task.describe(last.detail);
      return url !== "" && isHealthy(url);
    };
    const limitSeconds = startLimitSeconds(service, settings);
    const applier =
      cluster.applied_by === "paddock"
        ? ""
        : ` Check that ${cluster.applied_by} follows manifests/${service.cluster}/.`;

    await apply();
    await waitUntil(() => retry(isUp, signal, "long"), {
      limitMs: limitSeconds * 1000,
      intervalMs: settings.pipeline.poll_s * 250,
      signal,
      timeoutError: () =>
        explainBreakdown(namespace, last.seen, {
          fault: "platform",
          message: `${service.name} was not up after ${formatDuration(limitSeconds)}: ${last.detail.replace(/\.$/, "")}.`,
          fix: `The operator should check the cluster's free GPUs and its endpoint setting, or raise its start_timeout_s.${applier}`,
        }),
    });
    return url;
  }
}
