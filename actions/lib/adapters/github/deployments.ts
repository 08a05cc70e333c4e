// A version has one Deployment for each commit that started it. Each write is safe to repeat.

import type { DeploymentView } from "#pipeline/report/commit-statuses.ts";
import { type GitHub, NO_RETRY } from "./github.ts";
import { ReadOnce } from "./read-once.ts";
import { toDescription } from "./statuses.ts";

interface Deployment {
  id: number;
  sha: string;
  task: string;
  environment: string;
}

const listings = new ReadOnce<Deployment[]>();

function taskOf({ id }: DeploymentView): string {
  return `deploy:${id}`;
}

/** For the new versions of a commit, one request shows that none has a Deployment yet. */
async function isKnownToHaveNone(
  github: GitHub,
  view: DeploymentView,
): Promise<boolean> {
  if (!view.isFirst) {
    return false;
  }
  const { api, paged } = github;
  const { commit: sha, environment } = view;
  const listed = await listings.get(github, `${sha} ${environment}`, () =>
    api.paginate(api.rest.repos.listDeployments, {
      ...paged,
      sha,
      environment,
    }),
  );
  const task = taskOf(view);
  const hasNone = !listed.some((found) => found.task === task);
  // The caller creates one now, so this answer holds only once.
  listed.push({ id: 0, sha, task, environment });
  return hasNone;
}

async function create(
  github: GitHub,
  view: DeploymentView,
): Promise<Deployment | undefined> {
  const { data } = await github.api.rest.repos.createDeployment({
    ...github.repo,
    ...NO_RETRY,
    ref: view.commit,
    task: taskOf(view),
    environment: view.environment,
    description: view.id,
    auto_merge: false,
    required_contexts: [],
  });
  return "id" in data ? data : undefined;
}

/** Sets the view's state on its Deployment, and the version's earlier Deployments to inactive. */
export function writeDeployment(
  github: GitHub,
  view: DeploymentView,
): Promise<void> {
  const { api, repo } = github;
  const list = async (): Promise<Deployment[]> =>
    (await api.rest.repos.listDeployments({ ...repo, task: taskOf(view) }))
      .data;
  const isWanted = ({ sha, environment }: Deployment): boolean =>
    sha === view.commit && environment === view.environment;

  return github.call(`report the Deployment of ${view.id}`, async () => {
    let own = (await isKnownToHaveNone(github, view)) ? [] : await list();
    let created: Deployment | undefined;
    if (view.state !== "inactive" && !own.some(isWanted)) {
      try {
        created = await create(github, view);
        own = created ? [created, ...own] : own;
      } catch (error) {
        // The Deployment may have been created although the reply was lost.
        own = await list();
        if (!own.some(isWanted)) {
          throw error;
        }
      }
    }
    for (const deployment of own) {
      const target = { ...repo, deployment_id: deployment.id };
      const isCurrent = deployment === own.findLast(isWanted);
      const state = isCurrent ? view.state : "inactive";
      const [last] =
        deployment === created
          ? []
          : (
              await api.rest.repos.listDeploymentStatuses({
                ...target,
                per_page: 1,
              })
            ).data;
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
          ...target,
          state,
          auto_inactive: false,
          ...details,
        });
      }
    }
  });
}
