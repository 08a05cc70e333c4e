import { found, Refusal, type Call, type Route } from "./route.ts";
import { REPOSITORY } from "./state.ts";

const SYNC = ".github/workflows/sync.yml";

interface Policy {
  name: string;
  enforcement: "active" | "evaluate";
  events: string[];
  include?: string[];
  exclude?: string[];
}

/** What an administrator has set, with no deploy key and no branch rules. Tests change it in place. */
export function usualSetup() {
  return {
    /** The types of the rules in each branch's ruleset. */
    rules: new Map<string, string[]>(),
    /** The branches whose ruleset has Deploy keys on its bypass list. */
    bypassed: new Set<string>(),
    deployKeys: new Array<{
      title: string;
      read_only: boolean;
      id?: number;
      key?: string;
    }>(),
    secrets: {
      environment: new Array<string>(),
      repository: new Array<string>(),
    },
    /** The secrets that were set through the API, decrypted. */
    secretValues: new Map<string, string>(),
    refusesSecrets: false,
    isPrivate: true,
    isFreePlan: false,
    syncState: "active",
    policies: new Array<Policy>(),
    /** Classic protections, by branch. */
    protections: new Map<string, object>(),
    hasActions: true,
    actionsPolicy: {} as {
      allowed_actions?: string;
      sha_pinning_required?: boolean;
    },
    allowedActions: new Array<string>(),
    /** Who may use the actions of each other repository that the token can see. */
    shared: new Map([
      ["team/paddock", "public"],
      ["actions/checkout", "public"],
    ]),
    allowsDeployKeys: true,
    /** The branches that each environment admits. */
    environments: new Map<string, string[] | "all">([["paddock", ["main"]]]),
    labels: ["bug", "paddock:preview"],
    runners: [
      { status: "online", labels: ["self-hosted", "Linux", "GPU"] },
      { status: "online", labels: ["self-hosted", "paddock"] },
    ],
  };
}

function counted(key: string, items: object[]) {
  return { total_count: items.length, [key]: items };
}

function named(names: string[]) {
  return names.map((name) => ({ name }));
}

export function setupRoutes(setup: ReturnType<typeof usualSetup>): Route[] {
  const needsPaidPlan = () => {
    if (setup.isFreePlan && setup.isPrivate) {
      throw new Refusal(
        403,
        "Upgrade to GitHub Pro or make this repository public to enable this feature.",
      );
    }
  };
  const isAdministrator = ({ needs }: Call) => {
    try {
      needs("read", "administration");
      return true;
    } catch {
      return false;
    }
  };
  const handlers: Record<string, Route["handle"]> = {
    "": ({ repository }) => ({
      private:
        repository === REPOSITORY
          ? setup.isPrivate
          : found(setup.shared.get(repository)) !== "public",
    }),
    "actions/permissions/access": ({ repository }) => ({
      access_level: setup.shared.get(repository),
    }),
    "actions/permissions/selected-actions": () => ({
      github_owned_allowed: true,
      patterns_allowed: setup.allowedActions,
    }),
    "rules/branches/{branch}"({ parameter }) {
      needsPaidPlan();
      const ruleset_id = [...setup.rules.keys()].indexOf(parameter) + 1;
      const types = setup.rules.get(parameter) ?? [];
      return types.map((type) => ({ type, ruleset_id }));
    },
    "rulesets/{ruleset_id}"(call) {
      const name = found([...setup.rules.keys()][Number(call.parameter) - 1]);
      const bypass_actors = setup.bypassed.has(name)
        ? [{ actor_id: null, actor_type: "DeployKey", bypass_mode: "always" }]
        : [];
      return { name, ...(isAdministrator(call) && { bypass_actors }) };
    },
    keys({ needs }) {
      needs("read", "administration");
      return setup.deployKeys;
    },
    "actions/secrets"({ needs }) {
      needs("read", "administration");
      return counted("secrets", named(setup.secrets.repository));
    },
    "environments/{environment_name}/secrets"({ parameter, needs }) {
      needs("read", "administration");
      found(setup.environments.get(parameter));
      return counted("secrets", named(setup.secrets.environment));
    },
    "actions/workflows"({ needs }) {
      needs("read", "actions");
      return counted("workflows", [{ path: SYNC, state: setup.syncState }]);
    },
    "actions/policies"({ needs }) {
      needs("read", "administration");
      needsPaidPlan();
      return counted(
        "policies",
        setup.policies.map(({ name, enforcement }, id) => ({
          id,
          name,
          enforcement,
        })),
      );
    },
    "actions/policies/{policy_id}"({ parameter, needs }) {
      needs("read", "administration");
      const id = Number(parameter);
      const policy = found(setup.policies[id]);
      const { events, include = ["~ALL"], exclude = [], ...rest } = policy;
      const parameters = { allowed_events: events };
      return {
        id,
        ...rest,
        conditions: { workflow_path: { include, exclude } },
        rules: [{ type: "restrict_action_events", parameters }],
      };
    },
    "branches/{branch}"({ parameter, needs }) {
      needs("read", "contents");
      const enabled = setup.protections.has(parameter);
      return {
        protected: enabled || setup.rules.has(parameter),
        protection: { enabled },
      };
    },
    "branches/{branch}/protection"({ parameter, needs }) {
      needs("read", "administration");
      return found(setup.protections.get(parameter));
    },
    "actions/permissions"({ needs }) {
      needs("read", "administration");
      return { enabled: setup.hasActions, ...setup.actionsPolicy };
    },
    environments({ needs }) {
      needs("read", "actions");
      const custom = {
        protected_branches: false,
        custom_branch_policies: true,
      };
      return counted(
        "environments",
        [...setup.environments].map(([name, branches]) => ({
          name,
          deployment_branch_policy: branches === "all" ? null : custom,
        })),
      );
    },
    "environments/{environment_name}/deployment-branch-policies"(call) {
      call.needs("read", "actions");
      const branches = setup.environments.get(call.parameter);
      const names = found(branches === "all" ? undefined : branches);
      return counted("branch_policies", named(names));
    },
    labels({ needs }) {
      needs("read", "issues", "pull-requests");
      return named(setup.labels);
    },
    "actions/runners"({ needs }) {
      needs("read", "administration");
      return counted(
        "runners",
        setup.runners.map(({ status, labels }) => ({
          status,
          labels: named(labels),
        })),
      );
    },
  };
  return Object.entries(handlers).map(([path, handle]) => ({
    method: "GET",
    path,
    isOfAnyRepository: ["", "actions/permissions/access"].includes(path),
    handle,
  }));
}
