import Bottleneck from "bottleneck";
import { Octokit, RequestError } from "octokit";
import { EnvHttpProxyAgent, fetch } from "undici";
import { withDeadline } from "#base/deadline.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import type { Proxies } from "#base/io/http-reply.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Change } from "#pipeline/record/record.ts";

const REQUEST_LIMIT_MS = 30_000;
const RETRIES = 5;
/** The longest rate limit that is waited out. */
const LONGEST_WAIT_S = { patient: 900, hurried: 5 };
export const PAGE = { per_page: 100 } as const;
/** For a request whose repeat would create a second object, if only the reply was lost. */
export const ONCE = { request: { retries: 0 } } as const;

export interface GitHubAccess {
  apiUrl: string;
  serverUrl: string;
  /** As owner/name. */
  repository: string;
  token: string;
  proxies: Proxies;
  /** The job only reports, so it can space out its writes and wait for a rate limit to end. */
  isPatient: boolean;
}

/** The status with which GitHub refused a call. */
export function refusedWith(error: unknown): number | undefined {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause instanceof RequestError ? cause.status : undefined;
}

/** One repository's API. Octokit retries, throttles and pages. */
export class GitHub {
  readonly api: Octokit;
  readonly repo: { owner: string; repo: string };
  readonly #url: string;
  readonly #signal: AbortSignal;
  readonly #isPatient: boolean;
  /** No request is sent until then, so that GitHub cannot hold up a deployment. */
  #pausedUntil = 0;

  constructor(
    { apiUrl, serverUrl, repository, token, proxies, isPatient }: GitHubAccess,
    signal: AbortSignal,
  ) {
    const [owner = "", repo = ""] = repository.split("/");
    const dispatcher = new EnvHttpProxyAgent(proxies);
    const onRateLimit = (
      seconds: number,
      ...[, , retries]: [object, object, number]
    ): boolean => {
      const waits =
        retries < RETRIES &&
        seconds <= LONGEST_WAIT_S[isPatient ? "patient" : "hurried"];
      this.#pausedUntil = waits ? 0 : Date.now() + seconds * 1000;
      return waits;
    };
    // Octokit's own groups allow one write a second.
    const unspaced = {
      write: new Bottleneck.Group(),
      notifications: new Bottleneck.Group(),
    };
    this.api = new Octokit({
      auth: token,
      baseUrl: apiUrl,
      request: {
        fetch: (url: string, init: object) =>
          fetch(url, {
            ...init,
            dispatcher,
            signal: withDeadline(signal, REQUEST_LIMIT_MS),
          }),
      },
      retry: { retries: RETRIES, retryAfterBaseValue: 100 },
      throttle: {
        onRateLimit,
        onSecondaryRateLimit: onRateLimit,
        ...(isPatient ? {} : unspaced),
      },
    });
    this.repo = { owner, repo };
    this.#url = `${serverUrl}/${repository}`;
    this.#signal = signal;
    this.#isPatient = isPatient;
  }

  /** Explains a failure. `action` completes "Could not …". */
  async call<T>(action: string, send: () => Promise<T>): Promise<T> {
    const later = this.#isPatient
      ? "Try again later."
      : "The run's last job will catch up.";
    if (Date.now() < this.#pausedUntil) {
      throw new PlatformError(
        `Could not ${action}: GitHub's API is down or rate-limited.`,
        { fix: later },
      );
    }
    try {
      return await send();
    } catch (cause) {
      this.#signal.throwIfAborted();
      const isDown = cause instanceof RequestError && cause.status >= 500;
      if (isDown && !this.#isPatient) {
        this.#pausedUntil = Date.now() + MINUTE_MS;
      }
      const fix =
        isDown || Date.now() < this.#pausedUntil
          ? later
          : "Check the job's permissions.";
      throw new PlatformError(
        `Could not ${action}: ${messageOf(cause).replace(/\.$/, "")}.`,
        { fix, cause },
      );
    }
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
          if (!(error instanceof RequestError && error.status === 404)) {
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
