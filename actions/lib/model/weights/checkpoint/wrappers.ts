// What is left in a checkpoint that was saved from inside a trainer's wrapper.

import { InputError } from "#base/errors.ts";
import type { TensorSpec } from "./safetensors.ts";

/** Of torch.compile, DDP, FSDP, activation checkpointing and PEFT. */
const IN_NAMES =
  /^(module|base_model\.model)\.|(?<=^|\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\./;
const IN_CLASSES =
  /^(FSDP|PeftModel|OptimizedModule|DeepSpeedEngine|\w*DataParallel)/;

export const GATHER =
  "Gather the weights before saving: a save from sharded training can leave them flat or empty.";

export function isUngathered(
  { shape }: TensorSpec,
  expected: readonly number[],
): boolean {
  return shape.length < expected.length || shape.includes(0);
}

export function checkWrappers(
  model: string,
  tensorNames: readonly string[],
  architecture = "",
): void {
  for (const name of tensorNames) {
    const [wrapper] = IN_NAMES.exec(name) ?? [];
    if (wrapper) {
      throw new InputError(
        `${model} has "${wrapper}" in its tensors' names, such as ${name}, so an engine would load none of them.`,
        {
          fix: "Save the model itself, not the wrapper that compiled or trained it.",
        },
      );
    }
  }
  const [wrapper] = IN_CLASSES.exec(architecture) ?? [];
  if (wrapper) {
    const own =
      wrapper === "FSDP"
        ? architecture.slice(wrapper.length)
        : "the model's own class";
    throw new InputError(
      `${model} has the architecture ${architecture}, which ${wrapper} left, and no engine knows.`,
      { fix: `Write ${own} under architectures in config.json.` },
    );
  }
}
