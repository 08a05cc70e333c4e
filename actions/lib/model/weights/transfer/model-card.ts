import { stringify } from "yaml";
import { code, document, table } from "#base/documents/markdown.ts";
import { describeRecipe } from "../recipe/recipe.ts";
import { INDEX_FILE, type WeightsIndex } from "../store/weights-index.ts";

/** The README of weights that are published on the Hub. */
export function modelCard({ origin, recipe }: WeightsIndex): string {
  const { model_repo, commit = "", subfolder } = origin;
  const { calibration, iterations } = recipe.engine ?? {};
  const metadata = stringify({
    base_model: model_repo,
    base_model_relation: "quantized",
    library_name: "transformers",
    tags: ["compressed-tensors", "vllm", "paddock", recipe.mode],
  });
  const facts = [
    ["Origin", code(model_repo)],
    ["Commit", code(commit)],
    subfolder && ["Subfolder", code(subfolder)],
    ["Recipe", describeRecipe(recipe)],
    [
      "Calibration",
      calibration
        ? `at most ${calibration.samples} samples of ${calibration.sample_tokens} tokens, from data with the hash ${code(calibration.sha256)}`
        : "none",
    ],
    iterations && ["Iterations", String(iterations)],
  ].filter((fact) => Array.isArray(fact));
  return document([
    `---\n${metadata}---`,
    `# ${code(model_repo)} as ${recipe.mode}`,
    "Paddock quantized this model to the compressed-tensors format. The licence and terms of its origin apply.",
    table(facts),
    `${code(INDEX_FILE)} holds the same facts, and each file's checksum. Paddock reuses this repo only if the files still match it.`,
  ]);
}
