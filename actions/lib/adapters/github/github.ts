import { setTimeout as sleep } from "node:timers/promises";
import { Octokit } from "@octokit/core";
import { paginateRest } from "@octokit/plugin-paginate-rest";
import { restEndpointMethods } from "@octokit/plugin-rest-endpoint-methods";
import { RequestError } from "@octokit/request-error";
import pRetry from "p-retry";
import { EnvHttpProxyAgent, fetch } from "undici";
import { withDeadline } from "#base/deadline.ts";
import { PlatformError, messageOf } from "#base/errors.ts";
import { type Proxies, isTransient } from "#base/io/http-reply.ts";
import { MINUTE_MS } from "#base/units.ts";
import type { Change } from "#pipeline/record/record.ts";
import { ReadOnce } from "./read-once.ts";

const REQUEST_TIMEOUT_MS = 30_000;
const RETRIES = 5;
const SECONDARY_LIMIT_S = 60;
/** The longest wait for a rate limit to reset, with and without `canWait`. A revert may need the runner. */
const MAX_WAIT_S = { long: 120, short: 5 };
/** For a request that creates an object: a retry after a lost response would create a duplicate. */
export const NO_RETRY = { request: { retries: 0 } } as const;

export interface GitHubAccess {
  apiUrl: string;
  serverUrl: string;
  /** As owner/name. */
  repository: string;
  token: string;
  proxies: Proxies;
  /** True for a job that only reports, and so has time to wait out a rate limit. */
  canWait: boolean;
}

interface PullState {
  isOpen: boolean;
  head: string;
  labels: string[];
}

const pulls = new ReadOnce<PullState>();

/** The HTTP status of a failed `GitHub.call`. */
export function httpStatusOf(error: unknown): number | undefined {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause instanceof RequestError ? cause.status : undefined;
}

/** True if no later try can succeed, because the commit or pull request is gone or locked. */
export function isRefusedForGood(error: unknown): boolean {
  const status = httpStatusOf(error) ?? 0;
  return (
    [404, 410].includes(status) ||
    ([403, 422].includes(status) &&
      /\blocked\b|No (commit|ref) found/.test(messageOf(error)))
  );
}

/** A `catch` handler that gives `value` if a `GitHub.call` failed with one of these statuses. */
export function onStatus<T>(
  statuses: number[],
  value: T,
): (error: unknown) => T {
  return (error) => {
    if (statuses.includes(httpStatusOf(error) ?? 0)) {
      return value;
    }
    throw error;
  };
}

/** How long a rate limit asks us to wait. Undefined for any other failure. */
function rateLimitSeconds({
  status,
  response,
  message,
}: RequestError): number | undefined {
  const headers = response?.headers ?? {};
  if (headers["retry-after"]) {
    return Number(headers["retry-after"]);
  }
  if (status !== 403 && status !== 429) {
    return undefined;
  }
  if (headers["x-ratelimit-remaining"] === "0") {
    return Number(headers["x-ratelimit-reset"]) + 1 - Date.now() / 1000;
  }
  return /secondary rate/i.test(message) ? SECONDARY_LIMIT_S : undefined;
}

const Client = Octokit.plugin(restEndpointMethods, paginateRest);

/** One repository's API. */
export class GitHub {
  readonly api: InstanceType<typeof Client>;
  readonly repo: { owner: string; repo: string };
  /** `repo` with the largest page size, for list requests. */
  readonly paged: { owner: string; repo: string; per_page: number };
  readonly #url: string;
  readonly #signal: AbortSignal;
  readonly #canWait: boolean;
  /** Calls fail immediately until this time, so that a GitHub outage cannot delay a deployment. */
  #pausedUntil = 0;

