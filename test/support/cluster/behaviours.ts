import type { V1Container } from "@kubernetes/client-node";
import { mainContainer, type Pod } from "./pods.ts";

export type Behaviour =
  | "ready"
  /** Running, but not ready. */
  | "starting"
  | "crash"
  | "oom"
  | "bad-image"
  | "init-crash"
  | "unschedulable"
  | "evicted"
  /** The pod is starting, but the InferenceService and its URL look healthy. */
  | "stale-ready"
  /** Ready and healthy, but completions get 500. */
  | "refuse"
  /** Ready, but its URL answers 503. */
  | "dead"
  | { proxyTo: string };

const NO_ROOM =
  "0/1 nodes are available: 1 Insufficient nvidia.com/gpu. preemption: 0/1 nodes are available: 1 No preemption victims found for incoming pod.";

export function isReady(behaviour: Behaviour) {
  return (
    typeof behaviour === "object" ||
    ["ready", "refuse", "dead"].includes(behaviour)
  );
}

/** A pod's status. Every timestamp is the pod's creation time, so the status changes only with the behaviour. */
export function podStatus(pod: Pod, behaviour: Behaviour) {
  const time = pod.metadata.creationTimestamp;
  const condition = (type: string, holds: boolean, details = {}) => ({
    type,
    status: holds ? "True" : "False",
    lastTransitionTime: time,
    ...(holds ? {} : details),
  });
  if (behaviour === "unschedulable") {
    const details = { reason: "Unschedulable", message: NO_ROOM };
    return {
      phase: "Pending",
      conditions: [condition("PodScheduled", false, details)],
    };
  }

  if (behaviour === "evicted") {
    return {
      phase: "Failed",
      reason: "Evicted",
      message: "The node was low on resource: ephemeral-storage. ",
    };
  }

  const ready = isReady(behaviour);
  const initialized = behaviour !== "init-crash";
  const ended = (exitCode: number, reason: string) => ({
    terminated: { exitCode, reason, startedAt: time, finishedAt: time },
  });
  const crashing = (name: string, exitCode: number, reason: string) => ({
    restartCount: 2,
    lastState: ended(exitCode, reason),
    state: {
      waiting: {
        reason: "CrashLoopBackOff",
        message: `back-off 20s restarting failed container=${name} pod=${fullName(pod)}`,
      },
    },
  });

  function serverState({ name, image }: V1Container) {
    if (behaviour === "crash") {
      return crashing(name, 1, "Error");
    }
    if (behaviour === "oom") {
      return crashing(name, 137, "OOMKilled");
    }
    if (behaviour === "bad-image") {
      const message = `Back-off pulling image "${image}"`;
      return { state: { waiting: { reason: "ImagePullBackOff", message } } };
    }
    if (behaviour === "init-crash") {
      return { state: { waiting: { reason: "PodInitializing" } } };
    }
    return { ready, started: ready, state: { running: { startedAt: time } } };
  }

  return {
    phase: initialized && behaviour !== "bad-image" ? "Running" : "Pending",
    startTime: time,
    conditions: [
      condition("Initialized", initialized, {
        reason: "ContainersNotInitialized",
      }),
      condition("Ready", ready, { reason: "ContainersNotReady" }),
      condition("ContainersReady", ready, { reason: "ContainersNotReady" }),
      condition("PodScheduled", true),
    ],
    initContainerStatuses: pod.spec?.initContainers?.map((container) => ({
      ...notStarted(container),
      ...(initialized
        ? { ready: true, state: ended(0, "Completed") }
        : crashing(container.name, 1, "Error")),
    })),
    containerStatuses: pod.spec?.containers.map((container) => ({
      ...notStarted(container),
      ...serverState(container),
    })),
  };
}

function notStarted({ name, image }: V1Container) {
  return { name, image, ready: false, started: false, restartCount: 0 };
}

function fullName({ metadata }: Pod) {
  return `${metadata.name}_${metadata.namespace}(${metadata.uid})`;
}

/** The events that the real kubelet and scheduler would write. */
export function podWarnings(pod: Pod, behaviour: Behaviour) {
  const { name, image } = mainContainer(pod);
  const fromKubelet = (reason: string, message: string) => ({
    component: "kubelet",
    reason,
    message,
  });
  const backOff = (container: string) =>
    fromKubelet(
      "BackOff",
      `Back-off restarting failed container ${container} in pod ${fullName(pod)}`,
    );

  if (behaviour === "crash" || behaviour === "oom") {
    return [backOff(name)];
  }
  if (behaviour === "init-crash") {
    return (pod.spec?.initContainers ?? []).map((init) => backOff(init.name));
  }
  if (behaviour === "bad-image") {
    return [
      `Failed to pull image "${image}": rpc error: code = NotFound desc = failed to resolve reference "${image}": not found`,
      "Error: ErrImagePull",
      "Error: ImagePullBackOff",
    ].map((message) => fromKubelet("Failed", message));
  }
  if (behaviour === "unschedulable") {
    const component = "default-scheduler";
    return [{ component, reason: "FailedScheduling", message: NO_ROOM }];
  }
  return [];
}
