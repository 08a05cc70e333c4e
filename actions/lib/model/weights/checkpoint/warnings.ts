import { layerOf } from "./architectures.ts";
import { tensorsOf, type Checkpoint } from "./checkpoint.ts";
import { dimensionsOf } from "./model-config.ts";

/** Warns of a readable checkpoint that is probably not the model that its author intended. */
export function checkpointWarnings(checkpoint: Checkpoint): string[] {
  const { num_hidden_layers, vocab_size, hidden_size, intermediate_size } =
    dimensionsOf(checkpoint.config);
  const tensors = tensorsOf(checkpoint);
  const mismatches: string[] = [];

  const layers = new Set(tensors.flatMap(({ name }) => layerOf(name) ?? []))
    .size;
  if (layers > 0 && layers < (num_hidden_layers ?? 0)) {
    mismatches.push(
      `${checkpoint.name} holds ${layers} of the ${num_hidden_layers} layers in its config`,
    );
  }

  const expectations = [
    {
      pattern: /(embed_tokens|lm_head)\.weight$/,
      shape: [vocab_size, hidden_size],
    },
    {
      pattern: /model\.layers\.\d+\.mlp\.(gate|up)_proj\.weight$/,
      shape: [intermediate_size, hidden_size],
    },
  ];
  for (const { pattern, shape } of checkpoint.prior ? [] : expectations) {
    const mismatched = tensors.find(
      (tensor) =>
        pattern.test(tensor.name) &&
        shape.some(
          (size, axis) => size !== undefined && size !== tensor.shape[axis],
        ),
    );
    if (mismatched) {
      const expected = shape.map((size) => size ?? "any").join(", ");
      mismatches.push(
        `${mismatched.name} has the shape [${mismatched.shape.join(", ")}] where the config gives [${expected}]`,
      );
    }
  }

  const warnings = mismatches.map(
    (mismatch) =>
      `${mismatch}, so an engine may refuse the model. Check that config.json belongs to these weights.`,
  );
  if (checkpoint.hasAdapter) {
    warnings.push(
      `${checkpoint.name} also holds a LoRA adapter, which is left out. To serve it, merge it with PEFT's merge_and_unload().`,
    );
  }
  return warnings;
}
