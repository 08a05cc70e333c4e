// One file's way, on the worker that leads it. Members download, convert and send. The lead alone hashes.

import { createHash } from "node:crypto";
import { type Range, rangesOf } from "../kernels/ranges.ts";
import type { FilePlan } from "../recipe/plan-shard.ts";
import type { Limits } from "../recipe/transfer-limits.ts";
import { FileChecksum } from "../store/file-checksum.ts";
import type { Part, SentPart } from "../store/store.ts";
import type { StoredFile } from "../store/weights-index.ts";
import type { Converted } from "../kernels/slots.ts";
import type { Sampler } from "./sampler.ts";
import { type FullPart, PartBuilder } from "./parts.ts";

/** A worker on the file: the lead, or a helper. */
export interface Member {
  convert(slot: number, range: Range): Promise<Converted>;
  send(part: Part): Promise<SentPart>;
}

export interface FileJob extends FilePlan {
  partBytes: number | undefined;
}

export interface StreamedFile {
  /** Of the source, if it lists one to compare with. */
  sha256: string | undefined;
  /** Of the output. */
  crc32: string;
  parts: SentPart[];
  samples: StoredFile["samples"];
  /** An adapter has changed a weight in the file. */
  hasChanged: boolean;
}

interface Lead {
  self: Member;
  limits: Limits;
  buffers: SharedArrayBuffer[];
  crc32: (bytes: Uint8Array) => number;
  onAdvance: (bytes: number) => void;
  sampler: Sampler | undefined;
}

export class FileStream {
  /** Rejects at the first failure. Other work goes on until the thread is ended. */
  readonly result: Promise<StreamedFile>;
  readonly #lead: Lead;
  readonly #ranges: Generator<Range, undefined>;
  readonly #hash;
  readonly #checksum: FileChecksum;
  readonly #builder: PartBuilder | undefined;
  readonly #sent: SentPart[] = [];
  /** Each member once for each further upload that it may start. */
  readonly #senders: Member[] = [];
  #onSenderFree: (() => void) | undefined;
  /** Settles when the latest range has been hashed and passed on. */
  #lastTurn = Promise.resolve();
  #tasks = 0;
  #hasChanged = false;
  #end: { resolve: () => void; reject: (error: unknown) => void } | undefined;

  constructor({ size, source, spans, partBytes }: FileJob, lead: Lead) {
    this.#lead = lead;
    this.#ranges = rangesOf(spans, lead.limits.slotBytes);
    this.#hash = source.sha256 ? createHash("sha256") : undefined;
    this.#checksum = new FileChecksum(size);
    this.#builder = partBytes
      ? new PartBuilder(size, partBytes, lead.buffers)
      : undefined;
    this.result = new Promise<void>((resolve, reject) => {
      this.#end = { resolve, reject };
    }).then(() => ({
      sha256: this.#hash?.digest("hex"),
      crc32: this.#checksum.hex,
      parts: this.#sent,
      hasChanged: this.#hasChanged,
      samples: lead.sampler?.finish(),
    }));
    this.addMember(lead.self, []);
  }

  addMember(member: Member, buffers: readonly SharedArrayBuffer[]): void {
    const { slots, uploads } = this.#lead.limits;
    this.#builder?.reuse(buffers);
    for (let upload = 0; upload < uploads; upload += 1) {
      this.#freeSender(member);
    }
    for (let slot = 0; slot < slots; slot += 1) {
      this.#track(this.#runSlot(member, slot));
    }
  }

  #track(task: Promise<void>): void {
    this.#tasks += 1;
    task.then(
      () => (this.#tasks -= 1) === 0 && this.#end?.resolve(),
      (error: unknown) => this.#end?.reject(error),
    );
  }

  async #runSlot(member: Member, slot: number): Promise<void> {
    for (let range; (range = this.#ranges.next().value);) {
      const { start } = range;
      const completed = Promise.resolve(
        this.#lead.sampler?.complete(range) ?? range,
      );
      this.#lastTurn = Promise.all([
        completed.then((whole) => member.convert(slot, whole)),
        this.#lastTurn,
      ]).then(([converted]) => this.#passOn(start, converted));
      await this.#lastTurn;
    }
  }

  async #passOn(
    start: number,
    { input, pieces, hasChanged }: Converted,
  ): Promise<void> {
    const { self, crc32, onAdvance, sampler } = this.#lead;
    this.#hasChanged ||= hasChanged;
    sampler?.see(start, input);
    this.#hash?.update(input);
    for (const piece of pieces) {
      this.#checksum.add(piece.position, piece.bytes.length, piece.crc32);
      if (this.#builder === undefined) {
        // A file system takes one write to a file at a time, so helpers would only wait for each other.
        await self.send(piece);
      }
      for (const part of this.#builder?.add(piece, crc32) ?? []) {
        this.#track(this.#send(await this.#takeSender(), part));
      }
    }
    onAdvance(input.length);
  }

  async #takeSender(): Promise<Member> {
    for (;;) {
      const sender = this.#senders.shift();
      if (sender) {
        return sender;
      }
      await new Promise<void>((resolve) => (this.#onSenderFree = resolve));
    }
  }

  #freeSender(sender: Member): void {
    this.#senders.push(sender);
    this.#onSenderFree?.();
  }

  async #send(sender: Member, part: FullPart): Promise<void> {
    this.#sent.push(await sender.send(part));
    this.#builder?.reuse([part.bytes.buffer]);
    this.#freeSender(sender);
  }
}
