import { z } from "zod";
import type { Repository } from "./repository.ts";
import {
  found,
  httpUrl,
  knownCommit,
  parse,
  textUpTo,
  type Route,
} from "./route.ts";
import {
  BOT,
  describeUser,
  timestamp,
  type Deployment,
  type DeploymentStatus,
  type State,
} from "./state.ts";

const FILTERS = ["sha", "task", "environment"] as const;

const NewDeployment = z.object({
  ref: z.string(),
  task: z.string().default("deploy"),
  environment: textUpTo(255).default("production"),
  auto_merge: z.literal(false, "must be false, or GitHub may merge main"),
  required_contexts: z.tuple([], "must be [], or GitHub waits for every check"),
  description: z.string().nullable().default(null),
  payload: z.union([z.looseObject({}), z.string()]).default({}),
  transient_environment: z.boolean().default(false),
  production_environment: z.boolean().optional(),
});
const NewStatus = z.object({
  state: z.enum([
    "error",
    "failure",
    "inactive",
    "in_progress",
    "queued",
    "pending",
    "success",
  ]),
  description: textUpTo(140).default(""),
  environment_url: httpUrl.default(""),
  log_url: httpUrl.optional(),
  target_url: httpUrl.optional(),
  auto_inactive: z.boolean().default(true),
});

export function deploymentRoutes(
  state: State,
  repository: Repository,
): Route[] {
  // Replies carry more than the records do, which stay small enough for a test to compare whole.
  const details = new WeakMap<Deployment | DeploymentStatus, object>();
  const retirable = new WeakSet<Deployment>();
  const stamp = () => ({ creator: describeUser(BOT), created_at: timestamp() });

  const findDeployment = (id: string) =>
    found(state.deployments.find((deployment) => deployment.id === Number(id)));
  const describeDeployment = (deployment: Deployment) => {
    const { id, sha, task, environment } = deployment;
    return { id, sha, task, environment, ...details.get(deployment) };
  };
  const describeStatus = (status: DeploymentStatus) => ({
    ...status,
    ...details.get(status),
  });

  const addStatus = (to: Deployment, status: DeploymentStatus, log = "") => {
    to.statuses.push(status);
    details.set(status, {
      id: state.nextId(),
      environment: to.environment,
      log_url: log,
      target_url: log,
      ...stamp(),
    });
    return describeStatus(status);
  };

  /** GitHub marks earlier deployments inactive by environment alone, whatever their task. */
  const retireEarlier = ({ id, environment }: Deployment) => {
    for (const earlier of state.deployments) {
      if (
        earlier.id < id &&
        earlier.environment === environment &&
        earlier.statuses.at(-1)?.state === "success" &&
        retirable.has(earlier)
      ) {
        const blank = { environment_url: "", description: "" };
        addStatus(earlier, { state: "inactive", ...blank });
      }
    }
  };

  return [
    {
      method: "GET",
      path: "deployments",
      filters: [...FILTERS],
      handle({ query, needs }) {
        needs("read", "deployments");
        return state.deployments
          .filter((deployment) =>
            FILTERS.every(
              (name) =>
                !query.has(name) || query.get(name) === deployment[name],
            ),
          )
          .map(describeDeployment)
          .toReversed();
      },
    },
    {
      method: "POST",
      path: "deployments",
      handle({ body, needs }) {
        needs("write", "deployments");
        const {
          ref,
          task,
          environment,
          description,
          payload,
          transient_environment,
          production_environment = environment === "production",
        } = parse(NewDeployment, body);
        const sha = knownCommit(repository.findCommit(ref), ref);
        const id = state.nextId();
        const deployment = { id, sha, task, environment, statuses: [] };
        state.deployments.push(deployment);
        details.set(deployment, {
          ref,
          description,
          payload,
          transient_environment,
          production_environment,
          ...stamp(),
        });
        if (!transient_environment && !production_environment) {
          retirable.add(deployment);
        }
        return describeDeployment(deployment);
      },
    },
    {
      method: "GET",
      path: "deployments/{deployment_id}/statuses",
      handle({ parameter, needs }) {
        needs("read", "deployments");
        const { statuses } = findDeployment(parameter);
        return statuses.map(describeStatus).toReversed();
      },
    },
    {
      method: "POST",
      path: "deployments/{deployment_id}/statuses",
      handle({ parameter, body, needs }) {
        needs("write", "deployments");
        const deployment = findDeployment(parameter);
        const { auto_inactive, log_url, target_url, ...status } = parse(
          NewStatus,
          body,
        );
        if (auto_inactive && status.state === "success") {
          retireEarlier(deployment);
        }
        return addStatus(deployment, status, log_url ?? target_url);
      },
    },
  ];
}
