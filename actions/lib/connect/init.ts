// Opens the repository and the cluster that `paddock init` sets up, and plans what they lack.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { attempt, once } from "es-toolkit";
import { GitHub } from "#adapters/github/github.ts";
import { locateOnGitHub, webUrlOf } from "#adapters/github/remote.ts";
import { KubeApi } from "#adapters/kube/api.ts";
import { Inspector } from "#adapters/kube/inspector.ts";
import { allocatable, gpuMemoryGibOf } from "#adapters/kube/nodes.ts";
import { originOf, planCommit } from "#apps/init/checkout.ts";
import type { Vault } from "#apps/init/environment.ts";
import type { Facts } from "#apps/init/first-settings.ts";
import { APPLY, planCluster } from "#apps/init/plan-cluster.ts";
import { planGitHub } from "#apps/init/plan-github.ts";
import { runnerCommands, shippedKinds } from "#apps/init/runners.ts";
import {
  NOTHING,
  type Plan,
  type ReadSecret,
  joinPlans,
  leftOut,
  orByHand,
} from "#apps/init/steps.ts";
import type { FileChange } from "#apps/init/team-files.ts";
import {
  CLUSTER_MANIFESTS,
  KUSTOMIZATION,
  SETTINGS,
} from "#apps/init/template-files.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { orElse } from "#base/tolerate.ts";
import {
  SETTINGS_FILES,
  type Setup,
  loadSetup,
} from "#spec/settings/read-settings.ts";
import { openKeyTrier } from "./adapters.ts";
import { proxies, variable } from "./environment.ts";
import type { Prompts } from "./prompts.ts";

/** Gives --context, or asks once. No cluster is contacted unless the user names it. */
export type AskContext = (usual?: string) => Promise<string | undefined>;

export interface SetupRequest {
  folder: string;
  branch: string;
  changes: readonly FileChange[];
  context: AskContext;
  /** Undefined without a terminal. */
  prompts: Prompts | undefined;
}

/** `runners` holds the commands that start the runners. */
type SetupPlan = Plan & { runners?: string[] };
/** `arcVersion` is that of the controller which the cluster already has. */
type ClusterPlan = Plan & { arcVersion?: string };

function secretReader(prompts: Prompts | undefined): ReadSecret {
  const known = new Map<string, string | undefined>();
  const inEnvironment = (name: string): string | undefined => {
    if (name === "GH_TOKEN") {
      return variable(name) ?? variable("GITHUB_TOKEN");
    }
    if (name === "PADDOCK_RUNNER_TOKEN") {
      // Any other kind of token reaches all of the user's repositories, so it is not left in a cluster.
      const own = known.get("GH_TOKEN");
      return (
        variable(name) ?? (own?.startsWith("github_pat_") ? own : undefined)
      );
    }
    // A session's keys would expire within hours.
    return name.startsWith("AWS_") && variable("AWS_SESSION_TOKEN")
      ? undefined
      : variable(name);
  };
  return async (name, purpose) => {
    if (known.has(name)) {
      return known.get(name);
    }
    const value =
      inEnvironment(name) ?? (await prompts?.secret(`${name}, ${purpose}`));
    rememberSecret(value);
    known.set(name, value);
    return value;
  };
}

function currentContext(): string | undefined {
  const config = new KubeConfig();
  attempt(() => config.loadFromDefault());
  return config.getCurrentCluster()?.server.startsWith("https://")
    ? config.getCurrentContext()
    : undefined;
}

export function contextAsker(
  given: string | undefined,
  prompts: Prompts | undefined,
): AskContext {
  return once(
    async (usual?: string) =>
      given ??
      prompts?.text("The cluster's kubeconfig context", {
        initial: usual ?? currentContext(),
      }),
  );
}

function openApi(context: string, signal: AbortSignal): KubeApi {
  return new KubeApi(
    { kubeconfig: variable("KUBECONFIG_TEXT"), context },
    signal,
  );
}

/** What the nodes say of their GPUs. The cluster's own plan reports why it cannot be reached. */
export async function gpuFactsOf(
  askContext: AskContext,
  signal: AbortSignal,
): Promise<Pick<Facts, "gpuMemory" | "gpusPerNode">> {
  const context = await askContext();
  const nodes = await orElse(
    signal,
    async () =>
      context === undefined
        ? []
        : new Inspector(openApi(context, signal), "").nodes(),
    () => [],
  );
  const counts =
    nodes?.map((node) => allocatable(node, "nvidia.com/gpu")) ?? [];
  return {
    gpuMemory: gpuMemoryGibOf(nodes ?? []),
    gpusPerNode: Math.max(0, ...counts) || undefined,
  };
}

