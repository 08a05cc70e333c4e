import { posix } from "node:path";
import { listFiles, modelInfo } from "@huggingface/hub";
import { PlatformError } from "../../base/errors.ts";
import { headerOf } from "../../base/io/http-reply.ts";
import { SpareBuffers } from "../../base/io/spare-buffers.ts";
import { retry } from "../../base/retry.ts";
import type {
  ModelSource,
  SourceFile,
} from "../../model/weights/checkpoint/source.ts";
import { HubFile } from "./file.ts";
import { type HubAccess, getFromHub } from "./hub.ts";

export interface HubModel {
  repo: string;
  revision: string;
  subfolder?: string;
}

/** A `fetch` for the Hub's client, which has no retries and drops the headers from its errors. */
function fetchFor(
  hub: HubAccess,
  subject: string,
  signal: AbortSignal,
): typeof fetch {
  return (input) => {
    const url = new URL(input instanceof Request ? input.url : input);
    const attempt = (): Promise<Response> =>
      getFromHub({ hub, url, subject, signal }, async (reply) => {
        const link = headerOf(reply, "link");
        return Response.json(await reply.body.json(), {
          headers: link ? { link } : {},
        });
      });
    return retry(attempt, signal);
  };
}

async function resolveCommit(
  hub: HubAccess,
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
    hubUrl: hub.endpoint,
    fetch: fetchFor(hub, `${repo} at ${revision}`, signal),
  });
  if (!sha) {
    throw new PlatformError(
      `${hub.endpoint} gave no commit for ${repo} at ${revision}.`,
      {
        fix: "Check that HF_ENDPOINT names a Hugging Face Hub.",
      },
    );
  }
  return sha;
}

/** Resolves the revision once. Everything after that is read at its commit. */
export async function openHubSource(
  hub: HubAccess,
  model: HubModel,
  signal: AbortSignal,
): Promise<ModelSource> {
  const commit = await resolveCommit(hub, model, signal);
  const name = posix.join(model.repo, model.subfolder ?? "");
  const entries = listFiles({
    repo: { type: "model", name: model.repo },
    revision: commit,
    path: model.subfolder,
    hubUrl: hub.endpoint,
    fetch: fetchFor(hub, `${name} at ${model.revision}`, signal),
  });

  const buffers = new SpareBuffers(hub.limits.rangeBytes);
  const files = new Map<string, SourceFile & { remote: HubFile }>();
  let hasFolders = false;
  for await (const { type, path, size, lfs } of entries) {
    hasFolders ||= type === "directory";
    if (type === "file") {
      const fileName = posix.basename(path);
      const encodedPath = path.split("/").map(encodeURIComponent).join("/");
      const url = new URL(
        `${hub.endpoint}/${model.repo}/resolve/${commit}/${encodedPath}`,
      );
      const subject = `${fileName} in ${name}`;
      const remote = new HubFile({
        hub,
        buffers,
        url,
        subject,
        size,
        sha256: lfs?.oid,
      });
      files.set(fileName, { name: fileName, size, remote });
    }
  }
  const remoteOf = (file: SourceFile): HubFile => {
    const remote = files.get(file.name)?.remote;
    if (remote === undefined) {
      throw new RangeError(`${file.name} is not a file of ${name}`);
    }
    return remote;
  };

  return {
    name,
    files,
    hasFolders,
    knowsCommit: true,
    commit: () => Promise.resolve(commit),
    read: (file, start, length) =>
      remoteOf(file).read(start, new Uint8Array(length), signal),
    open: (file) => Promise.resolve(remoteOf(file).open(signal)),
  };
}
