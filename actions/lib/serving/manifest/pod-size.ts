// The cores, memory and disk that a model's pod asks of its node.

import { GIB } from "#base/units.ts";
import type { Service } from "./service.ts";
import { CACHED_ADAPTERS } from "./shared-base.ts";

export const SHARED_MEMORY_GIB_PER_GPU = 2;
const WORKER_GIB = 4;
const SERVER_GIB = 4;
const SPARE_GIB = 4;
/** For logs, and for the kernels that vLLM compiles. */
const SCRATCH_GIB = 10;
const CPU_BURST = 8;

type Sized = Pick<
  Service,
  "gpus" | "weights_bytes" | "loader" | "streamer" | "adapters" | "resources"
>;

export interface PodSize {
  cpu: number;
  memoryGib: number;
  memoryLimitGib: number;
  diskGib: number;
}

export function podSizeOf(service: Sized): PodSize {
  const { gpus, loader, streamer, adapters, resources } = service;
  const copiedGib =
    loader === "initializer" ? Math.ceil(service.weights_bytes / GIB) : 0;
  // Each worker streams the whole model through its own buffer, and copies each tensor out of it.
  const bufferGib = 2 * (streamer?.buffer_gib ?? 0);
  const heldGib =
    SERVER_GIB +
    gpus * (WORKER_GIB + SHARED_MEMORY_GIB_PER_GPU + bufferGib) +
    Math.ceil((CACHED_ADAPTERS * (adapters?.bytes ?? 0) * gpus) / GIB);
  return {
    cpu: resources?.cpu ?? 2 * gpus,
    memoryGib: resources?.memory_gib ?? heldGib,
    // Copied weights pass through the page cache, which counts toward the limit, but which a node can take back.
    memoryLimitGib: resources?.memory_gib ?? heldGib + SPARE_GIB + copiedGib,
    diskGib: copiedGib + Math.ceil(adapters?.disk_gib ?? 0) + SCRATCH_GIB,
  };
}

/** A pod reserves the larger of its initializer's and its server's resources, so the initializer has the same cores and memory. */
export function resourcesOf(service: Service, isServer: boolean): object {
  const { cpu, memoryGib, memoryLimitGib, diskGib } = podSizeOf(service);
  const gpus = isServer && {
    [`${service.gpu_vendor}.com/gpu`]: String(service.gpus),
  };
  return {
    requests: {
      cpu: String(cpu),
      memory: `${memoryGib}Gi`,
      ...(isServer && { "ephemeral-storage": `${diskGib}Gi` }),
      ...gpus,
    },
    limits: {
      // KServe defaults a missing CPU limit to one core, which is less than the request.
      cpu: String(CPU_BURST * cpu),
      memory: `${memoryLimitGib}Gi`,
      ...gpus,
    },
  };
}
