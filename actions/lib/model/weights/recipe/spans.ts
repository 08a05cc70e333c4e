// How a source file's bytes become output. Plain data, for a worker thread.

import type { FloatDtype } from "../checkpoint/dtypes.ts";
import type { Fold } from "../checkpoint/folds.ts";
import type { Update } from "../checkpoint/update.ts";

export interface Matrix {
  dtype: FloatDtype;
  rows: number;
  columns: number;
  tile: { rows: number; columns: number };
  codeBits: 4 | 8;
  /** Set for the balanced method. */
  hasZeroPoints?: boolean;
}

/** Output bytes and their position in the file. */
export interface Piece {
  position: number;
  bytes: Uint8Array;
}

interface Extent {
  /** For error messages. */
  name: string;
  bytes: number;
}

/** Changes a matrix row by row, or only its dtype, and passes it on to `next`. */
export interface MergeSpan extends Extent {
  action: "merge";
  from: FloatDtype;
  to: FloatDtype;
  columns: number;
  update?: Update;
  next: Span;
}

/** A run of a file's bytes, and what is done with it. */
export type Span =
  | MergeSpan
  | (Extent &
      (
        | { action: "replace"; piece?: Piece }
        | { action: "copy"; position: number; mustBeFinite?: FloatDtype }
        | {
            action: "quantize";
            matrix: Matrix;
            codesPosition: number;
            scalesPosition: number;
            zeroPointsPosition?: number;
            shape?: Piece;
          }
        | {
            action: "transpose";
            dtype: FloatDtype;
            rows: number;
            columns: number;
            parts: Span[];
          }
      ));

/** Rows of a tensor that are read ahead of the stream. A vector is one row. */
export interface Sample {
  name: string;
  dtype: FloatDtype;
  shape: readonly number[];
  /** The source file, and the tensor's position in it. */
  file: string;
  position: number;
  /** Turns the tensor's bytes into 32-bit floats, with any adapter merged. */
  span: Span;
  runs: { offset: number; length: number }[];
}

/** A fold of one layer, by its tensors. */
export interface FoldPlan extends Pick<Fold, "kind" | "normOffset"> {
  /** Set if its tensors are in several files, which must then have read the same samples. */
  sharedAs?: string;
  readers: string[];
  norm: Sample;
  /** The last reader, its bias, and how many of its rows give the values. */
  values: Sample;
  bias?: Sample;
  valueRows: number;
  output?: Sample;
  /** Heads of this size may share their values. */
  headSize: number;
}

export function samplesOf({ norm, values, bias, output }: FoldPlan): Sample[] {
  return [norm, values, bias ?? [], output ?? []].flat();
}
