// What a tensor's name says about it. Each family, and each version of transformers, nests its modules differently.

const OUTER_MODULES = /^(?:model\.|language_model\.|backbone\.){0,3}/;
const LAYER = /^(?:layers|blocks)\.(\d+)\.(.+)$/;
const TOWER =
  /(?:^|\.)(vision_tower|vision_model|vision_embedder|visual|audio_tower|embed_vision|embed_audio|multi_modal_projector|mm_projector)\./;

/** The name without the modules that wrap the language model. */
export function innerName(tensorName: string): string {
  return tensorName.replace(OUTER_MODULES, "");
}

/** The language model's layer that holds a tensor, and the tensor's name within that layer. */
export function placeOf(
  tensorName: string,
): { layer: number; name: string } | undefined {
  const [, layer, name] = LAYER.exec(innerName(tensorName)) ?? [];
  return name === undefined ? undefined : { layer: Number(layer), name };
}

/** The part of a multimodal model, other than the language model, that holds a tensor. */
export function towerOf(tensorName: string): string | undefined {
  return TOWER.exec(tensorName)?.[1];
}

export function moduleOf(tensorName: string): string {
  return tensorName.replace(/\.weight$/, "");
}

export function isEmbedding(tensorName: string): boolean {
  return /^(embed_tokens|embeddings)\.weight$/.test(innerName(tensorName));
}

export function isHead(tensorName: string): boolean {
  return innerName(tensorName) === "lm_head.weight";
}

/** The output head's name, in a model whose embedding has this name. */
export function headBeside(embeddingName: string): string {
  const [wrapper = ""] = /^language_model\./.exec(embeddingName) ?? [];
  return `${wrapper}lm_head.weight`;
}

/** Tensor parallelism splits these projections by columns, and the others by rows. */
export function isSplitByColumns(tensorName: string): boolean {
  return /\.(o_proj|down_proj|w2|mixer\.out_proj)\.\w+$/.test(tensorName);
}

export function isExpert(tensorName: string): boolean {
  return /\.experts\.\d+\./.test(tensorName);
}

/** Unlike `isExpert`, also true where one tensor holds all of a layer's experts. */
export function isAmongExperts(name: string): boolean {
  return name.includes(".experts.");
}
