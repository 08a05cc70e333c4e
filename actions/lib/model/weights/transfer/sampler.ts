// Reads the balanced method's samples ahead of a file's stream, and holds them against the bytes that the stream verifies.

import { crc32 } from "node:zlib";
import { compact, noop, sortBy } from "es-toolkit";
import { digestOf } from "#base/digest.ts";
import { PlatformError } from "#base/errors.ts";
import { type Balance, type Sampled, balancesOf } from "../kernels/balance.ts";
import { type Range, rangesOf } from "../kernels/ranges.ts";
import { type FoldPlan, type Sample, samplesOf } from "../recipe/spans.ts";
import type { Converted } from "../kernels/slots.ts";

export interface SampleTools extends Pick<Sampled, "round"> {
  slots: number;
  slotBytes: number;
  /** Reads a range of any source file into one of the slots, and converts it. */
  convert: (slot: number, file: string, range: Range) => Promise<Converted>;
}

interface Read {
  sample: Sample;
  range: Range;
}

/** In the order of each file, as a server that ignores Range needs. Other files come first, since they hold the ends of this one's layers. */
function readsOf(
  folds: readonly FoldPlan[],
  own: string,
  slotBytes: number,
): Read[] {
  const samples = sortBy(folds.flatMap(samplesOf), [
    ({ file }) => file === own,
    "position",
  ]);
  return samples.flatMap((sample) =>
    sample.runs.flatMap(({ offset, length: bytes }) =>
      Array.from(rangesOf([{ ...sample.span, bytes }], slotBytes), (range) => ({
        sample,
        range: {
          start: sample.position + offset + range.start,
          length: range.length,
          blocks: range.blocks.map((block) => ({
            ...block,
            offset: offset + block.offset,
          })),
        },
      })),
    ),
  );
}

/** Row by row, so that the totals do not depend on how the rows were cut into ranges. */
function addRows(
  totals: Float64Array,
  values: Float32Array,
  isVector: boolean,
): void {
  for (let start = 0; start < values.length; start += totals.length) {
    for (let column = 0; column < totals.length; column += 1) {
      const value = values[start + column] ?? 0;
      totals[column] =
        (totals[column] ?? 0) + (isVector ? value : Math.sqrt(Math.abs(value)));
    }
  }
}

export class Sampler {
  readonly #folds: readonly FoldPlan[];
  readonly #file: string;
  readonly #reads: Read[];
  readonly #totals = new Map<Sample, Float64Array>();
  /** The CRC-32 of each sample as it was read ahead, and as the stream has had it. */
  readonly #ahead = new Map<Sample, number>();
  readonly #streamed = new Map<Sample, number>();
  /** By the name of each tensor, the balances of its fold. */
  readonly #balances = new Map<string, Promise<Map<string, Balance>>>();
  #lastRange: Promise<unknown> = Promise.resolve();

  /** Starts reading. `file` is the source file of the stream. */
  constructor(folds: readonly FoldPlan[], file: string, tools: SampleTools) {
    const { slots, slotBytes, convert, round } = tools;
    this.#folds = folds;
    this.#file = file;
    this.#reads = readsOf(folds, file, slotBytes);
    const turns: Promise<void>[] = [];
    const ends = new Map<Sample, Promise<void>>();
    for (const [index, { sample, range }] of this.#reads.entries()) {
      const converted = Promise.resolve(turns[index - slots]).then(() =>
        convert(index % slots, sample.file, range),
      );
      const turn = Promise.all([converted, turns.at(-1)]).then(([rows]) =>
        this.#add(sample, rows),
      );
      turns.push(turn);
      ends.set(sample, turn);
    }
    for (const fold of folds) {
      const samples = samplesOf(fold);
      const balances = Promise.all(
        samples.flatMap((one) => ends.get(one) ?? []),
      ).then(() => {
        const found = balancesOf(fold, {
          round,
          totalsOf: (one) => this.#totalsOf(one),
        });
        samples.forEach((one) => this.#totals.delete(one));
        return found;
      });
      // The stream reports a failure, when it comes to the fold.
      balances.catch(noop);
      for (const name of [...fold.readers, ...samples.map((one) => one.name)]) {
        this.#balances.set(name, balances);
      }
    }
  }

  #totalsOf(sample: Sample): Float64Array {
    const totals =
      this.#totals.get(sample) ?? new Float64Array(sample.shape.at(-1) ?? 1);
    this.#totals.set(sample, totals);
    return totals;
  }

  #add(sample: Sample, { input, pieces }: Converted): void {
    this.#ahead.set(sample, crc32(input, this.#ahead.get(sample)));
    for (const { bytes } of pieces) {
      const values = new Float32Array(
        bytes.buffer,
        bytes.byteOffset,
        bytes.length / 4,
      );
      addRows(this.#totalsOf(sample), values, sample.shape.length === 1);
    }
  }

  /** The range with its balances, once they are known. Ranges come back in the order of the calls. */
  complete(range: Range): Promise<Range> {
    const entries = range.blocks.map(
      async ({ span: { name } }) =>
        [name, (await this.#balances.get(name))?.get(name)] as const,
    );
    const completed = Promise.all([Promise.all(entries), this.#lastRange]).then(
      ([balances]) => ({ ...range, balances: new Map(balances) }),
    );
    this.#lastRange = completed;
    return completed;
  }

  /** Takes the stream's bytes, in order. */
  see(start: number, input: Uint8Array): void {
    for (const { sample, range } of this.#reads) {
      const from = Math.max(range.start - start, 0);
      const to = Math.min(range.start + range.length - start, input.length);
      if (sample.file === this.#file && from < to) {
        this.#streamed.set(
          sample,
          crc32(input.subarray(from, to), this.#streamed.get(sample)),
        );
      }
    }
  }

  /** Throws unless the stream has had the bytes that were sampled. Returns a digest of each fold's samples that other files also depend on. */
  finish(): Record<string, string> | undefined {
    for (const [sample, checksum] of this.#streamed) {
      if (checksum !== this.#ahead.get(sample)) {
        throw new PlatformError(
          `Two reads of ${sample.name} in ${sample.file} gave different bytes.`,
          {
            fix: "Run again. If it persists, a mirror or a proxy holds a damaged copy, or the file is being written.",
          },
        );
      }
    }
    const shared = compact(
      this.#folds.map(
        (fold) =>
          fold.sharedAs &&
          ([
            fold.sharedAs,
            digestOf(samplesOf(fold).map((one) => this.#ahead.get(one))).slice(
              0,
              16,
            ),
          ] as const),
      ),
    );
    return shared.length > 0 ? Object.fromEntries(shared) : undefined;
  }
}
