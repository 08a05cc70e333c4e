// Works out how an adapter is served on its base, or why it cannot be.

import { sumBy } from "es-toolkit";
import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { InputError } from "#base/errors.ts";
import { formatBytes } from "#base/format.ts";
import { remember } from "#base/remember.ts";
import { GIB } from "#base/units.ts";
import {
  DEFINITION_FILE,
  readTokenizerConfig,
} from "#model/prompt/tokenizer.ts";
import {
  type SharedAdapter,
  UnshareableError,
  adapterFilesOf,
  checkShareable,
} from "#model/weights/adapter/shared-adapter.ts";
import {
  type Checkpoint,
  readWholeModel,
} from "#model/weights/checkpoint/checkpoint.ts";
import type { ModelReference } from "#model/weights/checkpoint/model-reference.ts";
import {
  type ModelSource,
  readJson,
} from "#model/weights/checkpoint/source.ts";
import { weightsName } from "#model/weights/recipe/recipe.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Preflight } from "../record/preflight-schema.ts";

export interface Sharing {
  /** The base, whose weights are the ones that are stored and served. */
  origin: ModelReference;
  source: ModelSource;
  checkpoint: Checkpoint;
  adapter: NonNullable<Preflight["adapter"]>;
  slot: SharedAdapter["slot"];
}

const definitionSchema = z.object({
  model: z.object({ vocab: z.unknown() }),
  added_tokens: z
    .array(z.object({ id: z.int(), content: z.string() }))
    .default([]),
});
const summaries = new WeakMap<ModelSource, Promise<Record<string, unknown>>>();

/** What decides a prompt's tokens. A trainer saves the tokenizer anew, with its own padding, so equal bytes cannot be asked for. */
function summaryOf(source: ModelSource): Promise<Record<string, unknown>> {
  return remember(summaries, source, async () => {
    const { chatTemplate, specialTokens } = await readTokenizerConfig(source);
    const definition = await readJson(
      source,
      DEFINITION_FILE,
      definitionSchema,
    );
    return {
      tokenizer: definition,
      "chat template": chatTemplate?.trim(),
      bos_token: specialTokens["bos_token"],
      eos_token: specialTokens["eos_token"],
    };
  });
}

/** Where a model's tokenizer is best read: a run's shared adapters all have that of their base, which is then loaded once. */
export function promptSourceOf(
  { adapter }: ModelSubmission,
  source: ModelSource,
): ModelSource {
  const base = adapter && source.parts?.base;
  return base?.files.has(DEFINITION_FILE) ? base : source;
}

/** Throws unless `source` is an adapter. */
export async function partsOf(
  source: ModelSource,
): Promise<NonNullable<ModelSource["parts"]> & { origin: ModelReference }> {
  const origin = await source.pinnedBase?.();
  if (source.parts === undefined || origin === undefined) {
    throw new InputError(
      `${source.name} is not an adapter, so it has no base to share.`,
      {
        fix: "Remove the field adapter.",
        field: "adapter",
      },
    );
  }
  return { ...source.parts, origin };
}

/** `cluster` is absent on this machine. */
export async function planSharing(
  { subfolder, quantization }: ModelSubmission,
  model: ModelSource,
  cluster: Cluster | undefined,
): Promise<Sharing> {
  const { adapter, base, origin } = await partsOf(model);
  const checkpoint = await readWholeModel(base);
  const { rank, slot } = await checkShareable(adapter, checkpoint);
  const [own, theirs] = [await summaryOf(model), await summaryOf(base)];
  const changed = Object.keys(own).find(
    (key) => !isDeepStrictEqual(own[key], theirs[key]),
  );
  if (changed !== undefined) {
    throw new UnshareableError(model.name, `its ${changed} is not the base's`);
  }
  if (quantization.method === "awq" || quantization.method === "balanced") {
    throw new UnshareableError(
      model.name,
      `${quantization.method} rescales the base's columns, so the adapter would no longer fit them`,
    );
  }
  if (
    cluster?.loader === "initializer" &&
    cluster.initializer_from === "kserve"
  ) {
    throw new UnshareableError(
      model.name,
      "a pod fetches shared adapters itself, and on this cluster only KServe's initializer can read the store",
      "Or ask the operator for initializer_from: paddock, with read-only keys in the cluster's store_secret or a role on its service_account.",
    );
  }
  const { files, commit } = await adapterFilesOf(adapter, subfolder);
  const bytes = sumBy(files, ({ size }) => size);
  if (cluster && bytes > cluster.adapter_disk_gib * GIB) {
    throw new UnshareableError(
      model.name,
      `it has ${formatBytes(bytes)}, and the cluster's adapter_disk_gib is ${cluster.adapter_disk_gib}`,
    );
  }
  const name = weightsName({ commit }, { mode: "none" });
  return {
    origin,
    source: base,
    checkpoint,
    adapter: { name, bytes, rank },
    slot,
  };
}
