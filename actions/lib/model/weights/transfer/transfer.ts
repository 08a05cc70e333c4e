import { crc32 } from "node:zlib";
import { sumBy } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import type { Supervision, Task } from "#base/progress.ts";
import type { FileReader, ModelSource } from "../checkpoint/source.ts";
import { type Block, blocksOf } from "../kernels/blocks.ts";
import { KernelPool } from "../kernels/kernel-pool.ts";
import type { FilePlan, WeightsPlan } from "../recipe/plan.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import { FileChecksum } from "../store/file-checksum.ts";
import type { FileWriter, WeightStore } from "../store/store.ts";
import type { StoredFile } from "../store/weights-index.ts";

interface Stream {
  reader: FileReader;
  writer: FileWriter;
  pool: KernelPool;
  task: Task;
  signal: AbortSignal;
}

/**
 * Reads a file in order into free slots, while the filled slots are quantized and written.
 * Returns the output's checksum. Waits for all work in flight, even if it throws.
 */
async function streamFile(file: FilePlan, stream: Stream): Promise<string> {
  const { reader, writer, pool, task, signal } = stream;
  const checksum = new FileChecksum(file.size);
  const write: FileWriter["write"] = (position, bytes, crc) => {
    checksum.add(position, bytes.length, crc);
    return writer.write(position, bytes, crc);
  };

  const runBlock = async (block: Block, slot: Uint8Array): Promise<void> => {
    const { isFinite, checksums } = await pool.run(block, slot);
    if (!isFinite) {
      throw new InputError(
        `${block.tensor} in ${file.name} holds a NaN or an infinity.`,
        {
          fix: "Training diverged or a conversion overflowed. Submit an earlier or a fresh checkpoint.",
        },
      );
    }
    for (const [
      index,
      { offset, length, position },
    ] of block.outputs.entries()) {
      await write(
        position,
        slot.subarray(offset, offset + length),
        checksums[index] ?? 0,
      );
    }
    if (block.literal) {
      const { position, bytes } = block.literal;
      await write(position, bytes, crc32(bytes));
    }
    task.advance(block.inputBytes);
  };

  const blocks = (function* () {
    for (const span of file.spans) {
      yield* blocksOf(span);
    }
  })();
  const failures: unknown[] = [];
  let lastRead = Promise.resolve();
  // One loop runs per slot. Each takes the next block and waits for the previous read, to keep reads in order.
  const runLane = async (slot: Uint8Array): Promise<void> => {
    for (
      let next = blocks.next();
      !next.done && failures.length === 0;
      next = blocks.next()
    ) {
      const input = slot.subarray(0, next.value.inputBytes);
      lastRead = lastRead.then(() => reader.readInto(input));
      await lastRead;
      await runBlock(next.value, slot);
      signal.throwIfAborted();
    }
  };
  await Promise.all(
    pool.slots.map((slot) =>
      runLane(slot).catch((error: unknown) => failures.push(error)),
    ),
  );
  if (failures.length > 0) {
    throw failures[0];
  }
  return checksum.hex;
}

function largestBlockOf(
  plan: WeightsPlan,
): Pick<Block, "tensor" | "slotBytes"> {
  let largest = { tensor: "", slotBytes: 1 };
  for (const span of plan.files.flatMap((file) => file.spans)) {
    const [first] = blocksOf(span);
    if (first && first.slotBytes > largest.slotBytes) {
      largest = first;
    }
  }
  return largest;
}

export interface Transfer {
  source: ModelSource;
  plan: WeightsPlan;
  target: Pick<WeightStore, "create" | "remove">;
  limits: Limits;
  label: string;
  /** Files that are in the store already. */
  kept?: readonly StoredFile[];
  /** The checksums that the files must have, if known. */
  expected?: readonly StoredFile[];
  onStored?: (file: StoredFile) => Promise<void>;
}

export type Destination = Omit<Transfer, "source" | "plan" | "label">;

/** Carries out a plan in one pass, with memory bounded by the buffers in flight. */
export async function transferFiles(
  transfer: Transfer,
  { progress, signal }: Supervision,
): Promise<StoredFile[]> {
  const { source, plan, target, limits, label, onStored } = transfer;
  const { kept = [], expected = [] } = transfer;
  const pool = new KernelPool(largestBlockOf(plan), limits);
  const stored = new Map(kept.map((file) => [file.name, file]));
  const missing = plan.files.filter(({ name }) => !stored.has(name));
  /** The previous file's commit, which finishes uploading while the next file is read. */
  let committing = Promise.resolve();

  const transferFile = async (file: FilePlan, task: Task): Promise<void> => {
    const reader = await source.open(file.source);
    let writer: FileWriter | undefined;
    const abortAndRethrow = async (error: unknown): Promise<never> => {
      await writer?.abort().catch(() => undefined);
      throw error;
    };
    try {
      writer = await target.create(file.name, file.size);
      const checksum = await streamFile(file, {
        reader,
        writer,
        pool,
        task,
        signal,
      });
      const done = { name: file.name, size: file.size, crc32: checksum };
      if (
        expected.some(
          ({ name, crc32: crc }) => name === file.name && crc !== checksum,
        )
      ) {
        throw new InputError(
          `${file.name} in ${source.name} does not match the checksum in the weights index.`,
          {
            fix: "Restore the original file in that repo.",
          },
        );
      }
      // Files appear in the plan's order.
      await committing;
      committing = writer
        .commit(checksum)
        .then(() => onStored?.(done), abortAndRethrow);
      committing.catch(() => undefined);
      stored.set(file.name, done);
    } catch (error) {
      await abortAndRethrow(error);
    } finally {
      await reader.close();
    }
  };

  const total = {
    amount: sumBy(missing, (file) => file.source.size),
    unit: "bytes",
  } as const;
  try {
    await progress.during({ label, total }, async (task) => {
      for (const file of missing) {
        await transferFile(file, task);
      }
      await committing;
    });
    return plan.files.flatMap(({ name }) => stored.get(name) ?? []);
  } finally {
    await committing.catch(() => undefined);
    await pool.stop();
  }
}
