// The entry point of a worker thread.

import { parentPort, workerData } from "node:worker_threads";

import type { Block } from "./blocks.ts";
import { instantiateKernels, type KernelSetup } from "./kernel-calls.ts";

export interface WorkerJob extends Pick<Block, "call" | "outputs"> {
  address: number;
}

export interface WorkerResult {
  isFinite: boolean;
  /** The CRC-32 of each output, computed while the output is still in this core's cache. */
  checksums: number[];
}

// oxlint-disable-next-line typescript/no-unsafe-assignment -- Node leaves it untyped.
const setup: KernelSetup = workerData;
const kernels = instantiateKernels(setup);

parentPort?.on("message", ({ address, call, outputs }: WorkerJob) => {
  const result: WorkerResult = {
    isFinite: call === undefined || kernels.run(call, address),
    checksums: outputs.map(({ offset, length }) =>
      kernels.crc32(address + offset, length),
    ),
  };
  parentPort?.postMessage(result);
});
