// Whether a cluster's nodes can run a model's pod.

import { sortBy, sum } from "es-toolkit";
import { type ClusterNode, Inspector } from "#adapters/kube/inspector.ts";
import { allocatable, gpuMemoryGibOf } from "#adapters/kube/nodes.ts";
import { formatAmount, plural } from "#base/format.ts";
import { GIB } from "#base/units.ts";
import { type PodSize, podSizeOf } from "#serving/manifest/pod-size.ts";
import { tolerationsOf } from "#serving/manifest/pod.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import {
  ASK_ADMINISTRATOR,
  type Finding,
  failed,
  ok,
  warning,
} from "./finding.ts";

/** vLLM's image, unpacked, with room to pull it. */
const IMAGE_GIB = 30;
/** A GPU has a little less than its nominal memory, and the sizing's margin covers this much. */
const GPU_MEMORY_SLACK = 0.02;

type Taint = ClusterNode["spec"]["taints"][number];

function isTolerated(taint: Taint, { gpu, tolerations }: Cluster): boolean {
  return (
    taint.effect === "PreferNoSchedule" ||
    tolerationsOf(gpu.vendor, tolerations).some(
      ({ key = taint.key, effect = taint.effect, operator, value = "" }) =>
        key === taint.key &&
        effect === taint.effect &&
        (operator === "Exists" || value === taint.value),
    )
  );
}

/** Why the scheduler would not put the pod on this node, even if it ran nothing else. */
function obstaclesOn(
  node: ClusterNode,
  pod: PodSize,
  cluster: Cluster,
): string[] {
  const needs = [
    ["cpu", pod.cpu, 1, ""],
    ["memory", pod.memoryGib, GIB, " GiB"],
    ["ephemeral-storage", pod.diskGib, GIB, " GiB"],
  ] as const;
  return [
    ...needs.flatMap(([resource, needed, unit, suffix]) => {
      const offered = allocatable(node, resource) / unit;
      return offered < needed
        ? `${formatAmount(offered)}${suffix} of ${resource}, and the pod needs ${needed}${suffix}`
        : [];
    }),
    ...node.spec.taints
      .filter((taint) => !isTolerated(taint, cluster))
      .map(
        ({ key, value, effect }) =>
          `the taint ${key}${value && `=${value}`}:${effect}`,
      ),
  ];
}

function checkSmallestPod(nodes: ClusterNode[], cluster: Cluster): Finding {
  const pod = podSizeOf({ ...cluster, gpus: 1, weights_bytes: GIB });
  const [nearest] = sortBy(
    nodes.map((node) => ({
      name: node.metadata.name,
      obstacles: obstaclesOn(node, pod, cluster),
      diskGib: allocatable(node, "ephemeral-storage") / GIB,
    })),
    [({ obstacles }) => obstacles.length, ({ diskGib }) => -diskGib],
  );
  const { name, obstacles = [], diskGib = 0 } = nearest ?? {};
  if (obstacles.length > 0) {
    return failed(
      `No GPU node can run even a small model's pod. ${name} has ${obstacles.join("; ")}.`,
      "Use larger nodes, or lower the cluster's resources. For a taint, add to its tolerations.",
    );
  }
  return diskGib < pod.diskGib + IMAGE_GIB
    ? warning(
        `The GPU nodes have at most ${formatAmount(diskGib)} GiB of ephemeral-storage. vLLM's image can fill that, and a full node evicts its pods.`,
        `Give each node ${pod.diskGib + IMAGE_GIB} GiB of disk, and more for the weights and shared adapters of its pods.`,
      )
    : ok(`A small model's pod fits ${name}.`);
}

export async function* checkNodes(
  inspector: Inspector,
  cluster: Cluster,
): AsyncGenerator<Finding> {
  const { node_selector, gpu } = cluster;
  const selector = Object.entries(node_selector)
    .map((label) => label.join("="))
    .join(",");
  const all = await inspector.nodes(selector);
  if (all === undefined) {
    yield warning("These credentials may not list nodes.", ASK_ADMINISTRATOR);
    return;
  }
  const resource = `${gpu.vendor}.com/gpu`;
  const nodes = all.filter(
    (node) => !node.spec.unschedulable && allocatable(node, resource) > 0,
  );
  if (nodes.length === 0) {
    yield all.length === 0 && selector !== ""
      ? failed(
          `No node has the labels ${selector}.`,
          "Correct node_selector. If the pool scales from zero, check again while it has a node.",
        )
      : failed(
          `No schedulable node${selector && ` with ${selector}`} offers ${resource}.`,
          "Check gpu.vendor and node_selector, and that the vendor's device plugin runs.",
        );
    return;
  }
  const counts = nodes.map((node) => allocatable(node, resource));
  const largest = Math.max(...counts);
  yield largest < gpu.per_node
    ? warning(
        `gpu.per_node is ${gpu.per_node}, but the largest node has ${plural(largest, "GPU")}, so a larger pod would never start.`,
        `Set gpu.per_node to ${largest}.`,
      )
    : ok(
        `The cluster has ${sum(counts)} of ${resource} on ${plural(counts.length, "node")}.`,
      );
  const memoryGib = gpuMemoryGibOf(nodes) ?? gpu.memory_gib;
  if (memoryGib < gpu.memory_gib * (1 - GPU_MEMORY_SLACK)) {
    yield warning(
      `gpu.memory_gib is ${gpu.memory_gib}, but the label nvidia.com/gpu.memory gives a GPU only ${memoryGib} GiB, so a model that passes the check may not fit.`,
      `Set gpu.memory_gib to ${memoryGib}, or choose the larger GPUs with node_selector.`,
    );
  }
  yield checkSmallestPod(nodes, cluster);
}
