import { PaddockError, PlatformError, messageOf } from "#base/errors.ts";
import { formatDuration } from "#base/format.ts";
import type { Supervision, Task } from "#base/progress.ts";
import { retry } from "#base/retry.ts";
import { waitUntil } from "#base/wait.ts";
import type { StepInputs } from "#pipeline/record/steps.ts";
import type { Serving, Started } from "#pipeline/stages/adapters.ts";
import { scoreTexts } from "#serving/evaluation/logprobs.ts";
import { startupSeconds } from "#serving/manifest/pod.ts";
import type { Service } from "#serving/manifest/service.ts";
import { hasKnownHost, isHealthy } from "#serving/replies/completions.ts";
import {
  type Observation,
  type Workload,
  replicasAskedOf,
  workloadOf,
} from "#serving/rollout/objects.ts";
import {
  type RolloutFailure,
  refineWithLog,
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
  /** From the latest commit, if `isFresh`, or else from the last one seen. Undefined if the service is not wanted any more. */
  manifestOf: (
    name: string,
    isFresh: boolean,
  ) => Promise<
    | { text: string; spec: Service; held: number; isUncommitted: boolean }
    | undefined
  >;
}

export function clusterOf({ clusters }: Settings, name: string): Cluster {
  const cluster = clusters[name];
  if (cluster === undefined) {
    throw new PlatformError(`paddock.yaml no longer has the cluster ${name}.`, {
      fix: "Restore that cluster until its services have been torn down.",
    });
  }
  return cluster;
}

/** Applies the committed manifest. Returns false if Argo CD or Flux applies it, if it was reverted, or if that would stop replicas that someone has added. */
export async function applyService(
  { settings, manifestOf }: Clusters,
  namespace: Namespace,
  service: Service,
  observed: Observation,
): Promise<boolean> {
  const asked = replicasAskedOf(observed);
  const scaler = workloadOf(observed, "ScaledObject");
  const isFresh =
    asked !== service.replicas || (scaler ?? service.scaling) !== undefined;
  const manifest = await manifestOf(service.name, isFresh);
  if (manifest?.spec.scaling && !scaler) {
    await namespace.assertKeda(service.name);
  }
  // Argo CD and Flux see only committed manifests, so Paddock itself applies a preview's or a reference's.
  const paddockApplies =
    manifest?.isUncommitted ||
    clusterOf(settings, service.cluster).applied_by === "paddock";
  if (
    manifest === undefined ||
    !paddockApplies ||
    (!(scaler ?? manifest.spec.scaling) && (asked ?? 0) > manifest.held)
  ) {
    return false;
  }
  const { scaling, platform } = manifest.spec;
  const deployment = workloadOf(observed, "Deployment");
  if (scaler && !scaling) {
    await namespace.delete(scaler);
  } else if (scaling && !scaler && deployment && platform === "deployment") {
    await namespace.keepCount(deployment);
  }
  await namespace.apply(manifest.text);
  return true;
}

/** Defaults to twice the load time, since pulling the image and copying the weights may take as long again. */
export function startTimeoutSeconds(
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
  const internalUrl = status.address?.url ?? `http://${name}.${namespace}.svc`;
  if (endpoint === "internal") {
    return internalUrl;
  }
  const url =
    endpoint === "ingress"
      ? (status.url ?? internalUrl)
      : endpoint
          .replaceAll("{name}", name)
          .replaceAll("{namespace}", namespace);
  return url.replace(/\/+$/, "");
}

/** Adds the Kubernetes events and the pod's log to a failure. Failing to read them does not hide the failure. */
export async function rolloutError(
  namespace: Namespace,
  service: Service,
  observed: Observation,
  failure: RolloutFailure,
): Promise<PaddockError> {
  const [pod] = observed.pods;
  const [container] = pod?.status.containerStatuses ?? [];
  const logSource =
    failure.culprit ??
    (pod && container && { pod: pod.metadata.name, container });
  const events = await namespace.events(observed, "Warning").catch(messageOf);
  const text = logSource && (await namespace.log(logSource).catch(messageOf));
  const { fault, message, fix, log } =
    logSource && text
      ? refineWithLog(failure, service, logSource.container, text)
      : { ...failure, log: undefined };
  return new PaddockError(fault, message, {
    fix,
    events: events || undefined,
    log: log || undefined,
  });
}

