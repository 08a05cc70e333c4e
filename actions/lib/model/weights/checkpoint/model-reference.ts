import { basename } from "node:path";

export interface ModelReference {
  /** Org/Model, or a folder. */
  model_repo: string;
  revision?: string;
  subfolder?: string;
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
  const kind = /^(\.{0,2}\/|\.{1,2}$)/.test(modelRepo) ? "folder" : "hub";
  return { kind, ...SOURCES[kind] };
}

/** Reads Org/Model, a folder, or a Hub URL with any revision and subfolder in it. */
export function parseModelReference(text: string): ModelReference | undefined {
  return sourceOf(text).parse(text);
}
