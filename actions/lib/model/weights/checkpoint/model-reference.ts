import { basename } from "node:path";
import { compact, pick } from "es-toolkit";

export interface ModelReference {
  /** Org/Model, an s3:// URL, or a folder. */
  model_repo: string;
  revision?: string;
  subfolder?: string;
  /** An adapter's base, and where the tokenizer is, in any form that `parseModelReference` reads. */
  base_model?: string;
  base_revision?: string;
  tokenizer?: string;
}

/** The fields that name a source. */
export const SOURCE_FIELDS = ["model_repo", "base_model", "tokenizer"] as const;

/** Only the fields that say which model it is. */
export function referenceOf(model: ModelReference): ModelReference {
  return pick(model, [
    ...SOURCE_FIELDS,
    "revision",
    "subfolder",
    "base_revision",
  ]);
}

/** The sources that a reference names, with their fields. */
export function sourcesIn(
  model: Partial<ModelReference>,
): { field: (typeof SOURCE_FIELDS)[number]; text: string }[] {
  return SOURCE_FIELDS.flatMap((field) => {
    const text = model[field];
    return text === undefined ? [] : { field, text };
  });
}

const REPO = /^\w([\w.-]{0,94}\w)?\/\w([\w.-]{0,94}\w)?$/;
const HUB_URL =
  /^(?:(?:https?:\/\/)?(?:www\.)?(?:huggingface|hf)\.co\/|hf:\/\/)([^?#]*)/i;

/** Removes empty and "." segments from a subfolder. Returns undefined for the repo's root. */
export function normalizeSubfolder(
  subfolder: string | undefined,
): string | undefined {
  const segments = subfolder
    ?.split("/")
    .filter((segment) => segment !== "" && segment !== ".");
  return segments?.join("/") || undefined;
}

function parseHubPath(path: string): ModelReference | undefined {
  let segments: string[];
  try {
    segments = path.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return undefined;
  }
  const [owner = "", model = "", view, revision, ...rest] = segments;
  const model_repo = `${owner}/${model.replace(/\.git$/, "")}`;
  if (
    !REPO.test(model_repo) ||
    ["datasets", "spaces", "collections"].includes(owner) ||
    segments.some((segment) => segment.includes(".."))
  ) {
    return undefined;
  }
  if (view === undefined) {
    return { model_repo };
  }
  // A file's URL refers to the folder that contains the file.
  const folder =
    view === "tree" || view === "commit" ? rest : rest.slice(0, -1);
  return ["tree", "commit", "blob", "resolve"].includes(view)
    ? { model_repo, revision, subfolder: normalizeSubfolder(folder.join("/")) }
    : undefined;
}

function parseHubReference(text: string): ModelReference | undefined {
  const hubPath = HUB_URL.exec(text)?.[1];
  if (hubPath !== undefined) {
    return parseHubPath(hubPath);
  }
  const model_repo = text.replace(/\/$/, "");
  return REPO.test(model_repo) ? { model_repo } : undefined;
}

/** A prefix has at most 1,024 bytes in S3. One that has "." or ".." could leave what the policy allows. */
function parseBucketUrl(text: string): ModelReference | undefined {
  const [bucket = "", ...segments] = text
    .slice("s3://".length)
    .split("/")
    .filter(Boolean);
  const isValid =
    /^[a-z0-9][\w.-]{1,62}$/i.test(bucket) &&
    Buffer.byteLength(text) <= 1024 &&
    !segments.some((segment) => /^\.\.?$/.test(segment));
  return isValid
    ? { model_repo: `s3://${[bucket, ...segments].join("/")}` }
    : undefined;
}

/** Whether an s3:// URL is one of the prefixes, or lies below one. */
export function isUnder(url: string, prefixes: readonly string[]): boolean {
  const folderOf = (text: string): string =>
    `${parseBucketUrl(text)?.model_repo ?? text}/`;
  return prefixes.some((prefix) => folderOf(url).startsWith(folderOf(prefix)));
}

/** What the rest of Paddock needs to know about a kind of source. */
interface SourceTraits {
  parse: (text: string) => ModelReference | undefined;
  /** The name that a submission's id is made from. */
  idName: (modelRepo: string) => string;
  /** Whether the source can be read at an earlier commit. */
  hasRevisions: boolean;
  /** Whether the source is a path on the user's machine, which CI runners cannot read. */
  isLocal: boolean;
  /** Whether `policy.hub_owners` applies, and the quantized weights can be published. */
  isOnHub: boolean;
}

const SOURCES = {
  folder: {
    parse: (model_repo) => ({ model_repo }),
    idName: (path) => `local/${basename(path)}`,
    hasRevisions: false,
    isLocal: true,
    isOnHub: false,
  },
  bucket: {
    parse: parseBucketUrl,
    idName: (url) => url.slice("s3://".length).split("/").slice(-2).join("/"),
    hasRevisions: false,
    isLocal: false,
    isOnHub: false,
  },
  hub: {
    parse: parseHubReference,
    idName: (repo) => repo,
    hasRevisions: true,
    isLocal: false,
    isOnHub: true,
  },
} satisfies Record<string, SourceTraits>;

export type SourceKind = keyof typeof SOURCES;

/** The one place that decides what kind of source a `model_repo` is. */
export function sourceOf(
  modelRepo: string,
): SourceTraits & { kind: SourceKind } {
  const remote = /^s3:\/\//i.test(modelRepo) ? "bucket" : "hub";
  const kind = /^(\.{0,2}\/|\.{1,2}$)/.test(modelRepo) ? "folder" : remote;
  return { kind, ...SOURCES[kind] };
}

/** Reads Org/Model, a folder, an s3:// URL, or a Hub URL with any revision and subfolder in it. */
export function parseModelReference(text: string): ModelReference | undefined {
  return sourceOf(text).parse(text);
}

/** A checkpoint's step is the number that ends its path, and its run is the rest of that path. */
export function checkpointOf({ model_repo, subfolder }: ModelReference): {
  run: string;
  step: number | undefined;
} {
  const path = compact([model_repo, subfolder]).join("/");
  const [, run = path, step] = /^(.*\D)(\d{1,15})\/?$/s.exec(path) ?? [];
  return { run, step: step === undefined ? undefined : Number(step) };
}
