// Opens the repository and the cluster that `paddock init` sets up, and plans what they lack.

import { existsSync } from "node:fs";
import { join } from "node:path";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { attempt } from "es-toolkit";
import { GitHub } from "#adapters/github/github.ts";
import { locateOnGitHub } from "#adapters/github/remote.ts";
import { KubeApi } from "#adapters/kube/api.ts";
import { originOf, planCommit } from "#apps/init/checkout.ts";
import type { Vault } from "#apps/init/environment.ts";
import { SCALE_SET } from "#apps/init/first-settings.ts";
import { runnerCommands } from "#apps/init/init-report.ts";
import { APPLY, planCluster } from "#apps/init/plan-cluster.ts";
import { planGitHub } from "#apps/init/plan-github.ts";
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
import {
  SETTINGS_FILES,
  type Setup,
  loadSetup,
} from "#spec/settings/read-settings.ts";
import { proxies, variable } from "./environment.ts";
import type { Prompts } from "./prompts.ts";

export interface SetupRequest {
  folder: string;
  branch: string;
  changes: readonly FileChange[];
  /** From --context. No cluster is contacted unless the user names it. */
  context: string | undefined;
  /** Undefined without a terminal. */
  prompts: Prompts | undefined;
}

/** `runners` holds the commands that start the runners. */
type SetupPlan = Plan & { runners?: string[] };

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

async function clusterPlan(
  { changes, context: given, prompts }: SetupRequest,
  { settings }: Setup,
  access: { vault: Vault | undefined; readSecret: ReadSecret },
  signal: AbortSignal,
): Promise<Plan> {
  const [cluster, ...others] = Object.values(settings.clusters);
  if (cluster === undefined || others.length > 0) {
    return leftOut(
      `init sets up only a single cluster. In each of yours, run ${APPLY}, and create the secrets as Paddock's docs/setup.md says.`,
    );
  }
  const context =
    given ??
    (await prompts?.text("The cluster's kubeconfig context", {
      initial: cluster.context ?? currentContext(),
    }));
  const fix = `Run init again with --context NAME, naming the cluster in an administrator's kubeconfig. It applies cluster/, as ${APPLY} does, and creates the credentials of jobs, pods and runners.`;
  if (context === undefined) {
    return leftOut(`The cluster was left out. ${fix}`);
  }
  const hasShippedManifests = changes
    .filter(({ path }) => [KUSTOMIZATION, ...CLUSTER_MANIFESTS].includes(path))
    .every(({ outcome }) => outcome !== "kept");
  return orByHand(fix, async () => {
    const api = new KubeApi(
      { kubeconfig: variable("KUBECONFIG_TEXT"), context },
      signal,
    );
    return planCluster(
      { ...access, api, context, settings, cluster, hasShippedManifests },
      signal,
    );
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
  const repository = place?.repository ?? "YOUR_TEAM/YOUR_REPOSITORY";
  const plans = [github, hostKeysPlan(place?.serverUrl ?? "", vault)];
  if (!setup.hasClusters) {
    return joinPlans(...plans);
  }
  plans.push(await clusterPlan(request, setup, { vault, readSecret }, signal));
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
  const server =
    place?.serverUrl.replace(/\/\/(www|ssh)\.(?=github\.com$)/, "//") ||
    "https://github.com";
  return {
    ...joinPlans(...plans),
    runners: setup.settings.runners.cluster.includes(SCALE_SET)
      ? runnerCommands(`${server}/${repository}`)
      : [],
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
