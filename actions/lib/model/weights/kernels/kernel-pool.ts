import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { Worker } from "node:worker_threads";
import { assetPath } from "#base/assets.ts";
import { InputError } from "#base/errors.ts";
import { formatBytes } from "#base/format.ts";
import { KIB, MIB, roundUp } from "#base/units.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import type { Block } from "./blocks.ts";
import type { KernelSetup } from "./kernel-calls.ts";
import type { WorkerJob, WorkerResult } from "./kernel-worker.ts";

const PAGE_BYTES = 64 * KIB;
/** One reader feeds the workers, and cannot keep more than this many busy. */
const MAX_DEFAULT_WORKERS = 4;
const MAX_SLOT_BYTES = 512 * MIB;

/** A worker thread that runs jobs first in, first out. */
class KernelThread {
  readonly #worker: Worker;
  readonly #waiting: {
    resolve: (result: WorkerResult) => void;
    reject: (error: Error) => void;
  }[] = [];
  #failure: Error | undefined;

  constructor(workerData: KernelSetup) {
    this.#worker = new Worker(assetPath("kernel-worker.js"), { workerData });
    this.#worker.on("message", (result: WorkerResult) =>
      this.#waiting.shift()?.resolve(result),
    );
    this.#worker.on("error", (error: Error) => {
      this.#failure = error;
      for (const { reject } of this.#waiting.splice(0)) {
        reject(error);
      }
    });
  }

  get backlog(): number {
    return this.#waiting.length;
  }

  run(job: WorkerJob): Promise<WorkerResult> {
    if (this.#failure) {
      return Promise.reject(this.#failure);
    }
    return new Promise((resolve, reject) => {
      this.#waiting.push({ resolve, reject });
      this.#worker.postMessage(job);
    });
  }

  async stop(): Promise<void> {
    await this.#worker.terminate();
  }
}

/** Worker threads, and the slots of shared memory that bound the bytes in flight. */
export class KernelPool {
  readonly slots: Uint8Array[];
  readonly #threads: KernelThread[];

  /** `largest` is the block that needs the most memory, and sets the slot size. */
  constructor(
    largest: Pick<Block, "tensor" | "slotBytes">,
    limits: Pick<Limits, "workers" | "slotsBytes">,
  ) {
    const slotBytes = roundUp(largest.slotBytes, PAGE_BYTES);
    if (slotBytes > MAX_SLOT_BYTES) {
      throw new InputError(
        `The rows of ${largest.tensor} are too wide: one row of tiles needs ${formatBytes(slotBytes)} of memory.`,
        { fix: "Check that tensor's shape." },
      );
    }
    const workers =
      limits.workers ?? Math.min(availableParallelism(), MAX_DEFAULT_WORKERS);
    // One slot for the reader, and two per worker: one being quantized and one being written out.
    const slotsInBudget = Math.floor(limits.slotsBytes / slotBytes);
    const count = Math.max(2, Math.min(2 * workers + 1, slotsInBudget));
    const slotsEnd = count * slotBytes;
    const pages = slotsEnd / PAGE_BYTES + workers;
    const memory = new WebAssembly.Memory({
      initial: pages,
      maximum: pages,
      shared: true,
    });
    const module = new WebAssembly.Module(
      readFileSync(assetPath("kernels.wasm")),
    );

    this.slots = Array.from(
      { length: count },
      (_, index) => new Uint8Array(memory.buffer, index * slotBytes, slotBytes),
    );
    this.#threads = Array.from(
      { length: workers },
      (_, index) =>
        new KernelThread({
          module,
          memory,
          scratch: slotsEnd + index * PAGE_BYTES,
        }),
    );
  }

  run({ call, outputs }: Block, slot: Uint8Array): Promise<WorkerResult> {
    const leastBusy = this.#threads.reduce((a, b) =>
      b.backlog < a.backlog ? b : a,
    );
    return leastBusy.run({ address: slot.byteOffset, call, outputs });
  }

  async stop(): Promise<void> {
    await Promise.all(this.#threads.map((thread) => thread.stop()));
  }
}
