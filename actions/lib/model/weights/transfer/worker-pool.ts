// The main thread's side of the workers.

import { Worker } from "node:worker_threads";
import { maxBy } from "es-toolkit";
import { assetPath } from "#base/assets.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import { type Remote, connectThread } from "#base/io/threads.ts";
import type { Address } from "../checkpoint/source.ts";
import type { FilePlan } from "../recipe/plan-shard.ts";
import { samplesOf } from "../recipe/spans.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import type { FileWriter } from "../store/store.ts";
import type { StreamedFile } from "./file-stream.ts";
import type { MainCalls, WorkerCalls } from "./worker.ts";

/** A worker makes little garbage, so a larger young generation would only take memory. */
const YOUNG_GENERATION_MIB = 3;

export class LostWorkerError extends PlatformError {}

/** A file that a worker leads. */
interface OpenFile {
  name: string;
  source: Address;
  /** For its source, its samples or the adapter. A model's buckets all take the same. */
  credentials: Address["credentials"];
  writer: Promise<FileWriter | undefined>;
  lead: number;
  members: number;
  bytesLeft: number;
  /** Resolves once the lead can take helpers. */
  opened: Promise<unknown>;
  result: Promise<StreamedFile>;
}

/** Workers are numbered from 0. */
export class WorkerPool {
  readonly #limits: Limits;
  readonly #adapter: Address | undefined;
  readonly #onAdvance: (bytes: number) => void;
  readonly #threads: { thread: Worker; calls: Remote<WorkerCalls> }[];
  /** The file that each worker leads or helps with. */
  readonly #files = new Map<number, OpenFile>();
  readonly #stopping = new AbortController();

  constructor(
    limits: Limits,
    adapter: Address | undefined,
    onAdvance: (bytes: number) => void,
  ) {
    this.#limits = limits;
    this.#adapter = adapter;
    this.#onAdvance = onAdvance;
    this.#threads = Array.from({ length: limits.workers }, (_, worker) => {
      const thread = new Worker(assetPath("transfer-worker.js"), {
        resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MIB },
      });
      thread.postMessage(limits);
      const lose = (cause: string): void =>
        this.stop(
          new LostWorkerError(`A worker thread ended: ${cause}.`, {
            fix: "Run again. If it ran out of memory, lower transfer.workers.",
          }),
        );
      thread.on("error", (error) => lose(messageOf(error)));
      thread.on("exit", (status) => lose(`status ${status}`));
      return { thread, calls: connectThread(thread, this.#callsFor(worker)) };
    });
  }

  /** Aborted with the first reason for which the pool was stopped. */
  get stopped(): AbortSignal {
    return this.#stopping.signal;
  }

  #calls(worker: number): Remote<WorkerCalls> {
    const calls = this.#threads[worker]?.calls;
    if (calls === undefined) {
      throw new RangeError(`There is no worker ${worker}`);
    }
    return calls;
  }

  #callsFor(worker: number): MainCalls {
    return {
      advance: (bytes) => {
        const file = this.#files.get(worker);
        if (file) {
          file.bytesLeft -= bytes;
        }
        this.#onAdvance(bytes);
      },
      credentialsOf: async (side) => {
        const file = this.#files.get(worker);
        const credentials =
          side === "source"
            ? file?.credentials
            : (await file?.writer)?.address.credentials;
        return credentials?.();
      },
      convertOn: (helper, slot, range) =>
        this.#calls(helper).convert(slot, range),
      sendOn: (helper, part) => this.#calls(helper).send(part),
    };
  }

  async #open(
    worker: number,
    { name, source, writer }: Pick<OpenFile, "name" | "source" | "writer">,
  ): Promise<SharedArrayBuffer[]> {
    const target = (await writer)?.address.place;
    return this.#calls(worker).open({
      name,
      source: source.place,
      adapter: this.#adapter?.place,
      target,
    });
  }

  /** Has a worker take a file to its end, apart from the commit. Others can join before `writer` exists. */
  lead(
    lead: number,
    plan: FilePlan,
    addressOf: (name: string) => Address,
    writer: OpenFile["writer"],
  ): Promise<StreamedFile> {
    const source = addressOf(plan.source.name);
    const samples = plan.folds?.flatMap(samplesOf) ?? [];
    const others = new Map(samples.map(({ file }) => [file, addressOf(file)]));
    const credentials = [source, this.#adapter, ...others.values()].find(
      (address) => address?.credentials,
    )?.credentials;
    const sampled = new Map(
      [...others].map(([name, { place }]) => [name, place]),
    );
    const file = {
      name: plan.name,
      source,
      credentials,
      writer,
      lead,
      members: 1,
    };
    const opened = this.#open(lead, file);
    const result = Promise.all([writer, opened]).then(([target]) =>
      this.#calls(lead).lead(
        { ...plan, partBytes: target?.partBytes },
        sampled,
      ),
    );
    const bytesLeft = plan.source.size;
    this.#files.set(lead, { ...file, bytesLeft, opened, result });
    return result;
  }

  /** Helps with the file that has the most left for each member, and then the next, until none has enough left. */
  async help(helper: number): Promise<void> {
    const { slots, slotBytes } = this.#limits;
    const shareOf = (file: OpenFile): number => file.bytesLeft / file.members;
    for (;;) {
      const file = maxBy([...this.#files.values()], shareOf);
      if (file === undefined || shareOf(file) <= slots * slotBytes) {
        return;
      }
      file.members += 1;
      this.#files.set(helper, file);
      const [buffers] = await Promise.all([
        this.#open(helper, file),
        file.opened,
      ]);
      await this.#calls(file.lead).addHelper(file.name, helper, buffers);
      await file.result;
    }
  }

  /** Makes every call fail, and ends the threads with their connections and files. */
  stop(reason?: unknown): void {
    this.#stopping.abort(reason);
    for (const { thread, calls } of this.#threads) {
      calls.$close();
      void thread.terminate();
    }
  }

  async ended(): Promise<void> {
    await Promise.all(this.#threads.map(({ thread }) => thread.terminate()));
  }
}
