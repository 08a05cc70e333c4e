import { randomBytes } from "node:crypto";
import { filterAsync } from "es-toolkit";
import type { KubeApi } from "#adapters/kube/api.ts";
import type { TryKeys } from "#adapters/s3/try-keys.ts";
import { InputError } from "#base/errors.ts";
import { GATEWAY_ACCOUNT } from "#serving/manifest/gateway.ts";
import { gatewayNameOf } from "#serving/manifest/traffic.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import {
  DEPLOYER,
  DEPLOYER_TOKEN,
  type KubeObject,
  createIfAbsent,
  deployerKubeconfig,
  exists,
  nameOf,
  secretOf,
  shippedObjects,
} from "./cluster-objects.ts";
import { type Vault, secretStep } from "./environment.ts";
import { shippedKinds } from "./runners.ts";
import {
  NOTHING,
  type Plan,
  type ReadSecret,
  type Step,
  joinPlans,
  leftOut,
  orByHand,
  toDo,
} from "./steps.ts";
import { READERS } from "./template-files.ts";

export const APPLY = "kubectl apply --kustomize cluster";

/** The one that cluster/runners/cluster.yaml names. */
const RUNNER_SECRET = {
  name: "paddock-github-app",
  namespace: "paddock-runners",
};

export interface ClusterRequest {
  api: KubeApi;
  /** The kubeconfig context that `api` uses. */
  context: string;
  settings: Settings;
  cluster: Cluster;
  /** False if the team's manifests differ from Paddock's. An older release's give the runners rights. */
  hasShippedManifests: boolean;
  vault: Vault | undefined;
  readSecret: ReadSecret;
  tryKeys: TryKeys;
}

async function planObjects({
  api,
  context,
  hasShippedManifests,
}: ClusterRequest): Promise<Plan> {
  const missing = await filterAsync(
    shippedObjects(),
    async (object) => !(await exists(api, object)),
  );
  if (missing.length === 0) {
    return NOTHING;
  }
  if (!hasShippedManifests) {
    return leftOut(
      `cluster/ was not applied, because it differs from Paddock's. Review it with paddock init --upgrade, then run ${APPLY}.`,
    );
  }
  return toDo({
    description: `apply cluster/ to ${context}: ${missing.map(nameOf).join(", ")}`,
    fix: `Have the cluster's administrator run ${APPLY}, then run init again.`,
    async perform() {
      for (const object of missing) {
        await createIfAbsent(api, object);
      }
    },
  });
}

function creation(
  { api, context }: ClusterRequest,
  secret: KubeObject,
  content: string,
  step: Pick<Step, "fix" | "after">,
): Plan {
  return toDo({
    ...step,
    description: `create the ${nameOf(secret)} in ${context}, with ${content}`,
    perform: () => createIfAbsent(api, secret),
  });
}

/** Throws if the store refuses the keys, because nothing would replace a Secret that held them. */
async function readBucketKeys(
  { readSecret, tryKeys }: ClusterRequest,
  holder: keyof typeof READERS,
  { key } = READERS[holder],
): Promise<{ keys: Record<string, string>; region?: string } | undefined> {
  const purpose = `with the policy ${READERS[holder].policy}`;
  const id = await readSecret(`${holder}_AWS_ACCESS_KEY_ID`, purpose);
  const secret =
    id && (await readSecret(`${holder}_AWS_SECRET_ACCESS_KEY`, purpose));
  if (!id || !secret) {
    return undefined;
  }
  const keys = { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret };
  const { refusal, region } = (await tryKeys(keys, key)) ?? {};
  if (refusal !== undefined) {
    throw new InputError(
      `Pods could not start with ${holder}_AWS_ACCESS_KEY_ID, so it was left out. ${refusal}`,
      { fix: keysFix(holder) },
    );
  }
  return { keys, region };
}

function keysFix(holder: keyof typeof READERS): string {
  return `Run init again with ${holder}_AWS_ACCESS_KEY_ID and ${holder}_AWS_SECRET_ACCESS_KEY set to keys with the policy ${READERS[holder].policy}.`;
}

