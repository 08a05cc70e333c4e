import { compact, filterAsync } from "es-toolkit";
import type { Inspector } from "#adapters/kube/inspector.ts";
import {
  type Permission,
  requiredPermissions,
} from "#adapters/kube/namespace.ts";
import type { TryKeys } from "#adapters/s3/try-keys.ts";
import { gatewayNameOf } from "#serving/manifest/traffic.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { READERS } from "../init/template-files.ts";
import { checkOtherUsers, lacking } from "./cluster-access.ts";
import {
  ASK_ADMINISTRATOR,
  type Finding,
  failed,
  ok,
  orFailure,
  warning,
} from "./finding.ts";
import { checkNodes } from "./nodes.ts";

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
  tryKeys: TryKeys;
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
  yield* checkNodes(inspector, cluster);
  const forbidden = yield* checkRequiredObjects(inspector, cluster);
  const readers = [
    { name: cluster.store_secret, ...READERS.POD },
    access.hasGateway && {
      name: gatewayNameOf(installation),
      ...READERS.GATEWAY,
    },
  ];
  for (const { name, policy, key } of compact(readers)) {
    const trial = await access.tryKeys(await inspector.secret(name), key);
    if (trial) {
      yield trial.refusal === undefined
        ? ok(`The keys in the Secret ${name} can read the bucket.`)
        : failed(
            `Pods cannot start with the keys in the Secret ${name}. ${trial.refusal}`,
            `Give those keys the policy ${policy}.`,
          );
    }
  }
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
