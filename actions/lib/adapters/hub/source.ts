import { posix } from "node:path";
import { listFiles, modelInfo } from "@huggingface/hub";
import { PlatformError } from "#base/errors.ts";
import type {
  ModelSource,
  SourceFile,
} from "#model/weights/checkpoint/source.ts";
import { HubFile } from "./file.ts";
import type { Hub } from "./hub.ts";

export interface HubModel {
  repo: string;
  revision: string;
  subfolder?: string;
}

async function resolveCommit(
  hub: Hub,
  model: HubModel,
  signal: AbortSignal,
): Promise<string> {
  const { repo, revision } = model;
  if (/^[0-9a-f]{40}$/.test(revision)) {
    return revision;
  }
  const { sha } = await modelInfo({
    name: repo,
    revision,
    additionalFields: ["sha"],
    ...hub.client(`${repo} at ${revision}`, signal),
  });
  if (!sha) {
    throw new PlatformError(
      `${hub.access.endpoint} returned no commit for ${repo} at ${revision}.`,
      {
        fix: "Check that HF_ENDPOINT names a Hugging Face Hub.",
      },
    );
  }
  return sha;
}

/** Resolves the revision to a commit once, and reads every file at that commit. */
export async function openHubSource(
  hub: Hub,
  model: HubModel,
  signal: AbortSignal,
): Promise<ModelSource> {
  const commit = await resolveCommit(hub, model, signal);
  const name = posix.join(model.repo, model.subfolder ?? "");
  const entriesOf = (path: string | undefined): ReturnType<typeof listFiles> =>
    listFiles({
      repo: { type: "model", name: model.repo },
      revision: commit,
      path,
      ...hub.client(`${name} at ${model.revision}`, signal),
    });
  const namesIn = async (folder: string): Promise<string[]> => {
    const names: string[] = [];
    for await (const { path } of entriesOf(folder)) {
      names.push(posix.basename(path));
    }
    return names;
  };

  const files = new Map<string, SourceFile>();
  const remotes = new Map<string, HubFile>();
  const folders: ModelSource["folders"] = [];
  for await (const { type, path, size, lfs } of entriesOf(model.subfolder)) {
    const fileName = posix.basename(path);
    if (type === "directory") {
      folders.push({ name: fileName, list: () => namesIn(path) });
    } else if (type === "file") {
      const encodedPath = path.split("/").map(encodeURIComponent).join("/");
      const remote = new HubFile(hub, {
        kind: "hub",
        access: hub.access,
        url: `${hub.access.endpoint}/${model.repo}/resolve/${commit}/${encodedPath}`,
        subject: `${fileName} in ${name}`,
        size,
      });
      remotes.set(fileName, remote);
      files.set(fileName, { name: fileName, size, sha256: lfs?.oid });
    }
  }
  const remoteOf = (file: string): HubFile => {
    const remote = remotes.get(file);
    if (remote === undefined) {
      throw new RangeError(`${file} is not a file of ${name}`);
    }
    return remote;
  };

  return {
    name,
    files,
    folders,
    knowsCommit: true,
    commit: () => Promise.resolve(commit),
    read: (file, start, length) =>
      remoteOf(file.name).read(start, new Uint8Array(length), signal),
    addressOf: (file) => ({ place: remoteOf(file).place }),
  };
}
