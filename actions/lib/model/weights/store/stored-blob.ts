import { buffer } from "node:stream/consumers";
import { MIB } from "#base/units.ts";
import type { WeightStore } from "./store.ts";

const READ_BYTES = 4 * MIB;

/** A Blob that lazily reads part of a stored file. @huggingface/hub only uploads Blobs. */
export class StoredBlob extends Blob {
  readonly #store: WeightStore;
  readonly #name: string;
  readonly #start: number;

  constructor(store: WeightStore, name: string, size: number, start = 0) {
    super([]);
    this.#store = store;
    this.#name = name;
    this.#start = start;
    Object.defineProperty(this, "size", { value: size });
  }

  override slice(start = 0, end = this.size): Blob {
    const size = Math.max(0, Math.min(end, this.size) - start);
    return new StoredBlob(this.#store, this.#name, size, this.#start + start);
  }

  override stream(): ReadableStream<Uint8Array<ArrayBuffer>> {
    const end = this.#start + this.size;
    let position = this.#start;
    return new ReadableStream({
      pull: async (controller) => {
        if (position === end) {
          return controller.close();
        }
        const from = position;
        position = Math.min(end, from + READ_BYTES);
        const bytes = await this.#store.read(this.#name, from, position);
        controller.enqueue(new Uint8Array(bytes));
      },
    });
  }

  override async arrayBuffer(): Promise<ArrayBuffer> {
    return new Uint8Array(await buffer(this.stream())).buffer;
  }
}
