// Whether a service is up, on its way or lost, from what the cluster shows.

import type { Fault } from "#base/errors.ts";
import type { Service } from "../manifest/service.ts";
import type { Container, Observation, Pod, Workload } from "./objects.ts";

const BAD_IMAGE = ["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"];
const BAD_CONFIG = ["CreateContainerConfigError", "CreateContainerError"];
/** With the streamer, a store that refuses shows as a crash of the server. */
const STORE_ERROR =
  /AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|botocore\.exceptions|File access error/;
const ENDED_PODS_OF_A_LOOP = 2;
/** Between two back-offs a crashing container shows as running. */
const RESTARTS_OF_A_LOOP = 2;

export interface RolloutFailure {
  fault: Fault;
  message: string;
  fix: string;
  /** Whose log explains it. */
  culprit?: { pod: string; container: Container };
}

const NO_WEIGHTS: RolloutFailure = {
  fault: "platform",
  message: "The pod cannot download the weights.",
  fix: "The operator should check the pods' credentials for the store, and the node's disk.",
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

function breakdownOf(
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
    reason === "CrashLoopBackOff" || restartCount >= RESTARTS_OF_A_LOOP;
  if (isInit) {
    return isLooping && end?.exitCode !== 0 ? NO_WEIGHTS : undefined;
  }
  if (end?.reason === "OOMKilled") {
    return {
      fault: "input",
      message: "The server ran out of memory and was killed.",
      fix: "Use a smaller mode, or raise serving.gpus, which raises the pod's memory too.",
    };
  }
  return isLooping
    ? {
        fault: "input",
        message: `The server keeps crashing, with exit status ${end?.exitCode ?? "unknown"}.`,
        fix: "Read the end of its log, then correct the model or serving.vllm_args.",
      }
    : undefined;
}

function podFailure({ metadata, status }: Pod): RolloutFailure | undefined {
  const { initContainerStatuses, containerStatuses } = status;
  for (const container of [...initContainerStatuses, ...containerStatuses]) {
    const isInit = initContainerStatuses.includes(container);
    const failure = breakdownOf(container, isInit);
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

/** KServe's Ready can outlive its pods, so it counts only together with the Deployment and the pods. */
export function rolloutStateOf(
  service: Service,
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
      detail: unready ?? "KServe has made no Deployment",
    };
  }
  const refusal = conditionOf(deployment, "ReplicaFailure", "True");
  if (refusal) {
    return {
      state: "failed",
      fault: "platform",
      message: `The cluster refuses its pods: ${refusal.message}.`,
      fix: "The operator should check the namespace's quotas, policies and service account.",
    };
  }

  const born = Date.parse(deployment.metadata.creationTimestamp);
  const isOwn = ({ metadata }: Pod): boolean =>
    !metadata.deletionTimestamp &&
    Date.parse(metadata.creationTimestamp) >= born;
  const own = pods.filter(isOwn);
  const waiting = own.filter((pod) => !conditionOf(pod, "Ready", "True"));
  const breakdown = waiting.map(podFailure).find(Boolean);
  if (breakdown) {
    return { state: "failed", ...breakdown };
  }
  const ready = own.length - waiting.length;
  if (ready < service.replicas || !hasRolledOut(deployment, service.replicas)) {
    const lost = ended.filter(isOwn);
    if (lost.length >= ENDED_PODS_OF_A_LOOP) {
      const { message, reason } = lost.at(-1)?.status ?? {};
      return {
        state: "failed",
        fault: "platform",
        message: `The nodes keep ending its pods: ${(message ?? reason ?? "they give no reason").trim().replace(/\.$/, "")}.`,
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
    ? { state: "starting", detail: unready ?? "KServe does not call it ready" }
    : { state: "ready", owner };
}

export function inLightOfLog(
  breakdown: RolloutFailure,
  log: string,
): RolloutFailure {
  return breakdown.fault === "input" && STORE_ERROR.test(log)
    ? NO_WEIGHTS
    : breakdown;
}
