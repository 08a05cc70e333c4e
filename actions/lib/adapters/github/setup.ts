// What a repository's administrator has set. Lists are asked for wherever there is one,
// because GitHub answers 404 both for what is absent and for what a token may not see.

import * as z from "zod";
import { PAGE, type GitHub } from "./github.ts";

/** Octokit's types lose the items of this list when it is paged. */
const environmentSchema = z.object({
  name: z.string(),
  deployment_branch_policy: z
    .object({
      protected_branches: z.boolean(),
      custom_branch_policies: z.boolean(),
    })
    .nullish(),
});

/** The types of the rulesets' rules for a branch, which need not exist. */
export async function rulesOf(
  github: GitHub,
  branch: string,
): Promise<string[]> {
  const { api, repo } = github;
  const rules = await github.call(`read the rules of ${branch}`, () =>
    api.paginate(api.rest.repos.getBranchRules, { ...repo, ...PAGE, branch }),
  );
  return rules.map(({ type }) => type);
}

/** What a classic protection demands of a push, as the types of the rules that do the same. */
export async function protectionsOf(
  github: GitHub,
  branch: string,
): Promise<string[]> {
  const { repos } = github.api.rest;
  const target = { ...github.repo, branch };
  const action = `read the protection of ${branch}`;
  const { data: summary } = await github.call(action, () =>
    repos.getBranch(target),
  );
  if (!summary.protected || summary.protection.enabled === false) {
    return [];
  }
  const { data } = await github.call(action, () =>
    repos.getBranchProtection(target),
  );
  const demands = {
    pull_request: data.required_pull_request_reviews,
    required_status_checks: data.required_status_checks?.contexts.length,
    required_signatures: data.required_signatures?.enabled,
    update: data.restrictions ?? data.lock_branch?.enabled,
  };
  return Object.entries(demands).flatMap(([type, isOn]) => (isOn ? type : []));
}

export async function hasActions(github: GitHub): Promise<boolean> {
  const { data } = await github.call("see whether Actions are enabled", () =>
    github.api.rest.actions.getGithubActionsPermissionsRepository(github.repo),
  );
  return data.enabled;
}

/** Which refs may use an environment, or undefined where there is none. A tag's pattern begins with "tag ". */
export async function refsAllowedIn(
  github: GitHub,
  name: string,
): Promise<"all" | "protected" | string[] | undefined> {
  const { api, repo } = github;
  const action = `read the environment ${name}`;
  const pages = await github.call<unknown>(action, () =>
    api.paginate(api.rest.repos.getAllEnvironments, { ...repo, ...PAGE }),
  );
  const environments = z.array(environmentSchema).parse(pages);
  const environment = environments.find(
    (one) => one.name.toLowerCase() === name,
  );
  const policy = environment?.deployment_branch_policy;
  if (!policy?.custom_branch_policies) {
    return environment && (policy?.protected_branches ? "protected" : "all");
  }
  const patterns = await github.call(action, () =>
    api.paginate(api.rest.repos.listDeploymentBranchPolicies, {
      ...repo,
      ...PAGE,
      environment_name: name,
    }),
  );
  return patterns.map(
    (one) => `${one.type === "tag" ? "tag " : ""}${one.name}`,
  );
}

export async function labelsOf(github: GitHub): Promise<string[]> {
  const { api, repo } = github;
  const labels = await github.call("list the labels", () =>
    api.paginate(api.rest.issues.listLabelsForRepo, { ...repo, ...PAGE }),
  );
  return labels.map(({ name }) => name);
}

/** The labels of each of the repository's own runners that is online, in lower case. */
export async function onlineRunners(github: GitHub): Promise<string[][]> {
  const { api, repo } = github;
  const runners = await github.call("list the runners", () =>
    api.paginate(api.rest.actions.listSelfHostedRunnersForRepo, {
      ...repo,
      ...PAGE,
    }),
  );
  return runners
    .filter(({ status }) => status === "online")
    .map(({ labels }) => labels.map(({ name }) => name.toLowerCase()));
}
