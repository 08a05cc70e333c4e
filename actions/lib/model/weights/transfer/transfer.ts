// Hands a plan's files out to worker threads, and commits what they have sent.

import { maxBy, range, sumBy } from "es-toolkit";
import { InputError, PlatformError } from "#base/errors.ts";
import { formatBytes } from "#base/format.ts";
import type { Supervision, Task } from "#base/progress.ts";
import { KIB, MIB, roundUp } from "#base/units.ts";
import type { ModelSource } from "../checkpoint/source.ts";
import { smallestSlotFor } from "../kernels/ranges.ts";
import type { FilePlan } from "../recipe/plan-shard.ts";
import { type WeightsPlan, copyFile } from "../recipe/plan.ts";
import { samplesOf } from "../recipe/spans.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import type { FileWriter, WeightStore } from "../store/store.ts";
import type { StoredFile } from "../store/weights-index.ts";
import type { StreamedFile } from "./file-stream.ts";
import { LostWorkerError, WorkerPool } from "./worker-pool.ts";

const MAX_SLOT_BYTES = 512 * MIB;
/** A disk has no latency to hide, so its slots are few, and small enough to stay in the CPU cache. */
const DISK_SLOTS = { slots: 2, slotBytes: 3 * MIB };
/** Starting a worker for less would not pay. */
const MIN_BYTES_PER_WORKER = 16 * MIB;
const MAX_LOST_WORKERS = 2;

export interface Transfer {
  source: Pick<ModelSource, "name" | "addressOf">;
  plan: Pick<WeightsPlan, "files" | "adapter" | "updated">;
  /** Absent if only the checksums are wanted. */
  target?: Pick<WeightStore, "create" | "remove" | "server" | "copy">;
  limits: Limits;
  label: string;
  /** Files that are in the store already. */
  kept?: readonly StoredFile[];
  /** The names of the files to write. Default: all. */
  only?: ReadonlySet<string>;
  /** The checksums that the files must have, if known. */
  expected?: readonly StoredFile[];
  onStored?: (file: StoredFile) => Promise<void>;
}

export type Destination = Omit<Transfer, "source" | "plan" | "label"> &
  Required<Pick<Transfer, "target">>;

/** Fits the limits to the work. Wide rows need larger slots, and so there are fewer, and then fewer workers. */
function limitsFor(
  { source, limits }: Transfer,
  files: readonly FilePlan[],
): Limits {
  const isOnDisk = files.every(
    (file) => source.addressOf(file.source.name).place.kind === "disk",
  );
  const { slots, slotBytes } = isOnDisk ? DISK_SLOTS : limits;
  const spans = files.flatMap(({ spans: own, folds = [] }) => [
    ...own,
    ...folds.flatMap(samplesOf).map(({ span }) => span),
  ]);
  const widest = maxBy(spans, smallestSlotFor);
  const needed = roundUp(widest ? smallestSlotFor(widest) : 0, 64 * KIB);
  if (needed > MAX_SLOT_BYTES) {
    throw new InputError(
      `The rows of ${widest?.name} are too wide: one row of tiles needs ${formatBytes(needed)} of memory.`,
      { fix: "Check that tensor's shape." },
    );
  }
  const bytes = sumBy(files, (file) => file.source.size);
  const allSlotsBytes = limits.workers * limits.slots * limits.slotBytes;
  return {
    ...limits,
    workers: Math.min(
      limits.workers,
      1 + Math.floor(bytes / MIN_BYTES_PER_WORKER),
      Math.max(1, Math.floor(allSlotsBytes / needed)),
    ),
    slots: Math.max(
      1,
      Math.min(slots, Math.floor((slots * slotBytes) / needed)),
    ),
    slotBytes: Math.max(slotBytes, needed),
  };
}

function assertIntact(
  { source, expected = [] }: Transfer,
  file: FilePlan,
  { sha256, crc32 }: StreamedFile,
): void {
  const subject = `${file.source.name} in ${source.name}`;
  if (sha256 !== file.source.sha256) {
    throw new PlatformError(
      `${subject} does not match the SHA-256 that the Hub lists for it.`,
      {
        fix: "Run again. If it persists, a mirror or a proxy holds a damaged copy.",
      },
    );
  }
  if (
    expected.some((each) => each.name === file.name && each.crc32 !== crc32)
  ) {
    throw new InputError(
      `${subject} does not match the checksum in the weights index.`,
      { fix: "Restore the original file there." },
    );
  }
}

