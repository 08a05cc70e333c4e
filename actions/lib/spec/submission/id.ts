import { createHash } from "node:crypto";
import { sourceOf } from "#model/weights/checkpoint/model-reference.ts";

const LONGEST_STEM = 29;

/** Chaiverse's stem of `Org/Model`. A folder counts as `local/<its name>`. */
export function idStem(modelRepo: string): string {
  const name = sourceOf(modelRepo).idName(modelRepo);
  const slug = name.toLowerCase().replaceAll(/[^a-z0-9]/gu, "-");
  if (slug.length <= LONGEST_STEM) {
    return slug;
  }
  const hash = String(
    BigInt(`0x${createHash("sha256").update(name).digest("hex")}`) % 100_000n,
  );
  return `${slug.slice(0, LONGEST_STEM - 1 - hash.length)}_${hash}`;
}

export function submissionId(stem: string, version: number): string {
  return `${stem}_v${version}`;
}

export function parseId(id: string): { stem: string; version: number } {
  const cut = id.lastIndexOf("_v");
  return { stem: id.slice(0, cut), version: Number(id.slice(cut + 2)) };
}
