/** Large buffers that pass from file to file. Left to the collector, they would double the peak. */
export class SpareBuffers {
  readonly #usualBytes: number;
  readonly #spare: ArrayBufferLike[] = [];

  constructor(usualBytes: number) {
    this.#usualBytes = usualBytes;
  }

  /** Its content is whatever it last held. */
  take(bytes: number): Uint8Array {
    const spare = this.#spare.pop();
    const fits = spare !== undefined && spare.byteLength >= bytes;
    return new Uint8Array(
      fits ? spare : new ArrayBuffer(Math.max(bytes, this.#usualBytes)),
      0,
      bytes,
    );
  }

  give({ buffer }: Uint8Array): void {
    this.#spare.push(buffer);
  }
}
