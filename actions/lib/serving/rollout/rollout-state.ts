// Decides from a cluster's objects whether a service is ready, starting, missing or failed.

import type { Fault } from "#base/errors.ts";
import { SERVER_CONTAINER } from "../manifest/pod.ts";
import type { Service } from "../manifest/service.ts";
import { blameFor } from "./blame.ts";
import { readCrashLog } from "./crash-log.ts";
import {
  type Container,
  type Observation,
  type Pod,
  type Workload,
  workloadOf,
} from "./objects.ts";

const BAD_IMAGE = ["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
const BAD_CONFIG = ["CreateContainerConfigError", "CreateContainerError"];
/** The container's program never ran, as when the node's driver is too old for the image. */
const NEVER_RAN = ["StartError", "ContainerCannotRun"];
const KILLED_STATUS = 137;
const EVICTION_LOOP_PODS = 2;
/** Restarts are counted because a crashing container shows as running between two back-offs. */
const CRASH_LOOP_RESTARTS = 2;

export interface RolloutFailure {
  fault: Fault;
  message: string;
  fix: string;
  /** The container whose log explains the failure. */
  culprit?: { pod: string; container: Container };
}

const DOWNLOAD_FAILURE: RolloutFailure = {
  fault: "platform",
  message: "The pod cannot download the weights.",
  fix: "The operator should check the node's disk, the store's addressing, and the credentials and endpoint in the cluster's store_secret. If only KServe knows them, set the cluster's initializer_from to kserve.",
};
const INITIALIZER_MEMORY_FAILURE: RolloutFailure = {
  fault: "platform",
  message: "The storage initializer ran out of memory and was killed.",
  fix: "The operator should raise its memory limit in KServe, or set the cluster's initializer_from to paddock.",
};

export type RolloutState =
  | { state: "ready"; owner: Workload }
  | { state: "missing" | "starting"; detail: string }
  | ({ state: "failed" } & RolloutFailure);

function conditionOf(
  { status }: Pod | Workload,
  type: string,
  value: "True" | "False",
): { message?: string } | undefined {
  return status.conditions.find(
    (condition) => condition.type === type && condition.status === value,
  );
}

function containerFailure(
  { image, state, lastState, restartCount }: Container,
  isInit: boolean,
): RolloutFailure | undefined {
  const { reason = "", message } = state.waiting ?? {};
  const end = state.terminated ?? lastState.terminated;
  if (BAD_IMAGE.includes(reason)) {
    return {
      fault: "platform",
      message: `The image ${image} cannot be pulled.`,
      fix: "The operator should check the image in paddock.yaml, and the cluster's access to its registry.",
    };
  }
  if (BAD_CONFIG.includes(reason)) {
    return {
      fault: "platform",
      message: `A container cannot be created: ${message ?? reason}.`,
      fix: "The operator should check the namespace's Secrets and service account.",
    };
  }
  const isLooping =
    reason === "CrashLoopBackOff" || restartCount >= CRASH_LOOP_RESTARTS;
  if (isLooping && NEVER_RAN.includes(end?.reason ?? "")) {
    return {
      fault: "platform",
      message: `The node cannot start the container: ${(end?.message ?? "no reason is given").trim().replace(/\.$/, "")}.`,
      fix: "The operator should check the node's GPU driver, which must be 580 or later for the default NVIDIA image, and the cluster's image, runtime_class and env.",
    };
  }
  if (isInit && isLooping && end?.reason === "OOMKilled") {
    return INITIALIZER_MEMORY_FAILURE;
  }
  if (isInit) {
    return isLooping && end?.exitCode !== 0 ? DOWNLOAD_FAILURE : undefined;
  }
  if (end?.reason === "OOMKilled") {
    return {
      fault: "input",
      message: "The server ran out of memory and was killed.",
      fix: "Use a smaller mode, or ask the operator to raise the cluster's resources.memory_gib. Without that setting, more serving.gpus raise the pod's memory too.",
    };
  }
  return isLooping
    ? {
        fault: "input",
        message: `The server keeps crashing, with exit status ${end?.exitCode ?? "unknown"}.`,
        fix: "Read its log, then correct the model or serving.vllm_args.",
      }
    : undefined;
}

function podFailure({ metadata, status }: Pod): RolloutFailure | undefined {
  const { initContainerStatuses, containerStatuses } = status;
  for (const container of [...initContainerStatuses, ...containerStatuses]) {
    const isInit = initContainerStatuses.includes(container);
    const failure = containerFailure(container, isInit);
    if (failure) {
      return { ...failure, culprit: { pod: metadata.name, container } };
    }
  }
  return undefined;
}

function hasRolledOut(
  { metadata, status }: Workload,
  replicas: number,
): boolean {
  return (
    status.observedGeneration === metadata.generation &&
    status.updatedReplicas === status.replicas &&
    status.availableReplicas >= replicas
  );
}

/** KServe's Ready condition can be stale, so the Deployment and the pods must be ready too. */
export function rolloutStateOf(
  service: Pick<Service, "platform" | "replicas">,
  { workloads, pods, ended }: Observation,
): RolloutState {
  const isKserve = service.platform === "kserve";
  const owner = workloads.find(
    ({ kind }) => kind === (isKserve ? "InferenceService" : "Deployment"),
  );
  if (owner === undefined || owner.metadata.deletionTimestamp) {
    return { state: "missing", detail: "it is not in the cluster" };
  }
  const isChild = ({ kind, metadata }: Workload): boolean =>
    kind === "Deployment" &&
    metadata.ownerReferences.some(({ uid }) => uid === owner.metadata.uid);
  const deployment = isKserve ? workloads.find(isChild) : owner;
  const unready = conditionOf(owner, "Ready", "False")?.message;
  if (deployment === undefined) {
    return {
      state: "starting",
      detail: unready ?? "KServe has not created a Deployment",
    };
  }
  const replicaFailure = conditionOf(deployment, "ReplicaFailure", "True");
  if (replicaFailure) {
    return {
      state: "failed",
      fault: "platform",
      message: `The cluster refuses to create the service's pods: ${replicaFailure.message}.`,
      fix: "The operator should check the namespace's quotas, policies and service account.",
    };
  }

  const createdAt = Date.parse(deployment.metadata.creationTimestamp);
  const isCurrent = ({ metadata }: Pod): boolean =>
    !metadata.deletionTimestamp &&
    Date.parse(metadata.creationTimestamp) >= createdAt;
  const current = pods.filter(isCurrent);
  const waiting = current.filter((pod) => !conditionOf(pod, "Ready", "True"));
  const failure = waiting.map(podFailure).find(Boolean);
  if (failure) {
    return { state: "failed", ...failure };
  }
  const ready = current.length - waiting.length;
  if (ready < service.replicas || !hasRolledOut(deployment, service.replicas)) {
    const evicted = ended.filter(isCurrent);
    if (evicted.length >= EVICTION_LOOP_PODS) {
      const { message, reason } = evicted.at(-1)?.status ?? {};
      return {
        state: "failed",
        fault: "platform",
        message: `The nodes keep evicting or rejecting the service's pods: ${(message ?? reason ?? "no reason is given").trim().replace(/\.$/, "")}.`,
        fix: "The operator should check the nodes' disks and GPUs.",
      };
    }
    const unscheduled = waiting
      .map((pod) => conditionOf(pod, "PodScheduled", "False")?.message)
      .find(Boolean);
    return {
      state: "starting",
      detail: unscheduled ?? `${ready} of ${service.replicas} pods are ready`,
    };
  }
  return isKserve && !conditionOf(owner, "Ready", "True")
    ? { state: "starting", detail: unready ?? "KServe has not marked it ready" }
    : { state: "ready", owner };
}

/** Why the gateway's pods do not run, if they have failed. */
export function gatewayFault(observed: Observation): string | undefined {
  const deployment = workloadOf(observed, "Deployment");
  const refusal =
    deployment && conditionOf(deployment, "ReplicaFailure", "True");
  const { message, culprit } =
    observed.pods
      .filter((pod) => !conditionOf(pod, "Ready", "True"))
      .map(podFailure)
      .find(Boolean) ?? {};
  if (refusal) {
    return `The cluster refuses to create the gateway's pods: ${refusal.message}. Apply cluster/rbac.yaml, and check the namespace's quotas.`;
  }
  if (
    !culprit &&
    deployment &&
    conditionOf(deployment, "Progressing", "False")
  ) {
    return "The gateway's new pods have not become ready, so an earlier gateway may still be running. Read their events and their log.";
  }
  return (
    culprit &&
    `The gateway's pod ${culprit.pod} does not start. ${message?.replace("the weights", "its bundle")} Run paddock doctor, and read the log of its container ${culprit.container.name}.`
  );
}

/** If the container has crashed, leads the failure with the cause in its log, and blames the side that the cause points to. */
export function refineWithLog(
  failure: RolloutFailure,
  service: Pick<Service, "vllm_args">,
  { name, state, lastState }: Container,
  text: string,
): RolloutFailure & { log: string } {
  const { cause, log } = readCrashLog(text);
  const end = state.terminated ?? lastState.terminated;
  // A container that was killed, or that still runs, has survived the errors in its log.
  const hasCrashed =
    end !== undefined &&
    end.reason !== "OOMKilled" &&
    end.exitCode !== KILLED_STATUS;
  if (cause === undefined || !hasCrashed) {
    return { ...failure, log };
  }
  return {
    ...failure,
    ...(name === SERVER_CONTAINER && blameFor(cause, service)),
    message: `${cause} ${failure.message}`,
    log,
  };
}
