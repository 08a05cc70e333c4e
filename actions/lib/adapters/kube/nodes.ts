import { quantityToScalar } from "@kubernetes/client-node/dist/util.js";
import { compact } from "es-toolkit";
import { GIB, MIB } from "#base/units.ts";
import type { ClusterNode } from "./inspector.ts";

export function allocatable({ status }: ClusterNode, resource: string): number {
  return Number(quantityToScalar(status.allocatable[resource] ?? ""));
}

/** The least memory of the nodes' GPUs, as NVIDIA's feature discovery labels it. Undefined without such labels. */
export function gpuMemoryGibOf(
  nodes: readonly ClusterNode[],
): number | undefined {
  const sizes = compact(
    nodes.map(({ metadata }) =>
      Number(metadata.labels["nvidia.com/gpu.memory"]),
    ),
  );
  return sizes.length > 0
    ? Math.floor((10 * Math.min(...sizes) * MIB) / GIB) / 10
    : undefined;
}
