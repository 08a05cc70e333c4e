import { createHash } from "node:crypto";
import {
  createReadStream,
  existsSync,
  readFileSync,
  readdirSync,
  statSync,
} from "node:fs";
import type { ServerResponse } from "node:http";
import { join, posix } from "node:path";
import { sendJson, serve } from "./http.ts";
import { startHubWrites, type Repo } from "./hub-writes.ts";
import { relay } from "./relay.ts";

const PAGE_SIZE = 3;

/** Overrides the reply to a download, or returns false for the normal reply. */
export type Fault = (
  response: ServerResponse,
  file: { whole: Buffer; start: number; end: number },
) => boolean;

/**
 * A Hub with Org/Model and whatever is published on it. Weights come from a second host, as on the real one.
 * Without `hashes` it never reads a file whole, so that sparse files can be of any size.
 */
export async function startHub(folder: string, { hashes = true } = {}) {
  const repos = new Map<string, Repo>();
  const ages = new Map<string, number>();
  const ageOf = (path: string) => ages.get(path) ?? 0;
  const hub = {
    /** The repos other than Org/Model. */
    repos,
    writes: await startHubWrites(repos),
    commit: "a".repeat(40),
    gated: false,
    /** Commits that a force push has taken away. */
    lost: [] as string[],
    faults: [] as Fault[],
    requests: [] as {
      host: "hub" | "cdn";
      path: string;
      authorization?: string;
    }[],
    env: { HF_ENDPOINT: "" },
    /** Where it redirects downloads to. */
    cdn: "",
    /** Ends the life of every address that a file has been redirected to so far. */
    expire: (path: string) => void ages.set(path, ageOf(path) + 1),
  };

  const sendRange = (
    response: ServerResponse,
    file: string,
    range: string | undefined,
    fault?: Fault,
  ) => {
    const { size } = statSync(file);
    const [start = 0, last = size - 1] =
      range?.match(/\d+/g)?.map(Number) ?? [];
    if (
      !fault?.(response, { whole: readFileSync(file), start, end: last + 1 })
    ) {
      const length = { "content-length": Math.min(size, last + 1) - start };
      response.writeHead(
        range ? 206 : 200,
        range
          ? { ...length, "content-range": `bytes ${start}-${last}/${size}` }
          : length,
      );
      relay(
        createReadStream(file, { start, end: Math.max(start, last) }),
        response,
      );
    }
  };
  hub.cdn = await serve(({ url = "", headers }, response) => {
    hub.requests.push({
      host: "cdn",
      path: url,
      authorization: headers.authorization,
    });
    const { pathname, searchParams } = new URL(url, hub.cdn);
    const bound = searchParams.get("range");
    if (
      Number(searchParams.get("age")) !== ageOf(pathname.slice(1)) ||
      (bound && bound !== headers.range)
    ) {
      response.writeHead(403).end();
      return;
    }
    const root = repos.get(searchParams.get("repo") ?? "")?.folder ?? folder;
    sendRange(
      response,
      join(root, pathname),
      headers.range,
      hub.faults.shift(),
    );
  });

  const sendTree = (
    response: ServerResponse,
    url: URL,
    root: string,
    subfolder: string,
  ) => {
    const all = readdirSync(join(root, subfolder), { withFileTypes: true });
    const end = Number(url.searchParams.get("cursor")) + PAGE_SIZE;
    const entries = all.slice(end - PAGE_SIZE, end).map((entry) => {
      const path = posix.join(subfolder, entry.name);
      const file = join(root, path);
      const lfs =
        hashes && path.endsWith(".safetensors")
          ? {
              oid: createHash("sha256")
                .update(readFileSync(file))
                .digest("hex"),
            }
          : undefined;
      return {
        type: entry.isFile() ? "file" : "directory",
        path,
        size: entry.isFile() ? statSync(file).size : 0,
        lfs,
      };
    });
    if (end < all.length) {
      response.setHeader(
        "link",
        `<${url.origin}${url.pathname}?cursor=${end}>; rel="next"`,
      );
    }
    sendJson(response, entries);
  };

  hub.env.HF_ENDPOINT = await serve((request, response) => {
    const url = new URL(request.url ?? "", hub.env.HF_ENDPOINT);
    hub.requests.push({
      host: "hub",
      path: url.pathname,
      authorization: request.headers.authorization,
    });
    const refuse = (status: number, code: string) =>
      response.writeHead(status, { "x-error-code": code }).end();
    const [, name = "", route, revision = "", path = ""] =
      /^(?:\/api\/models)?\/([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(
        url.pathname,
      ) ?? [];
    const repo = repos.get(name);
    const isHidden = repo?.isPrivate && !request.headers.authorization;
    const root = name === "Org/Model" ? folder : repo?.folder;
    if (request.method === "POST") {
      void hub.writes.handle(request, response);
    } else if (root === undefined || isHidden) {
      refuse(401, "RepoNotFound");
    } else if (
      hub.lost.includes(revision) ||
      (revision !== "main" && !/^[0-9a-f]{40}$/.test(revision))
    ) {
      refuse(404, "RevisionNotFound");
    } else if (route === "revision") {
      sendJson(response, {
        id: name,
        private: repo?.isPrivate,
        sha:
          revision === "main"
            ? (repo?.commits.at(-1)?.sha ?? hub.commit)
            : revision,
      });
    } else if (!existsSync(join(root, path))) {
      refuse(404, "EntryNotFound");
    } else if (route === "tree") {
      sendTree(response, url, root, path);
    } else if (hub.gated) {
      refuse(403, "GatedRepo");
    } else if (path.endsWith(".safetensors")) {
      // An address is bound to the Range that it was asked for with.
      const query = new URLSearchParams({
        repo: name,
        range: request.headers.range ?? "",
        age: String(ageOf(path)),
      });
      const location = `${hub.cdn}/${path}?${query}`;
      response.writeHead(302, { location }).end();
    } else {
      sendRange(response, join(root, path), request.headers.range);
    }
  });
  return hub;
}
