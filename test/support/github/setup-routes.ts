import { found, type Route } from "./route.ts";

/** What an administrator has set, as the operating guide asks for it. Tests change it in place. */
export function usualSetup() {
  return {
    /** The types of the rulesets' rules, by branch. */
    rules: new Map<string, string[]>(),
    /** Classic protections, by branch. */
    protections: new Map<string, object>(),
    hasActions: true,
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
  const handlers: Record<string, Route["handle"]> = {
    "rules/branches/{branch}": ({ parameter }) =>
      (setup.rules.get(parameter) ?? []).map((type) => ({ type })),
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
      return { enabled: setup.hasActions };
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
    handle,
  }));
}
