// Commit statuses and Deployments. Each write compares first, so it can be repeated.

import { excerpt } from "#base/documents/printable.ts";
import type {
  CommitStatus,
  DeploymentView,
} from "#pipeline/report/commit-statuses.ts";
import { type GitHub, ONCE, PAGE } from "./github.ts";

const LONGEST_DESCRIPTION = 140;

/** GitHub refuses characters of four bytes here. */
function describe(text: string): string {
  return excerpt(
    text
      .replaceAll(/[\u{10000}-\u{10FFFF}]/gu, "")
      .replaceAll(/\s+/g, " ")
      .trim(),
    LONGEST_DESCRIPTION,
  );
}

/** A pending status under one of `prefixes` that is not among `wanted` is closed. */
export async function writeStatuses(
  github: GitHub,
  commit: string,
  wanted: readonly CommitStatus[],
  prefixes: readonly string[] = [],
): Promise<void> {
  const { api, repo } = github;
  const listed = await github.call(`read the statuses of ${commit}`, () =>
    api.paginate(api.rest.repos.listCommitStatusesForRef, {
      ...repo,
      ...PAGE,
      ref: commit,
    }),
  );
  const latest = new Map(
    listed.toReversed().map((status) => [status.context, status]),
  );
  const abandoned = [...latest.values()]
    .filter(
      ({ state, context }) =>
        state === "pending" &&
        prefixes.some((prefix) => context.startsWith(prefix)) &&
        !wanted.some((status) => status.context === context),
    )
    .map(({ context }): CommitStatus => ({
      context,
      state: "error",
      description: "Stopped before it ended.",
    }));

  for (const { context, state, run, ...status } of [...wanted, ...abandoned]) {
    const description = describe(status.description);
    const present = latest.get(context);
    if (present?.state !== state || present.description !== description) {
      await github.call(`set the status ${context}`, () =>
        api.rest.repos.createCommitStatus({
          ...repo,
          sha: commit,
          context,
          state,
          description,
          target_url: github.runUrl(run),
        }),
      );
    }
  }
}

/** A version has one Deployment for each commit that started it. Those of earlier commits are inactive. */
export function writeDeployment(
  github: GitHub,
  view: DeploymentView,
): Promise<void> {
  const { api, repo } = github;
  const { commit, environment } = view;
  const task = `deploy:${view.id}`;
  return github.call(`report the Deployment of ${view.id}`, async () => {
    const list = async (): Promise<{ ids: number[]; current?: number }> => {
      const { data } = await api.rest.repos.listDeployments({ ...repo, task });
      const own = data.findLast(
        (one) => one.sha === commit && one.environment === environment,
      );
      return {
        ids: data.map(({ id }) => Number(id)),
        current: own && Number(own.id),
      };
    };
    let { ids, current } = await list();
    if (current === undefined && view.state !== "inactive") {
      try {
        const { data } = await api.rest.repos.createDeployment({
          ...repo,
          ...ONCE,
          ref: commit,
          task,
          environment,
          description: view.id,
          auto_merge: false,
          required_contexts: [],
        });
        current = "id" in data ? Number(data.id) : undefined;
      } catch (error) {
        ({ ids, current } = await list());
        if (current === undefined) {
          throw error;
        }
      }
    }
    for (const deployment_id of new Set([...ids, current ?? []].flat())) {
      const isCurrent = deployment_id === current;
      const state = isCurrent ? view.state : "inactive";
      const [last] = (
        await api.rest.repos.listDeploymentStatuses({
          ...repo,
          deployment_id,
          per_page: 1,
        })
      ).data;
      const details = isCurrent && {
        description: describe(view.description),
        environment_url: view.url,
        log_url: github.runUrl(view.run),
      };
      const hasMoved =
        isCurrent && state === "success" && last?.environment_url !== view.url;
      if (last?.state !== state || hasMoved) {
        // Otherwise a success would end every other submission in the environment.
        await api.rest.repos.createDeploymentStatus({
          ...repo,
          deployment_id,
          state,
          auto_inactive: false,
          ...details,
        });
      }
    }
  });
}