async function clusterPlan(
  { changes, context: askContext }: SetupRequest,
  { settings }: Setup,
  access: { vault: Vault | undefined; readSecret: ReadSecret },
  signal: AbortSignal,
): Promise<ClusterPlan> {
  const [cluster, ...others] = Object.values(settings.clusters);
  if (cluster === undefined || others.length > 0) {
    return leftOut(
      `init sets up only a single cluster. In each of yours, run ${APPLY}, and create the secrets as Paddock's docs/setup.md says.`,
    );
  }
  const context = await askContext(cluster.context);
  const fix = `Run init again with --context NAME, naming the cluster in an administrator's kubeconfig. It applies cluster/, as ${APPLY} does, and creates the credentials of jobs, pods and runners.`;
  if (context === undefined) {
    return leftOut(`The cluster was left out. ${fix}`);
  }
  const hasShippedManifests = changes
    .filter(({ path }) => [KUSTOMIZATION, ...CLUSTER_MANIFESTS].includes(path))
    .every(({ outcome }) => outcome !== "kept");
  return orByHand(fix, async () => {
    const api = openApi(context, signal);
    const tryKeys = await openKeyTrier(settings, cluster, signal);
    const plan = await planCluster(
      {
        ...access,
        api,
        context,
        settings,
        cluster,
        hasShippedManifests,
        tryKeys,
      },
      signal,
    );
    const arc = await new Inspector(api, cluster.namespace).arc();
    return { ...plan, arcVersion: arc?.version };
  });
}

/** The user's token goes to a host other than GitHub's own only if GITHUB_API_URL names it. */
function placeOf(origin: string): ReturnType<typeof locateOnGitHub> {
  const given = variable("GITHUB_API_URL");
  const place = locateOnGitHub(origin, given);
  return given || /\.(github|ghe)\.com$/.test(place?.apiUrl ?? "")
    ? place
    : undefined;
}

/** Jobs know only github.com's SSH host keys. */
function hostKeysPlan(serverUrl: string, vault: Vault | undefined): Plan {
  const host = URL.canParse(serverUrl)
    ? new URL(serverUrl).hostname
    : "github.com";
  return /^(www\.|ssh\.)?github\.com$/.test(host) ||
    vault?.names.includes("PADDOCK_DEPLOY_KEY") !== false
    ? NOTHING
    : leftOut(
        `Jobs cannot use a deploy key until they know the host. Set the repository variable PADDOCK_SSH_KNOWN_HOSTS to the output of ssh-keyscan ${host}, after comparing it with the published fingerprints.`,
      );
}

async function planWithSettings(
  request: SetupRequest,
  setup: Setup,
  signal: AbortSignal,
): Promise<SetupPlan> {
  const { folder, branch, changes, prompts } = request;
  const readSecret = secretReader(prompts);
  const origin = await originOf(folder);
  const place = placeOf(origin ?? "");
  const token =
    place &&
    (await readSecret(
      "GH_TOKEN",
      `an administrator's token for ${place.repository}`,
    ));
  const { vault, ...github }: Plan & { vault?: Vault } =
    place && token
      ? await planGitHub(
          new GitHub(
            { ...place, token, proxies: proxies(), canWait: false },
            signal,
          ),
          { setup, branch },
          readSecret,
        )
      : leftOut(
          `The label, the environment, its secrets and the deploy key were left out. Run init again ${place ? "" : "in the top folder of a clone whose origin is on GitHub (Enterprise Server also needs GITHUB_API_URL), "}with GH_TOKEN set to an administrator's token, and with --yes if there is no terminal.`,
        );
  const plans = [github, hostKeysPlan(place?.serverUrl ?? "", vault)];
  if (!setup.hasClusters) {
    return joinPlans(...plans);
  }
  const cluster = await clusterPlan(
    request,
    setup,
    { vault, readSecret },
    signal,
  );
  plans.push(cluster);
  if (origin) {
    const ours = changes.filter(
      ({ path, outcome }) =>
        path === SETTINGS || !["kept", "skipped"].includes(outcome),
    );
    plans.push(
      await planCommit(
        folder,
        ours.map(({ path }) => path),
      ),
    );
  }
  const kinds = shippedKinds(setup.settings);
  return {
    ...joinPlans(...plans),
    runners: runnerCommands(kinds, webUrlOf(place), cluster.arcVersion),
  };
}

/** Only reads. Whatever cannot be planned becomes a warning. */
export async function planSetup(
  request: SetupRequest,
  signal: AbortSignal,
): Promise<SetupPlan> {
  const file = SETTINGS_FILES.map((name) => join(request.folder, name)).find(
    existsSync,
  );
  const plan = await orByHand("Correct that, then run init again.", async () =>
    planWithSettings(request, await loadSetup(file), signal),
  );
  signal.throwIfAborted();
  return plan;
}