/** Starts services on Kubernetes. Deleting them is left to `reconcileServices`. */
export class ClusterServing implements Serving {
  readonly isLocal = false;
  readonly #clusters: Clusters;

  constructor(clusters: Clusters) {
    this.#clusters = clusters;
  }

  async start(
    { service, isMeasured }: StepInputs["deploy"],
    { progress, signal }: Supervision,
  ): Promise<Started> {
    const url = await progress.during(
      { label: `Starting ${service.name}` },
      (task) => this.#rollOut(service, isMeasured, task, signal),
    );
    return {
      endpoint: { url, engine: "vllm", model: service.name },
      warnings: [],
    };
  }

  readonly scoreTexts: Serving["scoreTexts"] = (
    { endpoint },
    ids,
    supervision,
  ) => scoreTexts(endpoint, ids, supervision);

  async assertAlive(service: Service, signal: AbortSignal): Promise<void> {
    const namespace = await this.#clusters.open(service, signal);
    const observed = await namespace.observe(service.name);
    const replicas = service.scaling ? 1 : service.replicas;
    const rollout = rolloutStateOf({ ...service, replicas }, observed);
    if (rollout.state === "failed") {
      throw await rolloutError(namespace, service, observed, rollout);
    }
    if (rollout.state !== "ready") {
      const message = `${service.name} stopped serving: ${rollout.detail}.`;
      throw await rolloutError(namespace, service, observed, {
        fault: "platform",
        message,
        fix: "Read the service's events and its pod's log.",
      });
    }
  }

  async #rollOut(
    service: Service,
    isMeasured: boolean,
    task: Task,
    signal: AbortSignal,
  ): Promise<string> {
    const { settings, open } = this.#clusters;
    const cluster = clusterOf(settings, service.cluster);
    const namespace = await open(service, signal);
    const apply = (observed: Observation): Promise<boolean> =>
      applyService(this.#clusters, namespace, service, observed);
    let url = "";
    let last = {
      observed: { workloads: [], pods: [], ended: [] } as Observation,
      detail: "",
    };

    const isUp = async (): Promise<boolean> => {
      const observed = await namespace.observe(service.name);
      // A range needs its most replicas only to be measured.
      const replicas = service.scaling && isMeasured ? 1 : service.replicas;
      const rollout = rolloutStateOf({ ...service, replicas }, observed);
      if (rollout.state === "failed") {
        throw await rolloutError(namespace, service, observed, rollout);
      }
      if (rollout.state === "missing") {
        await apply(observed);
      }
      url =
        rollout.state === "ready" ? urlOf(service, rollout.owner, cluster) : "";
      last = {
        observed,
        detail:
          rollout.state === "ready"
            ? `its pods are ready, but ${url}/health does not answer`
            : rollout.detail,
      };
      task.describe(last.detail);
      // A wake sends no requests, so a terminal outside the cluster can do it, on the word of the pods' own probes.
      return (
        url !== "" &&
        ((await isHealthy(url)) || (isMeasured && !(await hasKnownHost(url))))
      );
    };
    const timeoutSeconds = startTimeoutSeconds(service, settings);
    const syncAdvice =
      cluster.applied_by === "paddock"
        ? ""
        : ` Check that ${cluster.applied_by} syncs manifests/${service.cluster}/.`;
    const scalingAdvice = service.scaling
      ? " A range also needs KEDA and the gateway to run, which paddock doctor checks."
      : "";

    await apply(await namespace.observe(service.name));
    await waitUntil(() => retry(isUp, signal, "long"), {
      limitMs: timeoutSeconds * 1000,
      intervalMs: settings.pipeline.poll_s * 250,
      signal,
      timeoutError: () =>
        rolloutError(namespace, service, last.observed, {
          fault: "platform",
          message: `${service.name} was not up after ${formatDuration(timeoutSeconds)}: ${last.detail.replace(/\.$/, "")}.`,
          fix: `The operator should run paddock doctor, and check the cluster's free GPUs and its resources and endpoint settings, or raise its start_timeout_s.${syncAdvice}${scalingAdvice}`,
        }),
    });
    return url;
  }
}
