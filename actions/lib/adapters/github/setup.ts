// Reads a repository's settings. List endpoints are used where possible, because for a single
// item GitHub returns 404 both when it does not exist and when the token may not see it.

import { pickBy, uniq } from "es-toolkit";
import picomatch from "picomatch";
import * as z from "zod";
import { messageOf } from "#base/errors.ts";
import { type GitHub, onStatus } from "./github.ts";
import { ReadOnce } from "./read-once.ts";

/** The environment whose secrets the workflows read. */
export const ENVIRONMENT = "paddock";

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

/** Octokit has no types for Actions policies. */
const policySchema = z.object({
  id: z.number(),
  name: z.string(),
  enforcement: z.string(),
  conditions: z
    .object({
      workflow_path: z
        .object({ include: z.array(z.string()), exclude: z.array(z.string()) })
        .optional(),
    })
    .nullish(),
  rules: z
    .array(
      z.object({
        parameters: z
          .object({ allowed_events: z.array(z.string()).optional() })
          .optional(),
      }),
    )
    .default([]),
});

/** A ruleset, or a branch's classic protection. */
export interface Ruleset {
  name: string;
  /** The type of each rule. */
  rules: string[];
  /** Undefined if the token may not see the bypass list. */
  admitsDeployKeys: boolean | undefined;
}

/** A `catch` handler for a feature that a private repository lacks on the Free plan, or that this server does not have. */
function ifUnavailable<T>(value: T, statuses = [404]): (error: unknown) => T {
  return (error) =>
    /Upgrade to GitHub/.test(messageOf(error))
      ? value
      : onStatus(statuses, value)(error);
}

/** The rulesets that apply to a branch, which need not exist. Undefined if the plan has no rulesets. */
export async function rulesetsOf(
  github: GitHub,
  branch: string,
): Promise<Ruleset[] | undefined> {
  const { api, paged, repo } = github;
  const action = `read the rules of ${branch}`;
  const rules = await github
    .call(action, () =>
      api.paginate(api.rest.repos.getBranchRules, { ...paged, branch }),
    )
    .catch(ifUnavailable(undefined, []));
  if (!rules) {
    return undefined;
  }
  const ids = uniq(rules.flatMap(({ ruleset_id }) => ruleset_id ?? []));
  return Promise.all(
    ids.map(async (ruleset_id) => {
      const { data } = await github.call(action, () =>
        api.rest.repos.getRepoRuleset({ ...repo, ruleset_id }),
      );
      return {
        name: `the ruleset ${data.name}`,
        rules: rules
          .filter((rule) => rule.ruleset_id === ruleset_id)
          .map(({ type }) => type),
        admitsDeployKeys: data.bypass_actors?.some(
          ({ actor_type }) => actor_type === "DeployKey",
        ),
      };
    }),
  );
}

/** A branch's classic protection, expressed as the equivalent ruleset. */
export async function protectionsOf(
  github: GitHub,
  branch: string,
): Promise<Ruleset[]> {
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
  return [
    {
      name: "the classic branch protection",
      rules: Object.keys(pickBy(protections, Boolean)),
      // A deploy key with write access has an administrator's rights.
      admitsDeployKeys: !data.enforce_admins?.enabled,
    },
  ];
}

/** The titles of the deploy keys that may push. */
export async function writableKeys(github: GitHub): Promise<string[]> {
  const { api, paged } = github;
  const keys = await github.call("list the deploy keys", () =>
    api.paginate(api.rest.repos.listDeployKeys, paged),
  );
  return keys
    .filter(({ read_only, enabled }) => !read_only && enabled !== false)
    .map(({ title }) => title);
}

/** The names of an environment's secrets. There are none if it does not exist, or the plan has no such secrets. */
export async function environmentSecrets(
  github: GitHub,
  environment_name: string,
): Promise<string[]> {
  const { api, paged } = github;
  const secrets = await github
    .call(`list the secrets of ${environment_name}`, () =>
      api.paginate(api.rest.actions.listEnvironmentSecrets, {
        ...paged,
        environment_name,
      }),
    )
    .catch(ifUnavailable([]));
  return secrets.map(({ name }) => name);
}

export async function repositorySecrets(github: GitHub): Promise<string[]> {
  const { api, paged } = github;
  const secrets = await github.call("list the repository's secrets", () =>
    api.paginate(api.rest.actions.listRepoSecrets, paged),
  );
  return secrets.map(({ name }) => name);
}

