// Writes a repo through the Hub's own client, with Paddock's retries around each request.

import { Readable } from "node:stream";
import {
  HubApiError,
  commit as commitFiles,
  createRepo,
  modelInfo,
} from "@huggingface/hub";
import { type Dispatcher, request } from "undici";
import {
  PaddockError,
  PlatformError,
  TransientError,
  messageOf,
} from "../../base/errors.ts";
import {
  headerOf,
  isTransient,
  requestedWaitMs,
} from "../../base/io/http-reply.ts";
import { retry } from "../../base/retry.ts";
import { MINUTE_MS } from "../../base/units.ts";
import type { HubCommit } from "../../model/weights/transfer/publish.ts";
import { type HubAccess, dispatcherFor } from "./hub.ts";

const CONFLICT = 409;
/** The Hub checks every file of a commit before it answers. */
const ANSWER_LIMIT_MS = 10 * MINUTE_MS;

function sendOnce(
  hub: HubAccess,
  url: URL,
  init: RequestInit,
  signal: AbortSignal,
): Promise<Dispatcher.ResponseData> {
  const { method = "GET", body } = init;
  const headers = Object.fromEntries(new Headers(init.headers));
  if ("authorization" in headers) {
    headers["authorization"] = `Bearer ${hub.token}`;
  }
  const isBlob = body instanceof Blob;
  return request(url, {
    method,
    headers: isBlob
      ? { ...headers, "content-length": String(body.size) }
      : headers,
    body: isBlob
      ? Readable.from(body.stream(), { objectMode: false })
      : typeof body === "string"
        ? body
        : undefined,
    headersTimeout: isBlob ? undefined : ANSWER_LIMIT_MS,
    dispatcher: dispatcherFor(hub),
    signal,
  });
}

function fetchFor(
  hub: HubAccess,
  { onUploaded }: HubCommit,
  outer: AbortSignal,
): typeof fetch {
  return (input, init = {}) => {
    const url = new URL(input instanceof Request ? input.url : input);
    const signal = AbortSignal.any([outer, init.signal ?? outer]);
    const fix = "Check the network and the Hub's status.";
    const attempt = async (): Promise<Response> => {
      try {
        const reply = await sendOnce(hub, url, init, signal);
        const text = await reply.body.text();
        const status = reply.statusCode;
        if (isTransient(status)) {
          throw new TransientError(`${url.host} answered ${status}.`, {
            fix,
            waitMs: requestedWaitMs(reply),
          });
        }
        onUploaded(init.body instanceof Blob ? init.body.size : 0);
        const headers = ["content-type", "etag"].map(
          (name): [string, string] => [name, headerOf(reply, name) ?? ""],
        );
        return new Response(text || null, { status, headers });
      } catch (cause) {
        signal.throwIfAborted();
        throw cause instanceof PaddockError
          ? cause
          : new TransientError(
              `Could not write to ${url.host}: ${messageOf(cause)}.`,
              { fix, cause },
            );
      }
    };
    return retry(attempt, signal, init.body instanceof Blob ? "long" : "brief");
  };
}

/** Creates the repo unless it exists, and adds the files in one commit. */
export async function commitToHub(
  hub: HubAccess,
  commit: HubCommit,
  signal: AbortSignal,
): Promise<void> {
  const { repo, isPrivate, title, files } = commit;
  const fix = `Set HF_TOKEN to a token that may write to ${repo.split("/")[0]}.`;
  if (hub.token === undefined) {
    throw new PlatformError(`There is no token to publish ${repo} with.`, {
      fix,
    });
  }
  const client = {
    hubUrl: hub.endpoint,
    // The client refuses a mirror's tokens, so ours is put in as each request leaves.
    accessToken: "hf_",
    fetch: fetchFor(hub, commit, signal),
  };
  try {
    const visibility = isPrivate ? "private" : "public";
    await createRepo({ ...client, repo, visibility }).catch(
      (error: unknown) => {
        if (!(error instanceof HubApiError && error.statusCode === CONFLICT)) {
          throw error;
        }
      },
    );
    if (
      isPrivate &&
      !(await modelInfo({ ...client, name: repo, revision: "main" })).private
    ) {
      throw new PlatformError(`${repo} is public, and hub.private is true.`, {
        fix: "Make that repo private, or delete it.",
      });
    }
    await commitFiles({
      ...client,
      repo,
      title,
      parentCommit: await commit.parent(),
      operations: [...files].map(([path, content]) => ({
        operation: "addOrUpdate",
        path,
        content,
      })),
      // Xet cuts and hashes chunks in WebAssembly, on one thread. LFS sends the bytes as they are.
      useXet: false,
      abortSignal: signal,
    });
  } catch (cause) {
    if (!(cause instanceof HubApiError)) {
      throw cause;
    }
    const reason = cause.message.replace(/\.? URL: .*/s, "");
    throw new PlatformError(
      `The Hub refused to write ${repo} (status ${cause.statusCode}): ${reason}.`,
      {
        fix: [401, 403].includes(cause.statusCode)
          ? fix
          : "Mend that, then publish again.",
        cause,
      },
    );
  }
}