function assertMerged(
  { source, plan: { updated = [] } }: Transfer,
  stored: ReadonlyMap<string, StoredFile>,
): void {
  if (
    updated.length > 0 &&
    updated.every((name) => stored.get(name)?.is_unchanged)
  ) {
    throw new InputError(
      `Merging ${source.name} changes no weight, so the result would be its base.`,
      {
        fix: "Submit a later checkpoint. If this one is trained, its changes are too small for the base's dtype: set adapter: shared.",
      },
    );
  }
}

/** Transfers `files` with one pool of workers. If it throws, no file is left half written. */
async function runPool(
  transfer: Transfer,
  files: readonly FilePlan[],
  onStored: (file: StoredFile) => Promise<void>,
  { task, signal }: { task: Task; signal: AbortSignal },
): Promise<void> {
  const { source, plan, target } = transfer;
  const limits = limitsFor(transfer, files);
  signal.throwIfAborted();
  const pool = new WorkerPool(
    limits,
    plan.adapter && source.addressOf(plan.adapter.name),
    (bytes) => task.advance(bytes),
  );
  const stop = (reason: unknown): void => pool.stop(reason);
  const onAbort = (): void => stop(signal.reason);
  const queue = [...files];
  const uncommitted = new Set<Promise<FileWriter | undefined>>();
  const commits: Promise<void>[] = [];
  let commitLast: (() => Promise<void>) | undefined;

  const lead = async (worker: number, file: FilePlan): Promise<void> => {
    const { name, size } = file;
    const writer = Promise.resolve(target?.create(name, size));
    uncommitted.add(writer);
    const streamed = await pool.lead(
      worker,
      file,
      (other) => source.addressOf(other),
      writer,
    );
    assertIntact(transfer, file, streamed);
    const commit = async (): Promise<void> => {
      await (await writer)?.commit(streamed.crc32, streamed.parts);
      uncommitted.delete(writer);
      const { crc32, samples, hasChanged } = streamed;
      await onStored({
        ...transfer.expected?.find((each) => each.name === name),
        name,
        size,
        crc32,
        ...(samples && { samples }),
        ...(!hasChanged &&
          plan.updated?.includes(name) && { is_unchanged: true }),
      });
    };
    if (file === plan.files.at(-1)) {
      commitLast = commit;
    } else {
      commits.push(commit().catch(stop));
    }
  };
  const work = async (worker: number): Promise<void> => {
    for (let file; !pool.stopped.aborted && (file = queue.shift());) {
      await lead(worker, file);
    }
    await pool.help(worker);
  };

  signal.addEventListener("abort", onAbort);
  try {
    await Promise.all(
      range(limits.workers).map((worker) => work(worker).catch(stop)),
    );
    await Promise.all(commits);
    pool.stopped.throwIfAborted();
    pool.stop();
    await commitLast?.();
  } finally {
    signal.removeEventListener("abort", onAbort);
    await pool.ended();
    await Promise.allSettled(
      [...uncommitted].map(async (writer) => (await writer)?.abort()),
    );
  }
}

/** Carries out a plan in one pass, with memory bounded by the buffers in flight. Returns the kept and the written files. */
export async function transferFiles(
  transfer: Transfer,
  supervision: Supervision,
): Promise<StoredFile[]> {
  const { source, plan, limits, label, kept = [], only } = transfer;
  const { progress, signal } = supervision;
  if (plan.adapter?.sha256) {
    // Workers read an adapter in pieces and out of order, so it is hashed beforehand.
    const files = [copyFile(plan.adapter)];
    await transferFiles(
      { source, plan: { files }, limits, label: "Checking the adapter" },
      supervision,
    );
  }
  const stored = new Map(kept.map((file) => [file.name, file]));
  const onStored = async (file: StoredFile): Promise<void> => {
    await transfer.onStored?.(file);
    stored.set(file.name, file);
  };
  for (let lost = 0; ; lost += 1) {
    const missing = plan.files.filter(
      ({ name }) => !stored.has(name) && (only?.has(name) ?? true),
    );
    const amount = sumBy(missing, (file) => file.source.size);
    try {
      if (missing.length > 0) {
        await progress.during(
          { label, total: { amount, unit: "bytes" } },
          (task) => runPool(transfer, missing, onStored, { task, signal }),
        );
      }
      assertMerged(transfer, stored);
      return plan.files.flatMap(({ name }) => stored.get(name) ?? []);
    } catch (error) {
      if (!(error instanceof LostWorkerError) || lost === MAX_LOST_WORKERS) {
        throw error;
      }
      progress.warn(`${error.message} Starting the unfinished files again.`);
    }
  }
}
