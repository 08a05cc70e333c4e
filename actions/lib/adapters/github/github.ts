import { getOctokit } from "@actions/github";
import * as z from "zod";
import { withDeadline } from "../../base/deadline.ts";
import { PlatformError, TransientError, messageOf } from "../../base/errors.ts";
import { retry } from "../../base/retry.ts";
import { MINUTE_MS } from "../../base/units.ts";
import type { Change } from "../../pipeline/record/record.ts";

const REQUEST_LIMIT_MS = 30_000;
const LONGEST_HURRIED_WAIT_MS = 5000;
export const PAGE = { per_page: 100 } as const;

export interface GitHubAccess {
  apiUrl: string;
  serverUrl: string;
  /** As owner/name. */
  repository: string;
  token: string;
  /** Waits out a rate limit or an outage, because reporting is all that the job has to do. */
  isPatient: boolean;
}

const refusalSchema = z.object({
  status: z.int(),
  response: z.object({ headers: z.record(z.string(), z.unknown()) }),
});

/** How long GitHub wants us to wait, where it has limited our rate. */
function limitedForMs(
  headers: Record<string, unknown>,
  message: string,
): number | undefined {
  if (headers["retry-after"] !== undefined) {
    return Number(headers["retry-after"]) * 1000;
  }
  if (headers["x-ratelimit-remaining"] === "0") {
    return Math.max(
      0,
      Number(headers["x-ratelimit-reset"]) * 1000 - Date.now(),
    );
  }
  return /secondary rate limit/i.test(message) ? MINUTE_MS : undefined;
}

function explainGitHub(cause: unknown, action: string): PlatformError {
  const refusal = refusalSchema.safeParse(cause).data;
  const message = `Could not ${action}: ${messageOf(cause).replace(/\.$/, "")}.`;
  const waitMs = refusal && limitedForMs(refusal.response.headers, message);
  return refusal === undefined || refusal.status >= 500 || waitMs !== undefined
    ? new TransientError(message, { fix: "Try again later.", cause, waitMs })
    : new PlatformError(message, {
        fix: "Check the job's permissions.",
        cause,
      });
}

/** One repository's API, with Paddock's retries. */
export class GitHub {
  readonly api: ReturnType<typeof getOctokit>;
  readonly repo: { owner: string; repo: string };
  readonly #url: string;
  readonly #signal: AbortSignal;
  readonly #isPatient: boolean;
  #outage: { error: PlatformError; until: number } | undefined;

  constructor(
    { apiUrl, serverUrl, repository, token, isPatient }: GitHubAccess,
    signal: AbortSignal,
  ) {
    const [owner = "", repo = ""] = repository.split("/");
    this.api = getOctokit(token, { baseUrl: apiUrl });
    this.api.hook.before("request", (options) => {
      options.request = {
        ...options.request,
        signal: withDeadline(signal, REQUEST_LIMIT_MS),
      };
    });
    this.repo = { owner, repo };
    this.#url = `${serverUrl}/${repository}`;
    this.#signal = signal;
    this.#isPatient = isPatient;
  }

  /** `send` is repeated whole, so it must read before it creates: a lost reply may hide a success. */
  async call<T>(action: string, send: () => Promise<T>): Promise<T> {
    const attempt = async (): Promise<T> => {
      if (this.#outage && Date.now() < this.#outage.until) {
        throw this.#outage.error;
      }
      return send().catch((cause: unknown) => {
        this.#signal.throwIfAborted();
        const error = explainGitHub(cause, action);
        throw error instanceof TransientError &&
          error.waitMs > LONGEST_HURRIED_WAIT_MS
          ? this.#giveUp(error)
          : error;
      });
    };
    return retry(attempt, this.#signal).catch((error: unknown) => {
      throw error instanceof TransientError ? this.#giveUp(error) : error;
    });
  }

  /** A job that has GPUs to look after leaves GitHub alone for a while, and goes on. */
  #giveUp(cause: TransientError): PlatformError {
    if (this.#isPatient) {
      return cause;
    }
    const error = new PlatformError(cause.message, {
      fix: "The run's last job will catch up.",
      cause,
    });
    this.#outage = {
      error,
      until: Date.now() + Math.max(cause.waitMs, MINUTE_MS),
    };
    return error;
  }

  /** A run in a terminal has no page. */
  runUrl(run: string | undefined): string | undefined {
    return /^\d+$/.test(run ?? "")
      ? `${this.#url}/actions/runs/${run}`
      : undefined;
  }

  async hasEnded(run: string): Promise<boolean> {
    if (this.runUrl(run) === undefined) {
      return false;
    }
    const { data } = await this.call(`look up run ${run}`, () =>
      this.api.rest.actions.getWorkflowRun({
        ...this.repo,
        run_id: Number(run),
      }),
    );
    return data.status === "completed";
  }

  /** GitHub may not know for some seconds after the merge. */
  async mergedPull(
    commit: string,
  ): Promise<NonNullable<Change["pull"]> | undefined> {
    const { data } = await this.call(`find the pull request of ${commit}`, () =>
      this.api.rest.repos.listPullRequestsAssociatedWithCommit({
        ...this.repo,
        commit_sha: commit,
      }),
    );
    const pull = data.find(({ merged_at }) => merged_at);
    return pull && { number: pull.number, author: pull.user?.login ?? "ghost" };
  }

  async readPull(
    pull: number,
  ): Promise<{ isOpen: boolean; head: string; labels: string[] }> {
    const { data } = await this.call(`read pull request ${pull}`, () =>
      this.api.rest.pulls.get({ ...this.repo, pull_number: pull }),
    );
    return {
      isOpen: data.state === "open",
      head: data.head.sha,
      labels: data.labels.map(({ name }) => name),
    };
  }

  async mayWrite(username: string): Promise<boolean> {
    const { data } = await this.call(`look up the rights of ${username}`, () =>
      this.api.rest.repos.getCollaboratorPermissionLevel({
        ...this.repo,
        username,
      }),
    );
    return ["admin", "write"].includes(data.permission);
  }

  async removeLabel(pull: number, name: string): Promise<void> {
    await this.call(`take ${name} off pull request ${pull}`, () =>
      this.api.rest.issues
        .removeLabel({ ...this.repo, issue_number: pull, name })
        .catch((error: unknown) => {
          if (refusalSchema.safeParse(error).data?.status !== 404) {
            throw error;
          }
        }),
    );
  }

  async dispatch(workflow: string, branch: string): Promise<void> {
    await this.call(`start ${workflow}`, () =>
      this.api.rest.actions.createWorkflowDispatch({
        ...this.repo,
        workflow_id: workflow,
        ref: branch,
      }),
    );
  }
}
