// The Hub's routes that write a repo: create, preupload, LFS in one piece or in parts, and commit.

import { createHash } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { sendJson, serve } from "./http.ts";
import { scratchFolder, writeFile } from "./paddock.ts";

const PART_BYTES = 300_000;

export interface Repo {
  folder: string;
  isPrivate: boolean;
  /** Oldest first. The first commit is the one that the Hub makes with a new repo. */
  commits: { sha: string; title: string }[];
}

function digest(algorithm: string, content: Buffer | string) {
  return createHash(algorithm).update(content).digest("hex");
}

export function newRepo(isPrivate = true): Repo {
  const folder = scratchFolder();
  writeFile(folder, ".gitattributes", "*.safetensors filter=lfs\n");
  const sha = digest("sha1", folder);
  return { folder, isPrivate, commits: [{ sha, title: "initial commit" }] };
}

export async function startHubWrites(repos: Map<string, Repo>) {
  const parts = new Map<string, Buffer>();
  const large = new Map<string, Buffer>();
  const writes = {
    /** Statuses for the next uploads of large files. */
    refusals: [] as number[],
    /** Commits wait for this. */
    gate: Promise.resolve(),
    isReadOnly: false,
    handle,
  };

  const storage = await serve(async (request, response) => {
    const [, oid = "", part] = (request.url ?? "").split("/");
    const body = await buffer(request);
    const refusal = request.headers.authorization
      ? 400
      : writes.refusals.shift();
    if (refusal) {
      return response.writeHead(refusal).end();
    }
    if (part !== undefined) {
      parts.set(digest("md5", body), body);
      return response.writeHead(200, { etag: digest("md5", body) }).end();
    }
    const whole =
      request.method === "PUT"
        ? body
        : Buffer.concat(
            JSON.parse(body.toString()).parts.map(({ etag = "" }) =>
              parts.get(etag),
            ),
          );
    large.set(digest("sha256", whole), whole);
    return response.writeHead(large.has(oid) ? 200 : 400).end();
  });

  function uploadOf({ oid = "", size = 0 }) {
    const urls = Array.from(
      { length: Math.ceil(size / PART_BYTES) },
      (_, index) => [index + 1, `${storage}/${oid}/${index + 1}`],
    );
    const header =
      urls.length > 1
        ? { chunk_size: String(PART_BYTES), ...Object.fromEntries(urls) }
        : undefined;
    const upload = { href: `${storage}/${oid}`, header };
    return { oid, size, actions: large.has(oid) ? undefined : { upload } };
  }

  async function commit(repo: Repo, body: string, response: ServerResponse) {
    await writes.gate;
    const [header, ...files] = body
      .split("\n")
      .map((line) => JSON.parse(line).value);
    if (
      header.parentCommit &&
      header.parentCommit !== repo.commits.at(-1)?.sha
    ) {
      return sendJson(response, { error: "A commit has happened since" }, 412);
    }
    if (files.some(({ oid }) => oid && !large.has(oid))) {
      return sendJson(response, { error: "An LFS file is missing" }, 400);
    }
    for (const { path, oid, content } of files) {
      writeFile(
        repo.folder,
        path,
        large.get(oid) ?? Buffer.from(content, "base64"),
      );
    }
    const sha = digest("sha1", body);
    repo.commits.push({ sha, title: header.summary });
    return sendJson(response, { commitOid: sha, commitUrl: "" });
  }

  async function handle(request: IncomingMessage, response: ServerResponse) {
    const body = (await buffer(request)).toString();
    if (writes.isReadOnly || !request.headers.authorization) {
      return sendJson(response, { error: "You don't have the rights" }, 403);
    }
    if (request.url === "/api/repos/create") {
      const { organization, name, visibility } = JSON.parse(body);
      if (repos.has(`${organization}/${name}`)) {
        return sendJson(response, { error: "You already created it" }, 409);
      }
      repos.set(`${organization}/${name}`, newRepo(visibility === "private"));
      return sendJson(response, { url: "" });
    }
    const [, name = "", route] =
      /^(?:\/api\/models)?\/(.+?)(?:\.git)?\/(preupload|commit|info\/lfs)\//.exec(
        request.url ?? "",
      ) ?? [];
    const repo = repos.get(name);
    if (repo === undefined) {
      return sendJson(response, { error: "Repository not found" }, 404);
    }
    if (route === "commit") {
      return commit(repo, body, response);
    }
    const { files, objects } = JSON.parse(body);
    return sendJson(
      response,
      route === "preupload"
        ? {
            files: files.map(({ path = "" }) => ({
              path,
              uploadMode: path.endsWith(".safetensors") ? "lfs" : "regular",
            })),
          }
        : { objects: objects.map(uploadOf) },
    );
  }

  return writes;
}
