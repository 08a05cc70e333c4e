// Finds a model's sources, of which there are up to three: its own, an adapter's base, and the tokenizer's.

import { dirname, posix, resolve } from "node:path";
import { digestOf } from "#base/digest.ts";
import { InputError, TransientError } from "#base/errors.ts";
import { remember } from "#base/remember.ts";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_FILE,
  SHARD_INDEX_FILE,
  SINGLE_SHARD_FILE,
} from "../checkpoint/file-names.ts";
import {
  type ModelReference,
  isUnder,
  parseModelReference,
  sourceOf,
} from "../checkpoint/model-reference.ts";
import {
  type ModelSource,
  changedError,
  withCachedReads,
} from "../checkpoint/source.ts";
import { baseInConfig, setBase } from "./find-base.ts";
import { type Member, gather, hasTokenizer, pinsIn } from "./gather.ts";
import { readLoraConfig } from "./lora-config.ts";

export interface SourceOpener {
  open: (reference: ModelReference) => Promise<ModelSource>;
  /** The prefixes that the operator allows, if any. A checkpoint's parent folder must be among them too. */
  prefixes: readonly string[];
  /** The bases and tokenizers that are open already, since a run's checkpoints all have the same. */
  opened: Map<string, Promise<ModelSource>>;
}

/** Whether a model at its commit depends on more than one Hub repo or folder, or on a bucket. */
export function isGathered({ model_repo, revision }: ModelReference): boolean {
  const { base, tokenizer } = pinsIn(revision);
  return (
    (base ?? tokenizer) !== undefined || sourceOf(model_repo).kind === "bucket"
  );
}

function isAdapter({ files }: ModelSource): boolean {
  return (
    files.has(ADAPTER_CONFIG_FILE) &&
    !files.has(SINGLE_SHARD_FILE) &&
    !files.has(SHARD_INDEX_FILE)
  );
}

async function parentOf(
  { reference: { model_repo, subfolder }, source }: Member,
  prefixes: readonly string[],
): Promise<ModelReference | undefined> {
  const { kind } = sourceOf(model_repo);
  if (kind === "hub") {
    const revision = await source.commit([]);
    const above = posix.dirname(subfolder ?? ".");
    return subfolder
      ? { model_repo, revision, subfolder: above === "." ? undefined : above }
      : undefined;
  }
  if (kind === "folder") {
    return { model_repo: dirname(resolve(model_repo, subfolder ?? "")) };
  }
  const own = [model_repo, subfolder].filter(Boolean).join("/");
  const parent = parseModelReference(posix.dirname(own));
  const leavesPolicy =
    isUnder(own, prefixes) && !isUnder(parent?.model_repo ?? "", prefixes);
  return parent &&
    sourceOf(parent.model_repo).kind === "bucket" &&
    !leavesPolicy
    ? parent
    : undefined;
}

/** A parent folder that cannot be listed has no tokenizer to offer. */
function ifRefused(error: unknown): undefined {
  if (error instanceof TransientError) {
    throw error;
  }
  return undefined;
}

function parse(text: string, field: string): ModelReference {
  const reference = parseModelReference(text);
  if (reference === undefined) {
    throw new InputError(
      `${text} is not a folder, a Hub repo or an s3:// URL.`,
      {
        fix: "Name a folder that exists, Org/Model, a Hub URL or s3://bucket/prefix.",
        field,
      },
    );
  }
  return reference;
}

type Open = (
  role: Member["role"],
  reference: ModelReference,
) => Promise<Member>;

async function openBase(
  model: ModelReference,
  adapter: ModelSource,
  open: Open,
): Promise<Member> {
  await readLoraConfig(adapter);
  if (!adapter.files.has(ADAPTER_FILE)) {
    const pickle = adapter.files.has("adapter_model.bin")
      ? ", only a pickle, which can run code when loaded"
      : "";
    throw new InputError(
      `The adapter ${adapter.name} has no ${ADAPTER_FILE}${pickle}.`,
      {
        fix: "Save it as safetensors with save_pretrained().",
      },
    );
  }
  const named = model.base_model
    ? parse(model.base_model, "base_model")
    : await baseInConfig(adapter);
  const base = await open("base", {
    ...named,
    revision: model.base_revision ?? named.revision,
  }).catch((error: unknown) => {
    throw error instanceof InputError && !model.base_model
      ? Object.assign(error, {
          field: "base_model",
          fix: `${error.fix} It is the base that ${ADAPTER_CONFIG_FILE} names. To use another, set base_model or --base.`,
        })
      : error;
  });
  if (isAdapter(base.source)) {
    throw new InputError(
      `${base.source.name}, the base of ${adapter.name}, is itself an adapter.`,
      setBase("OWNER/MODEL"),
    );
  }
  return base;
}

/** Opens a model with all that it needs. If `revision` is a commit that this gave earlier, every source is as it was then. */
export async function openModel(
  model: ModelReference,
  opener: SourceOpener,
): Promise<ModelSource> {
  const pins = pinsIn(model.revision);
  const open: Open = async (role, named) => {
    const reference = { ...named, revision: pins[role] ?? named.revision };
    const source = await (role === "model"
      ? opener.open(reference)
      : remember(opener.opened, digestOf(reference), async () =>
          withCachedReads(await opener.open(reference)),
        ));
    return { role, reference, source };
  };
  const own = await open("model", model);
  const { name } = own.source;
  const base = isAdapter(own.source)
    ? await openBase(model, own.source, open)
    : undefined;
  if (base === undefined && (model.base_model ?? model.base_revision)) {
    throw new InputError(`${name} is not an adapter, so it has no base.`, {
      fix: "Remove base_model and base_revision, or --base.",
      field: "base_model",
    });
  }
  const openTokenizer = async (): Promise<Member | undefined> => {
    if (model.tokenizer) {
      return open("tokenizer", parse(model.tokenizer, "tokenizer"));
    }
    // A parent folder that has gained a tokenizer since the model was pinned must not replace the base's.
    const parent =
      pins.base && !pins.tokenizer
        ? undefined
        : await parentOf(own, opener.prefixes);
    const opening = parent && open("tokenizer", parent);
    const member = await (pins.tokenizer ? opening : opening?.catch(ifRefused));
    return member && hasTokenizer(member) ? member : undefined;
  };
  const tokenizer = hasTokenizer(own) ? undefined : await openTokenizer();
  if (tokenizer && !hasTokenizer(tokenizer)) {
    throw new InputError(`${tokenizer.source.name} has no tokenizer.json.`, {
      fix: "Name a model that has the tokenizer.",
      field: "tokenizer",
    });
  }
  if (pins.tokenizer && !tokenizer) {
    throw changedError(`The tokenizer of ${name}`);
  }
  if (!base && !tokenizer && sourceOf(model.model_repo).kind !== "bucket") {
    return own.source;
  }
  return gather({ own, base, tokenizer }, pins);
}
