// Generated LoRA adapters, in the files that PEFT writes.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { seededRandom } from "#base/statistics.ts";
import { type Model, type Tensor, writeShard } from "./models.ts";

/** An f32 tensor of small random values. */
export function adapterTensor(name: string, shape: number[]): Tensor {
  const random = seededRandom(name);
  const length = shape.reduce((a, b) => a * b, 1);
  const values = Float32Array.from({ length }, () => (random() - 0.5) / 8);
  return {
    name: `base_model.model.${name}`,
    dtype: "F32",
    shape,
    data: Buffer.from(values.buffer),
  };
}

/** Factors for every projection of a model. */
export function loraOf({ tensors }: Model, rank: number): Tensor[] {
  return tensors
    .filter(({ name }) => name.endsWith("_proj.weight"))
    .flatMap(({ name, shape: [rows = 0, columns = 0] }) => [
      adapterTensor(name.replace(/weight$/, "lora_A.weight"), [rank, columns]),
      adapterTensor(name.replace(/weight$/, "lora_B.weight"), [rows, rank]),
    ]);
}

export function writeAdapter(
  folder: string,
  tensors: readonly Tensor[],
  config: object,
): string {
  mkdirSync(folder, { recursive: true });
  writeShard(join(folder, "adapter_model.safetensors"), tensors);
  const target_modules = ["q", "k", "v", "o", "gate", "up", "down"].map(
    (name) => `${name}_proj`,
  );
  writeFileSync(
    join(folder, "adapter_config.json"),
    JSON.stringify({
      peft_type: "LORA",
      r: 4,
      lora_alpha: 8,
      target_modules,
      ...config,
    }),
  );
  return folder;
}
