// A worker thread. It takes one file all the way from the source to the target, or helps another worker with one.

import type { MessagePort } from "node:worker_threads";
import { setImmediate as yieldToEvents } from "node:timers/promises";
import { once } from "es-toolkit";
import { connectThread } from "#base/io/threads.ts";
import type { FileReader, Place } from "../checkpoint/source.ts";
import { FactorReader } from "../kernels/factors.ts";
import type { Range } from "../kernels/ranges.ts";
import { type Converted, Slots } from "../kernels/slots.ts";
import { PART_BYTES } from "../recipe/part-size.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import type { Part, PartWriter, SentPart } from "../store/store.ts";
import {
  type FileJob,
  FileStream,
  type Member,
  type StreamedFile,
} from "./file-stream.ts";
import { Sampler } from "./sampler.ts";

export interface FilePlaces<Source = Place, Target = Place> {
  name: string;
  source: Source;
  adapter: Source | undefined;
  /** Absent if only the checksum is wanted. */
  target: Target | undefined;
}

export interface WorkerCalls<Source = Place, Target = Place> extends Member {
  /** Makes this the file of the calls that follow. Returns the buffers for parts that the worker can lend as a helper. */
  open(places: FilePlaces<Source, Target>): Promise<SharedArrayBuffer[]>;
  /** Takes the file to its end, apart from the commit. `sampled` has the source files of its samples, by name. */
  lead(
    job: FileJob,
    sampled: ReadonlyMap<string, Source>,
  ): Promise<StreamedFile>;
  /** Does nothing if the worker has finished that file. */
  addHelper(name: string, helper: number, buffers: SharedArrayBuffer[]): void;
}

/** What the main thread offers to a worker. It passes a lead's calls on to its helpers. */
export interface MainCalls<Credentials = unknown> {
  advance(bytes: number): void;
  credentialsOf(side: "source" | "target"): Promise<Credentials>;
  convertOn(helper: number, slot: number, range: Range): Promise<Converted>;
  sendOn(helper: number, part: Part): Promise<SentPart>;
}

/** The adapters of a worker. `credentials` asks the main thread for current ones. */
export interface Openers<Source, Target, Credentials> {
  reader(
    place: Source,
    credentials: () => Promise<Credentials>,
    order?: "any order",
  ): Promise<FileReader>;
  writer(
    place: Target,
    credentials: () => Promise<Credentials>,
  ): Promise<PartWriter>;
}

/** The most ranges of samples that a worker reads at once, in slots of their own. */
const SAMPLE_SLOTS = 4;

const discarding: PartWriter = {
  write: ({ position, crc32 }) => Promise.resolve({ position, crc32 }),
};

export function serveTransfers<Source, Target, Credentials>(
  port: MessagePort,
  limits: Limits,
  openers: Openers<Source, Target, Credentials>,
): void {
  const sampleSlots = Math.min(SAMPLE_SLOTS, limits.slots);
  const slots = new Slots(limits.slots + sampleSlots, limits.slotBytes);
  const buffers = Array.from(
    { length: limits.uploads },
    () => new SharedArrayBuffer(PART_BYTES),
  );
  let file: { name: string; reader: FileReader; writer: PartWriter };
  let factors: FactorReader | undefined;
  let stream: FileStream | undefined;
  let close: (() => void) | undefined;

  const credentials = (): Promise<Credentials> => main.credentialsOf("source");
  const convert = async (
    { name, reader }: { name: string; reader: FileReader },
    slot: number,
    range: Range,
  ): Promise<Converted> => {
    // A folder is read and written without waiting, which would keep this thread from its messages.
    await yieldToEvents();
    const input = slots.inputOf(slot, range);
    const [, read] = await Promise.all([
      reader.read(range.start, input),
      factors?.factorsFor(slot, range),
    ]);
    return slots.convert(input, range, name, read);
  };

  const calls: WorkerCalls<Source, Target> = {
    async open({ name, source, adapter, target }) {
      close?.();
      stream = undefined;
      factors ??=
        adapter &&
        new FactorReader(
          await openers.reader(adapter, credentials, "any order"),
        );
      const [reader, writer] = await Promise.all([
        openers.reader(source, credentials),
        target
          ? openers.writer(target, () => main.credentialsOf("target"))
          : discarding,
      ]);
      file = { name, reader, writer };
      close = once(() => [reader, writer].forEach((each) => each.close?.()));
      return buffers;
    },
    convert: (slot, range) => convert(file, slot, range),
    send: (part) => file.writer.write(part),
    async lead(job, sampled) {
      const readers = new Map(
        [...sampled].map(([name, place]) => [
          name,
          openers.reader(place, credentials),
        ]),
      );
      const sampler =
        job.folds &&
        new Sampler(job.folds, job.source.name, {
          slots: sampleSlots,
          slotBytes: limits.slotBytes,
          round: (values, dtype) => slots.round(values, dtype),
          convert: async (slot, name, range) =>
            convert(
              { name, reader: (await readers.get(name)) ?? file.reader },
              limits.slots + slot,
              range,
            ),
        });
      stream = new FileStream(job, {
        self: calls,
        limits,
        buffers,
        crc32: (bytes) => slots.crc32(bytes),
        onAdvance: (bytes) => void main.advance.asEvent(bytes),
        sampler,
      });
      const streamed = await stream.result;
      // A network disk may report a failed write only when the file is closed.
      close?.();
      for (const reader of readers.values()) {
        (await reader).close?.();
      }
      return streamed;
    },
    addHelper(name, helper, lent) {
      const member: Member = {
        convert: (slot, range) => main.convertOn(helper, slot, range),
        send: (part) => main.sendOn(helper, part),
      };
      if (file.name === name && !file.reader.isSequential) {
        stream?.addMember(member, lent);
      }
    },
  };
  const main = connectThread<MainCalls<Credentials>>(port, calls);
}