  constructor(
    { apiUrl, serverUrl, repository, token, proxies, canWait }: GitHubAccess,
    signal: AbortSignal,
  ) {
    const [owner = "", repo = ""] = repository.split("/");
    // As in GitHub's own actions, an HTTPS request never falls back to HTTP_PROXY.
    const proxy = apiUrl.startsWith("https:")
      ? proxies.httpsProxy
      : proxies.httpProxy;
    const dispatcher = new EnvHttpProxyAgent({
      httpProxy: proxy,
      httpsProxy: proxy,
    });
    this.api = new Client({
      auth: token,
      baseUrl: apiUrl,
      request: {
        fetch: (url: string, init: object) =>
          fetch(url, {
            ...init,
            dispatcher,
            signal: withDeadline(signal, REQUEST_TIMEOUT_MS),
          }),
      },
    });
    this.api.hook.wrap("request", (request, options) =>
      pRetry(async () => request(options), {
        retries: RETRIES,
        minTimeout: 100,
        signal,
        shouldRetry: ({ error }) =>
          error instanceof RequestError &&
          this.#mayRetry(error, options.request["retries"] !== 0),
      }),
    );
    this.repo = { owner, repo };
    this.paged = { owner, repo, per_page: 100 };
    this.#url = `${serverUrl}/${repository}`;
    this.#signal = signal;
    this.#canWait = canWait;
  }

  /** Waits out a rate limit, or pauses all calls if this job cannot wait that long. */
  async #mayRetry(
    error: RequestError,
    isRepeatable: boolean,
  ): Promise<boolean> {
    const seconds = rateLimitSeconds(error);
    if (seconds === undefined) {
      return isRepeatable && isTransient(error.status);
    }
    if (seconds > MAX_WAIT_S[this.#canWait ? "long" : "short"]) {
      this.#pausedUntil = Date.now() + seconds * 1000;
      return false;
    }
    return sleep(Math.max(0, seconds * 1000), true, { signal: this.#signal });
  }

  /** Runs `send`, and turns its failure into a PlatformError that begins "Could not <action>". */
  async call<T>(action: string, send: () => Promise<T>): Promise<T> {
    const retryAdvice = this.#canWait
      ? "Try again later."
      : "The run's Finish job will post any missed updates.";
    if (Date.now() < this.#pausedUntil) {
      throw new PlatformError(
        `Could not ${action}: GitHub's API is down or rate-limited.`,
        { fix: retryAdvice },
      );
    }
    try {
      return await send();
    } catch (cause) {
      this.#signal.throwIfAborted();
      const isDown = cause instanceof RequestError && cause.status >= 500;
      if (isDown && !this.#canWait) {
        this.#pausedUntil = Math.max(this.#pausedUntil, Date.now() + MINUTE_MS);
      }
      const fix =
        isDown || Date.now() < this.#pausedUntil
          ? retryAdvice
          : "Check the job's permissions.";
      throw new PlatformError(
        `Could not ${action}: ${messageOf(cause).replace(/\.$/, "")}.`,
        { fix, cause },
      );
    }
  }

  /** Undefined for a run started from a terminal, whose id is not a number. */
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

  /** The pull request that merged a commit. GitHub may return none for a few seconds after the merge. */
  async mergedPull(
    commit: string,
  ): Promise<NonNullable<Change["pull"]> | undefined> {
    const { data } = await this.call(`find the pull request of ${commit}`, () =>
      this.api.rest.repos.listPullRequestsAssociatedWithCommit({
        ...this.repo,
        commit_sha: commit,
      }),
    ).catch((error: unknown) => {
      // A force-push can remove the commit.
      if (isRefusedForGood(error)) {
        return { data: [] };
      }
      throw error;
    });
    const pull = data.find(({ merged_at }) => merged_at);
    return pull && { number: pull.number, author: pull.user?.login ?? "ghost" };
  }

  readPull(pull: number): Promise<PullState> {
    return pulls.get(this, String(pull), async () => {
      const { data } = await this.call(`read pull request ${pull}`, () =>
        this.api.rest.pulls.get({ ...this.repo, pull_number: pull }),
      );
      return {
        isOpen: data.state === "open",
        head: data.head.sha,
        labels: data.labels.map(({ name }) => name),
      };
    });
  }

  async mayWrite(username: string): Promise<boolean> {
    const { data } = await this.call(`look up ${username}'s role`, () =>
      this.api.rest.repos.getCollaboratorPermissionLevel({
        ...this.repo,
        username,
      }),
    );
    return ["admin", "write"].includes(data.permission);
  }

  async removeLabel(pull: number, name: string): Promise<void> {
    await this.call(`remove ${name} from pull request ${pull}`, () =>
      this.api.rest.issues.removeLabel({
        ...this.repo,
        issue_number: pull,
        name,
      }),
    ).catch(onStatus([404], undefined));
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