export async function isPublic(github: GitHub): Promise<boolean> {
  const { data } = await github.call("read the repository", () =>
    github.api.rest.repos.get(github.repo),
  );
  return !data.private;
}

/** Such as active or disabled_inactivity. Undefined if GitHub knows no workflow at this path. */
export async function workflowState(
  github: GitHub,
  path: string,
): Promise<string | undefined> {
  const { api, paged } = github;
  const workflows = await github.call("list the workflows", () =>
    api.paginate(api.rest.actions.listRepoWorkflows, paged),
  );
  return workflows.find(
    (workflow) => workflow.path === path && workflow.state !== "deleted",
  )?.state;
}

function matchesAny(patterns: string[], path: string): boolean {
  return (
    patterns.includes("~ALL") ||
    picomatch.isMatch(path, patterns, { dot: true })
  );
}

/** The events that each active Actions policy allows this workflow, including its organization's and enterprise's. */
export async function eventPoliciesOf(
  github: GitHub,
  path: string,
): Promise<{ name: string; events: string[] }[]> {
  const { api, paged, repo } = github;
  const action = "read the Actions policies";
  const route = "GET /repos/{owner}/{repo}/actions/policies";
  const listed = await github
    .call<unknown>(action, () => api.paginate(route, paged))
    .catch(ifUnavailable([]));
  // The list leaves out each policy's rules.
  const policies = await Promise.all(
    z
      .array(policySchema)
      .parse(listed)
      .filter(({ enforcement }) => enforcement === "active")
      .map(async ({ id }) => {
        const { data } = await github.call<{ data: unknown }>(action, () =>
          api.request(`${route}/{id}`, { ...repo, id }),
        );
        return policySchema.parse(data);
      }),
  );
  return policies.flatMap(({ name, conditions, rules }) => {
    const { include = [], exclude = [] } = conditions?.workflow_path ?? {};
    const applies =
      (include.length === 0 || matchesAny(include, path)) &&
      !matchesAny(exclude, path);
    return (applies ? rules : []).flatMap(({ parameters }) =>
      parameters?.allowed_events
        ? [{ name, events: parameters.allowed_events }]
        : [],
    );
  });
}

export interface ActionsPolicy {
  needsCommits: boolean;
  /** The other owners' actions that may run. Undefined for all. */
  patterns: string[] | undefined;
}

/** Undefined if Actions are disabled. */
export function actionsPolicyOf(
  github: GitHub,
): Promise<ActionsPolicy | undefined> {
  const { actions } = github.api.rest;
  return github.call("see whether Actions are enabled", async () => {
    const { data } = await actions.getGithubActionsPermissionsRepository(
      github.repo,
    );
    const { enabled, allowed_actions = "all", sha_pinning_required } = data;
    const { github_owned_allowed, patterns_allowed = [] } =
      allowed_actions === "selected"
        ? (await actions.getAllowedActionsRepository(github.repo)).data
        : {};
    const patterns = [
      ...patterns_allowed,
      ...(github_owned_allowed ? ["actions/*", "github/*"] : []),
    ];
    return enabled
      ? {
          needsCommits: sha_pinning_required === true,
          patterns: allowed_actions === "all" ? undefined : patterns,
        }
      : undefined;
  });
}

const accesses = new ReadOnce<string | undefined>();

/** Who may use another repository's actions: "all", "none", "user" or "organization". Undefined if the token may not see that. */
export function accessTo(
  github: GitHub,
  other: GitHub["repo"],
): Promise<string | undefined> {
  const { repos, actions } = github.api.rest;
  const name = `${other.owner}/${other.repo}`;
  return accesses.get(github, name, () =>
    github
      .call(`read ${name}`, async () =>
        (await repos.get(other)).data.private
          ? (await actions.getWorkflowAccessToRepository(other)).data
              .access_level
          : "all",
      )
      .catch(onStatus([403, 404], undefined)),
  );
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

/** The labels of each online self-hosted runner of the repository. */
export async function onlineRunners(github: GitHub): Promise<string[][]> {
  const { api, paged } = github;
  const runners = await github.call("list the runners", () =>
    api.paginate(api.rest.actions.listSelfHostedRunnersForRepo, paged),
  );
  return runners
    .filter(({ status }) => status === "online")
    .map(({ labels }) => labels.map(({ name }) => name));
}
