// Warnings about what was trained, but would not be served.

import { ADAPTER_CONFIG_FILE } from "../checkpoint/file-names.ts";
import { dimensionsOf } from "../checkpoint/architectures.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import type { ModelSource } from "../checkpoint/source.ts";
import { isExpert, moduleOf, placeOf } from "../checkpoint/tensor-names.ts";
import { type Module, commonName } from "./adapter-tensors.ts";
import type { LoraConfig } from "./lora-config.ts";

/** Each takes a request. */
const MOST_FOLDERS = 16;

/** Some trainers save the untouched base, and the adapter in a folder beside its files. */
export async function adaptersBelow({
  name,
  folders = [],
}: ModelSource): Promise<string[]> {
  for (const folder of folders.slice(0, MOST_FOLDERS)) {
    // A folder that cannot be listed is no reason to refuse the model.
    const names = await folder.list().catch((): string[] => []);
    if (names.includes(ADAPTER_CONFIG_FILE)) {
      return [
        `${name} has a LoRA adapter in its folder ${folder.name}, which is left out. Unless it is merged already, add that folder to subfolder.`,
      ];
    }
  }
  return [];
}

/** A run that is split among machines may save only one machine's layers. A pattern that might choose layers is not judged. */
export function missingModules(
  base: Checkpoint,
  modules: readonly Module[],
  { target_modules, exclude_modules, layers_to_transform }: LoraConfig,
): string[] {
  const present = new Set(modules.map(({ name }) => commonName(name)));
  const targets = Array.isArray(target_modules)
    ? target_modules
    : /\d/.test(target_modules ?? "")
      ? []
      : [...present].flatMap((name) => placeOf(name)?.name ?? []);
  if (typeof exclude_modules === "string") {
    return [];
  }
  const layers = [layers_to_transform ?? []].flat();
  const { num_hidden_layers = Infinity } = dimensionsOf(base.config);
  const missing = tensorsOf(base).find(({ name, shape }) => {
    const module = commonName(moduleOf(name));
    const { layer = Infinity } = placeOf(name) ?? {};
    const isNamed = (end: string): boolean =>
      `.${module}`.endsWith(`.${commonName(end)}`);
    return (
      shape.length === 2 &&
      layer < num_hidden_layers &&
      !isExpert(name) &&
      (layers.length === 0 || layers.includes(layer)) &&
      targets.some(isNamed) &&
      !exclude_modules?.some(isNamed) &&
      !present.has(module)
    );
  });
  return missing
    ? [
        `The adapter has no factors for ${moduleOf(missing.name)}, which its target_modules call for. If training was split among machines, gather all of the adapter before saving.`,
      ]
    : [];
}
