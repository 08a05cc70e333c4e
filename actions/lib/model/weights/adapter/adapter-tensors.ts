// The tensors in adapter_model.safetensors, and the base's tensors that they belong to.

import { InputError } from "#base/errors.ts";
import { isFloat } from "../checkpoint/dtypes.ts";
import {
  type Shard,
  type TensorSpec,
  bytesOf,
  elementsOf,
} from "../checkpoint/safetensors.ts";
import { innerName } from "../checkpoint/tensor-names.ts";
import type { Run } from "../checkpoint/update.ts";
import { GATHER, isUngathered } from "../checkpoint/wrappers.ts";
import { MERGE_YOURSELF } from "./lora-config.ts";

const ROLES = {
  "lora_A.weight": "a",
  "lora_B.weight": "b",
  "lora_B.bias": "bias",
  lora_embedding_A: "embeddingA",
  lora_embedding_B: "embeddingB",
  lora_magnitude_vector: "magnitudes",
  "lora_magnitude_vector.weight": "magnitudes",
  "token_adapter.trainable_tokens_delta": "rows",
} as const;

export interface AdapterTensor extends TensorSpec {
  run: Run;
}

/** What the adapter holds for one module. `name` is the module's, as PEFT loaded it. */
export type Module = { name: string; sample: AdapterTensor } & Partial<
  Record<(typeof ROLES)[keyof typeof ROLES], AdapterTensor>
>;

export const PEFT_PREFIX = /^base_model\.model\./;
/** transformers renames these as it loads a model. */
const RENAMINGS: [RegExp, string][] = [
  [/^blocks\./, "layers."],
  [/^vision_tower\.vision_model\./, "vision_tower."],
  [/\.block_sparse_moe\./, ".mlp."],
  [/\.w1\./, ".gate_proj."],
  [/\.w2\./, ".down_proj."],
  [/\.w3\./, ".up_proj."],
];

/** A name that is the same for a tensor as stored, as loaded, and as PEFT wraps it. */
export function commonName(name: string): string {
  return RENAMINGS.reduce(
    (renamed, [pattern, replacement]) => renamed.replace(pattern, replacement),
    innerName(
      name
        .replace(PEFT_PREFIX, "")
        .replaceAll(/\.(base_layer|token_adapter|modules_to_save)(?=\.)/g, ""),
    ),
  );
}

export function adapterError(
  tensor: TensorSpec,
  cause: string,
  fix = MERGE_YOURSELF,
): InputError {
  return new InputError(`The adapter's tensor ${tensor.name} ${cause}.`, {
    fix,
  });
}

const OTHER_BASE =
  "Check that base_model is the model that the adapter was trained on.";

export function unmatchedError(tensor: TensorSpec): InputError {
  return adapterError(tensor, "matches nothing in the base", OTHER_BASE);
}

export function checkShape(
  tensor: TensorSpec,
  expected: readonly number[],
): void {
  if (tensor.shape.join() !== expected.join()) {
    throw adapterError(
      tensor,
      `has the shape [${tensor.shape.join(", ")}], where the base and the adapter's config call for [${expected.join(", ")}]`,
      isUngathered(tensor, expected) ? GATHER : OTHER_BASE,
    );
  }
}

/** Sorts the file's tensors into those of each LoRA module, and those that replace a tensor of the base. */
export function sortTensors({ headerBytes, tensors }: Shard): {
  modules: Module[];
  replacements: TensorSpec[];
} {
  const modules = new Map<string, Module>();
  const replacements: TensorSpec[] = [];
  let position = headerBytes;
  for (const tensor of tensors) {
    const { dtype } = tensor;
    const [suffix, role] =
      Object.entries(ROLES).find(([end]) => tensor.name.endsWith(`.${end}`)) ??
      [];
    if (suffix === undefined || role === undefined) {
      // After a resize, PEFT also saves the untrained original of a saved module.
      replacements.push(
        ...(tensor.name.includes(".original_module.") ? [] : [tensor]),
      );
    } else if (isFloat(dtype)) {
      const name = tensor.name
        .slice(0, -suffix.length - 1)
        .replace(PEFT_PREFIX, "");
      const sample = {
        ...tensor,
        run: { position, dtype, length: elementsOf(tensor) },
      };
      modules.set(name, { name, sample, ...modules.get(name), [role]: sample });
    } else {
      throw adapterError(tensor, `is ${dtype}, not bf16, f16 or f32`);
    }
    position += bytesOf(tensor);
  }
  const seen = new Map<string, Module>();
  for (const module of modules.values()) {
    const twin = seen.get(commonName(module.name));
    if (twin) {
      throw adapterError(
        module.sample,
        `is for the same module as ${twin.sample.name}, which would be changed twice`,
        "Load the adapter with PEFT, and save it again.",
      );
    }
    seen.set(commonName(module.name), module);
  }
  return { modules: [...modules.values()], replacements };
}