async function planStoreSecret(
  request: ClusterRequest,
  after: Step[],
): Promise<Plan> {
  const { api, cluster, settings } = request;
  const metadata = { name: cluster.store_secret, namespace: cluster.namespace };
  if (await exists(api, secretOf(metadata))) {
    return NOTHING;
  }
  const given = await readBucketKeys(request, "POD");
  if (!given) {
    return leftOut(
      `Pods have no keys for the bucket, which they need unless they have a cloud role. ${keysFix("POD")}`,
    );
  }
  const { region = "us-east-1", endpoint } = cluster.store ?? settings.store;
  const stringData = {
    ...given.keys,
    AWS_DEFAULT_REGION: given.region ?? region,
    AWS_ENDPOINT_URL: endpoint,
  };
  return creation(
    request,
    secretOf(metadata, { stringData }),
    "the pods' keys",
    {
      fix: "Apply a filled-in copy of cluster/store-secret.yaml.",
      after,
    },
  );
}

async function planGatewaySecret(
  request: ClusterRequest,
  after: Step[],
): Promise<Plan> {
  const { api, cluster, settings } = request;
  const metadata = {
    name: gatewayNameOf(settings.installation),
    namespace: cluster.namespace,
  };
  if (!settings.gateway.cluster || (await exists(api, secretOf(metadata)))) {
    return NOTHING;
  }
  const own = await readBucketKeys(request, "GATEWAY");
  const given =
    own ??
    (await readBucketKeys(request, "POD", READERS.GATEWAY).catch(
      () => undefined,
    ));
  const stringData = {
    PADDOCK_GATEWAY_TOKEN: randomBytes(32).toString("hex"),
    PADDOCK_GATEWAY_SECRET: randomBytes(32).toString("hex"),
    ...given?.keys,
  };
  const fix = `Create the Secret ${metadata.name}, as Paddock's docs/gateway.md says.`;
  return joinPlans(
    creation(
      request,
      secretOf(metadata, { stringData }),
      "a new token for the gateway",
      { fix, after },
    ),
    own
      ? NOTHING
      : leftOut(
          `The gateway has ${given ? "the pods' read-only keys, so it serves models but cannot store votes, wake an idle version, or note use and failures. Delete" : `no keys for the bucket. Unless its account ${GATEWAY_ACCOUNT} has a cloud role, delete`} its Secret ${metadata.name}. ${keysFix("GATEWAY")}`,
        ),
  );
}

async function planRunnerSecret(
  request: ClusterRequest,
  after: Step[],
): Promise<Plan> {
  const { api, settings, readSecret } = request;
  if (
    shippedKinds(settings).length === 0 ||
    (await exists(api, secretOf(RUNNER_SECRET)))
  ) {
    return NOTHING;
  }
  const github_token = await readSecret(
    "PADDOCK_RUNNER_TOKEN",
    "a GitHub token with which the cluster registers runners",
  );
  const fix = `Create the Secret ${RUNNER_SECRET.name} in ${RUNNER_SECRET.namespace}, with a github_token or a GitHub App's keys.`;
  return github_token === undefined
    ? leftOut(
        `Runners cannot register. Run init again with PADDOCK_RUNNER_TOKEN set to a token that may administer the repository. Or: ${fix}`,
      )
    : creation(
        request,
        secretOf(RUNNER_SECRET, { stringData: { github_token } }),
        "the GitHub token that registers runners (PADDOCK_RUNNER_TOKEN, or else yours)",
        { fix, after },
      );
}

function planKubeconfig(
  { api, context, cluster, vault }: ClusterRequest,
  after: Step[],
  signal: AbortSignal,
): Plan {
  const name = "KUBECONFIG_TEXT";
  if (!vault || vault.names.includes(name) || cluster.oidc_audience) {
    return NOTHING;
  }
  return toDo(
    secretStep(
      { ...vault, after: [...vault.after, ...after] },
      name,
      `to a token of the account ${DEPLOYER}, from the Secret ${DEPLOYER_TOKEN} in ${context}`,
      () => deployerKubeconfig(api, cluster, signal),
    ),
  );
}

/** Plans only what the cluster lacks, and the secret with which jobs sign in to it. */
export async function planCluster(
  request: ClusterRequest,
  signal: AbortSignal,
): Promise<Plan> {
  const objects = await planObjects(request);
  return joinPlans(
    objects,
    await orByHand(keysFix("POD"), () =>
      planStoreSecret(request, objects.steps),
    ),
    await orByHand(keysFix("GATEWAY"), () =>
      planGatewaySecret(request, objects.steps),
    ),
    await planRunnerSecret(request, objects.steps),
    planKubeconfig(request, objects.steps, signal),
  );
}
