export interface ModelReference {
  /** Org/Model, or a folder. */
  model_repo: string;
  revision?: string;
  subfolder?: string;
}

const REPO = /^\w([\w.-]{0,94}\w)?\/\w([\w.-]{0,94}\w)?$/;
const HUB_URL =
  /^(?:(?:https?:\/\/)?(?:www\.)?(?:huggingface|hf)\.co\/|hf:\/\/)([^?#]*)/i;

export function isFolder(modelRepo: string): boolean {
  return /^(\.{0,2}\/|\.{1,2}$)/.test(modelRepo);
}

/** A subfolder without its idle slashes and dots, or undefined for the top of the repo. */
export function normalizeSubfolder(
  subfolder: string | undefined,
): string | undefined {
  const steps = subfolder
    ?.split("/")
    .filter((step) => step !== "" && step !== ".");
  return steps?.join("/") || undefined;
}

function parseHubPath(path: string): ModelReference | undefined {
  let steps: string[];
  try {
    steps = path.split("/").filter(Boolean).map(decodeURIComponent);
  } catch {
    return undefined;
  }
  const [owner = "", model = "", view, revision, ...rest] = steps;
  const model_repo = `${owner}/${model.replace(/\.git$/, "")}`;
  if (
    !REPO.test(model_repo) ||
    ["datasets", "spaces", "collections"].includes(owner) ||
    steps.some((step) => step.includes(".."))
  ) {
    return undefined;
  }
  if (view === undefined) {
    return { model_repo };
  }
  // The address of a file stands for the folder that holds it.
  const folder =
    view === "tree" || view === "commit" ? rest : rest.slice(0, -1);
  return ["tree", "commit", "blob", "resolve"].includes(view)
    ? { model_repo, revision, subfolder: normalizeSubfolder(folder.join("/")) }
    : undefined;
}

/** Reads Org/Model, a folder, or a Hub URL with any revision and subfolder in it. */
export function parseModelReference(text: string): ModelReference | undefined {
  if (isFolder(text)) {
    return { model_repo: text };
  }
  const hubPath = HUB_URL.exec(text)?.[1];
  if (hubPath !== undefined) {
    return parseHubPath(hubPath);
  }
  const model_repo = text.replace(/\/$/, "");
  return REPO.test(model_repo) ? { model_repo } : undefined;
}
