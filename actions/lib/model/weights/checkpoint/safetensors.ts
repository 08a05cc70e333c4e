import { orderBy, sortBy } from "es-toolkit";
import * as z from "zod";
import { InputError } from "#base/errors.ts";
import { MIB, roundUp } from "#base/units.ts";
import { DTYPE_BYTES, type Dtype } from "./dtypes.ts";
import {
  checkNotPointer,
  parseModelJson,
  type ModelSource,
  type SourceFile,
} from "./source.ts";

const LENGTH_BYTES = 8;
/** The limit of the reference implementation. */
const MAX_HEADER_BYTES = 100_000_000;
/** Large enough to read most headers in one request. */
const FIRST_READ_BYTES = MIB / 4;

export interface TensorSpec {
  name: string;
  dtype: Dtype;
  shape: readonly number[];
}

/** A tensor in a source file, under the name and dtype that it is to have. */
export interface SourceTensor extends TensorSpec {
  /** Set if the file holds it in another dtype. */
  storedAs?: Dtype;
  /** It is no part of the output. */
  isDropped?: boolean;
}

export interface Shard {
  file: SourceFile;
  /** Set if the output has another name than the file. */
  name?: string;
  /** The bytes before the first tensor. */
  headerBytes: number;
  /** In the file's order, with no gaps between them. */
  tensors: SourceTensor[];
}

export function elementsOf(tensor: TensorSpec): number {
  return tensor.shape.reduce((product, size) => product * size, 1);
}

export function bytesOf(tensor: TensorSpec): number {
  return elementsOf(tensor) * DTYPE_BYTES[tensor.dtype];
}

function isDtype(name: unknown): name is Dtype {
  return typeof name === "string" && Object.hasOwn(DTYPE_BYTES, name);
}

const count = z.int({ abort: true }).nonnegative({ abort: true });
const headerSchema = z
  .object({ __metadata__: z.unknown().optional() })
  .catchall(
    z.object({
      dtype: z.custom<Dtype>(isDtype, "unknown dtype"),
      shape: z.array(count),
      data_offsets: z.tuple([count, count]),
    }),
  );

function damaged(subject: string, cause: string): InputError {
  return new InputError(`${subject} ${cause}.`, {
    fix: "Save, upload or download that file again.",
  });
}

/** JSON.parse silently drops duplicate keys, so this scans the JSON text. */
function findDuplicateName(json: string): string | undefined {
  const names = new Set<string>();
  // Matches quotes and escapes one by one. A regex for whole strings can overflow the stack.
  const marks = /\\.|"(\s*:\s*\{)?/g;
  let start: number | undefined;
  for (const { 0: mark, 1: opensObject, index } of json.matchAll(marks)) {
    if (mark.startsWith("\\")) {
      continue;
    }
    if (start === undefined) {
      start = index + 1;
      continue;
    }
    if (opensObject !== undefined) {
      const name = json.slice(start, index);
      if (names.has(name)) {
        return name;
      }
      names.add(name);
    }
    start = undefined;
  }
  return undefined;
}

function parseHeader(
  json: string,
  dataBytes: number,
  subject: string,
): TensorSpec[] {
  const header = parseModelJson(json, headerSchema, `The header of ${subject}`);
  const duplicate = findDuplicateName(json);
  if (duplicate !== undefined) {
    throw damaged(subject, `holds the tensor ${duplicate} twice`);
  }
  const { __metadata__: _metadata, ...entries } = header;
  const inFileOrder = sortBy(Object.entries(entries), [
    ([, { data_offsets }]) => data_offsets[0],
    ([, { data_offsets }]) => data_offsets[1],
  ]);

  let position = 0;
  const tensors = inFileOrder.map(([name, { dtype, shape, data_offsets }]) => {
    const tensor = { name, dtype, shape };
    const [start, end] = data_offsets;
    if (end - start !== bytesOf(tensor)) {
      const declared = `the shape [${shape.join(", ")}] of ${dtype}`;
      throw damaged(
        subject,
        `gives ${name} ${declared}, which does not fit its ${end - start} bytes`,
      );
    }
    if (start !== position) {
      throw damaged(
        subject,
        `has ${start < position ? "an overlap" : "a gap"} before ${name}`,
      );
    }
    if (end > dataBytes) {
      throw damaged(
        subject,
        `is truncated: it ends before the last byte of ${name}`,
      );
    }
    position = end;
    return tensor;
  });
  if (position < dataBytes) {
    throw damaged(
      subject,
      `has ${dataBytes - position} bytes after its last tensor`,
    );
  }
  return tensors;
}

/** Reads and checks a file's header, and none of its weights. */
export async function readShard(
  source: ModelSource,
  file: SourceFile,
): Promise<Shard> {
  const subject = `${file.name} in ${source.name}`;
  if (file.size < LENGTH_BYTES) {
    throw damaged(subject, `is truncated: it has only ${file.size} bytes`);
  }
  let head = Buffer.from(
    await source.read(file, 0, Math.min(file.size, FIRST_READ_BYTES)),
  );
  checkNotPointer(head, subject, "the weights");
  const headerBytes = LENGTH_BYTES + Number(head.readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES) {
    throw damaged(
      subject,
      "is not a safetensors file: it declares a header of over 100 MB",
    );
  }
  if (headerBytes > file.size) {
    throw damaged(subject, "is truncated: it ends inside its header");
  }
  if (headerBytes > head.length) {
    head = Buffer.concat([
      head,
      await source.read(file, head.length, headerBytes - head.length),
    ]);
  }
  const json = head.toString("utf8", LENGTH_BYTES, headerBytes);
  return {
    file,
    headerBytes,
    tensors: parseHeader(json, file.size - headerBytes, subject),
  };
}

export interface FileLayout {
  header: Uint8Array;
  /** Where a tensor starts in the file. */
  positionOf: (tensor: TensorSpec) => number;
  size: number;
}

/**
 * Lays tensors out in the order given. torch can map a tensor only at a multiple of its
 * element size, and the format allows no padding, so tensors of odd sizes go last.
 */
export function layOutFile(tensors: readonly TensorSpec[]): FileLayout {
  const alignment = (tensor: TensorSpec): number =>
    bytesOf(tensor) % 8 === 0 ? 8 : DTYPE_BYTES[tensor.dtype];
  let dataBytes = 0;
  const starts = new Map<string, number>();
  const entries = orderBy(tensors, [alignment], ["desc"]).map((tensor) => {
    const { name, dtype, shape } = tensor;
    const start = dataBytes;
    starts.set(name, start);
    dataBytes += bytesOf(tensor);
    const entry = { dtype, shape, data_offsets: [start, dataBytes] };
    return `,${JSON.stringify(name)}:${JSON.stringify(entry)}`;
  });

  // Joined as text, since one object of a mixture of experts' many names is slow to build.
  const json = `{"__metadata__":{"format":"pt"}${entries.join("")}}`;
  const header = Buffer.alloc(
    LENGTH_BYTES + roundUp(Buffer.byteLength(json), 8),
    " ",
  );
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_BYTES));
  header.write(json, LENGTH_BYTES);
  return {
    header,
    positionOf: (tensor) =>
      header.length + (starts.get(tensor.name) ?? Number.NaN),
    size: header.length + dataBytes,
  };
}
