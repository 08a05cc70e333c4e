// Commit statuses and Deployments. Each write is skipped if nothing changed, so it is safe to repeat.

import { excerpt } from "#base/documents/printable.ts";
import type {
  CommitStatus,
  DeploymentView,
} from "#pipeline/report/commit-statuses.ts";
import { type GitHub, NO_RETRY } from "./github.ts";

const MAX_DESCRIPTION_LENGTH = 140;

/** GitHub rejects four-byte UTF-8 characters, such as emoji, in a description. */
function toDescription(text: string): string {
  return excerpt(
    text
      .replaceAll(/[\u{10000}-\u{10FFFF}]/gu, "")
      .replaceAll(/\s+/g, " ")
      .trim(),
    MAX_DESCRIPTION_LENGTH,
  );
}

/** Sets the `wanted` statuses. Any other pending status under one of `prefixes` is set to error. */
export async function writeStatuses(
  github: GitHub,
  commit: string,
  wanted: readonly CommitStatus[],
  prefixes: readonly string[] = [],
): Promise<void> {
  const { api, repo, paged } = github;
  const listed = await github.call(`read the statuses of ${commit}`, () =>
    api.paginate(api.rest.repos.listCommitStatusesForRef, {
      ...paged,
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
      description: "Stopped before this stage finished.",
    }));

  for (const { context, state, run, ...status } of [...wanted, ...abandoned]) {
    const description = toDescription(status.description);
    const existing = latest.get(context);
    if (existing?.state !== state || existing.description !== description) {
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

/** A version has one Deployment for each commit that started it. Earlier Deployments are set to inactive. */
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
      const match = data.findLast(
        (found) => found.sha === commit && found.environment === environment,
      );
      return {
        ids: data.map(({ id }) => Number(id)),
        current: match && Number(match.id),
      };
    };
    let { ids, current } = await list();
    if (current === undefined && view.state !== "inactive") {
      try {
        const { data } = await api.rest.repos.createDeployment({
          ...repo,
          ...NO_RETRY,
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
      const { data } = await api.rest.repos.listDeploymentStatuses({
        ...repo,
        deployment_id,
        per_page: 1,
      });
      const [last] = data;
      const details = isCurrent && {
        description: toDescription(view.description),
        environment_url: view.url,
        log_url: github.runUrl(view.run),
      };
      const hasNewUrl =
        isCurrent && state === "success" && last?.environment_url !== view.url;
      if (last?.state !== state || hasNewUrl) {
        // With auto_inactive, a success would deactivate the environment's other submissions.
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
