// Reads a repository's settings. List endpoints are used where possible, because for a single
// item GitHub returns 404 both when it does not exist and when the token may not see it.

import { pickBy } from "es-toolkit";
import * as z from "zod";
import type { GitHub } from "./github.ts";

/** Octokit's types lose the item type of this list when it is paginated. */
const environmentSchema = z.object({
  name: z.string(),
  deployment_branch_policy: z
    .object({
      protected_branches: z.boolean(),
      custom_branch_policies: z.boolean(),
    })
    .nullish(),
});

/** The type of each ruleset rule that applies to a branch. The branch need not exist. */
export async function rulesOf(
  github: GitHub,
  branch: string,
): Promise<string[]> {
  const { api, paged } = github;
  const rules = await github.call(`read the rules of ${branch}`, () =>
    api.paginate(api.rest.repos.getBranchRules, { ...paged, branch }),
  );
  return rules.map(({ type }) => type);
}

/** A branch's classic protections, expressed as the equivalent ruleset rule types. */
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
  const protections = {
    pull_request: data.required_pull_request_reviews,
    required_status_checks: data.required_status_checks?.contexts.length,
    required_signatures: data.required_signatures?.enabled,
    update: data.restrictions ?? data.lock_branch?.enabled,
  };
  return Object.keys(pickBy(protections, Boolean));
}

export async function hasActions(github: GitHub): Promise<boolean> {
  const { data } = await github.call("see whether Actions are enabled", () =>
    github.api.rest.actions.getGithubActionsPermissionsRepository(github.repo),
  );
  return data.enabled;
}

/** The refs that may use an environment, or undefined if it does not exist. Tag patterns begin with "tag ". */
export async function refsAllowedIn(
  github: GitHub,
  name: string,
): Promise<"all" | "protected" | string[] | undefined> {
  const { api, paged } = github;
  const action = `read the environment ${name}`;
  const pages = await github.call<unknown>(action, () =>
    api.paginate(api.rest.repos.getAllEnvironments, paged),
  );
  const environments = z.array(environmentSchema).parse(pages);
  const environment = environments.find(
    (listed) => listed.name.toLowerCase() === name,
  );
  const policy = environment?.deployment_branch_policy;
  if (!policy?.custom_branch_policies) {
    return environment && (policy?.protected_branches ? "protected" : "all");
  }
  const patterns = await github.call(action, () =>
    api.paginate(api.rest.repos.listDeploymentBranchPolicies, {
      ...paged,
      environment_name: name,
    }),
  );
  return patterns.map(
    (pattern) => `${pattern.type === "tag" ? "tag " : ""}${pattern.name}`,
  );
}

export async function labelsOf(github: GitHub): Promise<string[]> {
  const { api, paged } = github;
  const labels = await github.call("list the labels", () =>
    api.paginate(api.rest.issues.listLabelsForRepo, paged),
  );
  return labels.map(({ name }) => name);
}

/** The lower-case labels of each online self-hosted runner of the repository. */
export async function onlineRunners(github: GitHub): Promise<string[][]> {
  const { api, paged } = github;
  const runners = await github.call("list the runners", () =>
    api.paginate(api.rest.actions.listSelfHostedRunnersForRepo, paged),
  );
  return runners
    .filter(({ status }) => status === "online")
    .map(({ labels }) => labels.map(({ name }) => name.toLowerCase()));
}
