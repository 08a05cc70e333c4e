import type { Api } from "./api.ts";
import {
  type Behaviour,
  isReady,
  podStatus,
  podWarnings,
} from "./behaviours.ts";
import { type Objects, unlessOvertaken } from "./objects.ts";
import { type Pod, gpusOf, isTerminating, serviceOf } from "./pods.ts";
import type { Backends, Scene } from "./scene.ts";

interface Options {
  api: Api;
  objects: Objects;
  node: string;
  scene: Scene;
  backends: Backends;
}

/** Gives one tick of the scheduler and the kubelet. */
export function playKubelet({ api, objects, node, scene, backends }: Options) {
  const reported = new Set<string>();

  function behaviourOf(pod: Pod) {
    const behaviour = scene.behave(serviceOf(pod), pod);
    // A pod cannot leave its node.
    return behaviour === "unschedulable" && isBound(pod)
      ? "starting"
      : behaviour;
  }

  async function bind(pod: Pod) {
    const { name, uid } = pod.metadata;
    await api.create(`${objects.path("Pod", name)}/binding`, {
      metadata: { name, uid },
      target: { kind: "Node", name: node },
    });
    scene.startedPods.push(serviceOf(pod).name);
    return gpusOf(pod);
  }

  async function warn(pod: Pod, behaviour: Behaviour) {
    const { name, namespace, uid } = pod.metadata;
    for (const { component, ...warning } of podWarnings(pod, behaviour)) {
      const key = `${uid} ${warning.message}`;
      if (reported.has(key)) {
        continue;
      }
      const now = new Date();
      await api.create(objects.path("Event"), {
        metadata: { name: `${name}.${reported.size}` },
        involvedObject: { apiVersion: "v1", kind: "Pod", name, namespace, uid },
        type: "Warning",
        source: { component },
        count: 1,
        firstTimestamp: now,
        lastTimestamp: now,
        ...warning,
      });
      reported.add(key);
    }
  }

  return async function tick() {
    const pods = await objects.list("Pod");
    const live = pods
      .filter((pod) => !isTerminating(pod))
      .toSorted((one, other) => createdAt(one) - createdAt(other))
      .map((pod) => ({ pod, behaviour: behaviourOf(pod) }));

    // A URL must answer by the time that its pod is seen to be ready.
    backends.clear();
    for (const { pod, behaviour } of live) {
      if (isBound(pod) && (isReady(behaviour) || behaviour === "stale-ready")) {
        const { name, args } = serviceOf(pod);
        const startTime = String(
          Number.parseInt(pod.metadata.uid.slice(0, 8), 16),
        );
        const processes = [...(backends.get(name)?.processes ?? []), startTime];
        backends.set(name, { args, behaviour, processes });
      }
    }

    let gpus = pods.filter(isBound).reduce((sum, pod) => sum + gpusOf(pod), 0);
    for (const { pod, behaviour } of live) {
      if (isBound(pod) || behaviour === "unschedulable") {
        // Events come first, so that whoever sees the failure finds them.
        await warn(pod, behaviour);
        await unlessOvertaken(
          objects.setStatus("Pod", pod, {
            ...podStatus(pod, behaviour),
            podIP: scene.addressOf(pod),
          }),
        );
      } else {
        gpus += (await unlessOvertaken(bind(pod))) ?? 0;
      }
      scene.peakGpus = Math.max(scene.peakGpus, gpus);
    }

    for (const { metadata } of pods.filter(isTerminating)) {
      if (!scene.holdTermination) {
        const path = objects.path("Pod", metadata.name);
        await unlessOvertaken(api.remove(`${path}?gracePeriodSeconds=0`));
      }
    }
  };
}

function isBound(pod: Pod) {
  return pod.spec?.nodeName !== undefined;
}

function createdAt(pod: Pod) {
  return new Date(pod.metadata.creationTimestamp ?? 0).getTime();
}
