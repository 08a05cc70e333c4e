import { hash } from "node:crypto";
import { sourceOf } from "#model/weights/checkpoint/model-reference.ts";

const MAX_STEM_LENGTH = 29;

/** A submission id without its version, derived as Chaiverse does. A folder counts as `local/<its name>`. */
export function idStem(modelRepo: string): string {
  const name = sourceOf(modelRepo).idName(modelRepo);
  const slug = name.toLowerCase().replaceAll(/[^a-z0-9]/gu, "-");
  if (slug.length <= MAX_STEM_LENGTH) {
    return slug;
  }
  const suffix = String(BigInt(`0x${hash("sha256", name)}`) % 100_000n);
  return `${slug.slice(0, MAX_STEM_LENGTH - 1 - suffix.length)}_${suffix}`;
}

export function submissionId(stem: string, version: number): string {
  return `${stem}_v${version}`;
}

export function isVersionId(id: string): boolean {
  return /_v\d+$/.test(id);
}

export function parseId(id: string): { stem: string; version: number } {
  const cut = id.lastIndexOf("_v");
  return { stem: id.slice(0, cut), version: Number(id.slice(cut + 2)) };
}
