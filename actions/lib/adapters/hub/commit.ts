// Commits files to a Hub repo with @huggingface/hub.

import {
  HubApiError,
  commit as commitFiles,
  createRepo,
  modelInfo,
} from "@huggingface/hub";
import { PlatformError } from "#base/errors.ts";
import type { HubCommit } from "#model/weights/transfer/publish.ts";
import type { Hub } from "./hub.ts";

const CONFLICT = 409;

/** Creates the repo unless it exists, and adds the files in one commit. */
export async function commitToHub(
  hub: Hub,
  commit: HubCommit,
  signal: AbortSignal,
): Promise<void> {
  const { repo, isPrivate, title, files } = commit;
  const fix = `Set HF_TOKEN to a token that may write to ${repo.split("/")[0]}.`;
  if (hub.access.token === undefined) {
    throw new PlatformError(`Cannot publish ${repo} without a Hub token.`, {
      fix,
    });
  }
  const client = {
    ...hub.client(repo, signal, commit.onUploaded),
    // A placeholder, since the client rejects a mirror's token format. `Hub` adds the real token.
    accessToken: "hf_",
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
      // Xet chunks and hashes in WebAssembly on one thread. LFS uploads the bytes unprocessed.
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
          : "Fix the problem that the Hub reports, then publish again.",
        cause,
      },
    );
  }
}
