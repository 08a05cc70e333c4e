/** A pool of large buffers, reused between files. Leaving them to the garbage collector would double peak memory. */
export class BufferPool {
  readonly #minBytes: number;
  readonly #spare: ArrayBufferLike[] = [];

  constructor(minBytes: number) {
    this.#minBytes = minBytes;
  }

  /** The returned buffer is not zeroed. */
  take(bytes: number): Uint8Array {
    const spare = this.#spare.pop();
    const fits = spare !== undefined && spare.byteLength >= bytes;
    return new Uint8Array(
      fits ? spare : new ArrayBuffer(Math.max(bytes, this.#minBytes)),
      0,
      bytes,
    );
  }

  give({ buffer }: Uint8Array): void {
    this.#spare.push(buffer);
  }
}
