import { filterAsync, sum } from "es-toolkit";
import type { Inspector } from "#adapters/kube/inspector.ts";
import {
  type Permission,
  requiredPermissions,
} from "#adapters/kube/namespace.ts";
import { plural } from "#base/format.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { checkOtherUsers, lacking } from "./cluster-access.ts";
import { type Finding, failed, ok, orFailure, warning } from "./finding.ts";

const ASK_ADMINISTRATOR =
  "The pipeline does not need that permission. To complete this check, run paddock doctor with an administrator's kubeconfig.";

async function checkPermissions(
  inspector: Inspector,
  { platform, namespace, applied_by }: Cluster,
  { isOidc, hasGateway }: Pick<ClusterCheck, "isOidc" | "hasGateway">,
): Promise<Finding> {
  const isDenied = async (right: Permission): Promise<boolean> =>
    !(await inspector.may(right));
  const missing = await filterAsync(
    requiredPermissions(platform, hasGateway),
    isDenied,
  );
  if (missing.length === 0) {
    return ok(`These credentials have all needed rights in ${namespace}.`);
  }
  return lacking(
    `In ${namespace}, these credentials`,
    missing,
    applied_by,
    isOidc
      ? `Apply cluster/rbac.yaml and cluster/oidc/rbac.yaml for the namespace ${namespace}, and run this job on the default branch.`
      : `Apply cluster/rbac.yaml for the namespace ${namespace}, and use the account paddock-deployer.`,
  );
}

async function checkKserve(inspector: Inspector): Promise<Finding> {
  return (await inspector.hasKserve())
    ? ok("KServe's InferenceService CRD is installed.")
    : failed(
        "The cluster has no InferenceService CRD.",
        "Install KServe 0.16 or later, or set the cluster's platform to deployment.",
      );
}

async function* checkExposure(
  inspector: Inspector,
  { endpoint }: Cluster,
  installation: string,
): AsyncGenerator<Finding> {
  if (endpoint !== "internal") {
    yield warning(
      "endpoint is not internal, so KServe gives each model an Ingress, and a model has no authentication.",
      "Make sure that only your runners and gateway can reach the ingress, or set the cluster's endpoint to internal.",
    );
    return;
  }
  const exposed = await inspector.exposedServices(installation);
  if (exposed?.length === 0) {
    yield ok("No model is exposed through KServe's ingress.");
  } else if (exposed) {
    yield warning(
      `KServe exposes these models without authentication: ${exposed.join(", ")}.`,
      "Run paddock sync --redeploy all. Each moves to a service that is cluster-local.",
    );
  }
}

async function checkGpuNodes(
  inspector: Inspector,
  { node_selector, gpu }: Cluster,
): Promise<Finding> {
  const selector = Object.entries(node_selector)
    .map((label) => label.join("="))
    .join(",");
  const nodes = await inspector.nodes(selector);
  if (nodes === undefined) {
    return warning("These credentials may not list nodes.", ASK_ADMINISTRATOR);
  }
  if (nodes.length === 0 && selector !== "") {
    return failed(
      `No node has the labels ${selector}.`,
      "Correct node_selector. If the pool scales from zero, check again while it has a node.",
    );
  }
  const resource = `${gpu.vendor}.com/gpu`;
  const counts = nodes
    .filter(({ spec }) => !spec.unschedulable)
    .map(({ status }) => Number(status.allocatable[resource] ?? 0))
    .filter((count) => count > 0);
  if (counts.length === 0) {
    return failed(
      `No schedulable node${selector && ` with ${selector}`} offers ${resource}.`,
      "Check gpu.vendor and node_selector, and that the vendor's device plugin runs.",
    );
  }
  const largest = Math.max(...counts);
  return largest < gpu.per_node
    ? warning(
        `gpu.per_node is ${gpu.per_node}, but the largest node has ${plural(largest, "GPU")}, so a larger pod would never start.`,
        `Set gpu.per_node to ${largest}.`,
      )
    : ok(
        `The cluster has ${sum(counts)} of ${resource} on ${plural(counts.length, "node")}.`,
      );
}

/** Returns the objects that these credentials may not read. */
async function* checkRequiredObjects(
  inspector: Inspector,
  { namespace, service_account, store_secret }: Cluster,
): AsyncGenerator<Finding, string[]> {
  const objects = [
    {
      resource: "namespaces",
      kind: "namespace",
      name: namespace,
      ifMissing: failed,
      fix: "Apply cluster/rbac.yaml, or correct the cluster's namespace in paddock.yaml.",
    },
    {
      resource: "serviceaccounts",
      kind: "service account",
      name: service_account,
      ifMissing: failed,
      fix: "Apply cluster/rbac.yaml, or correct the cluster's service_account in paddock.yaml.",
    },
    {
      resource: "secrets",
      kind: "Secret",
      name: store_secret,
      ifMissing: warning,
      fix: "Create it with the store's AWS variables, unless the pods' service account already has access to the store.",
    },
  ] as const;
  const forbidden: string[] = [];
  for (const { resource, kind, name, ifMissing, fix } of objects) {
    const exists = await inspector.has(resource, name);
    if (exists === undefined) {
      forbidden.push(`the ${kind} ${name}`);
    } else {
      yield exists
        ? ok(`The ${kind} ${name} exists.`)
        : ifMissing(`There is no ${kind} ${name}.`, fix);
    }
  }
  return forbidden;
}

export interface ClusterCheck {
  cluster: Cluster;
  installation: string;
  /** Whether the inspector signs in with a job's OIDC token. */
  isOidc: boolean;
  hasGateway: boolean;
  defaultBranch: () => Promise<string>;
}

export async function* checkCluster(
  inspector: Inspector,
  { cluster, installation, defaultBranch, ...access }: ClusterCheck,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  yield ok(`Kubernetes ${await inspector.version()} is reachable.`);
  yield await checkPermissions(inspector, cluster, access);
  if (cluster.platform === "kserve") {
    yield await orFailure(signal, () => checkKserve(inspector));
    yield* checkExposure(inspector, cluster, installation);
  }
  yield await orFailure(signal, () => checkGpuNodes(inspector, cluster));
  const forbidden = yield* checkRequiredObjects(inspector, cluster);
  if (await inspector.mayReviewUsers()) {
    yield* checkOtherUsers(inspector, cluster, defaultBranch);
  } else {
    forbidden.push("the rights of runners and pull requests");
  }
  if (forbidden.length > 0) {
    yield warning(
      `These credentials may not check for ${forbidden.join(", ")}.`,
      ASK_ADMINISTRATOR,
    );
  }
}
