// The adapters of the GitOps flow: git, GitHub, buckets and clusters.

import { randomUUID } from "node:crypto";
import { GitState, type Tip } from "#adapters/git/git-state.ts";
import { Git } from "#adapters/git/git.ts";
import type { GitHubAccess } from "#adapters/github/github.ts";
import {
  ClusterServing,
  type Clusters,
  clusterOf,
} from "#adapters/kube/cluster-serving.ts";
import { Namespace } from "#adapters/kube/namespace.ts";
import type { Connections, SyncRun } from "#apps/sync/run.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { InputError, PlatformError } from "#base/errors.ts";
import { type Remote, remoteUrl } from "#base/io/git-process.ts";
import type { Progress, Supervision } from "#base/progress.ts";
import { HOUR_MS } from "#base/units.ts";
import { waitUntil } from "#base/wait.ts";
import { publishWeights } from "#model/weights/transfer/publish.ts";
import { GC_FILE, hasTombstone } from "#pipeline/record/gc-state.ts";
import { type Placement, weightsRootOf } from "#pipeline/record/placement.ts";
import { isTemporary } from "#pipeline/record/record.ts";
import { NO_CLUSTER } from "#pipeline/report/plan-report.ts";
import { type Adapters, organizationOf } from "#pipeline/stages/adapters.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { bucketAdapters, kubeAccess, openBucket, openHub } from "./adapters.ts";
import { proxies, variable } from "./environment.ts";
import { deployKeyFor } from "./deploy-key.ts";

/** Treats weights with a gc tombstone as missing, and waits for gc to finish before they are written again. */
function tombstoneAwareAdapters(
  tip: Tip,
  state: GitState,
  progress: Progress,
): Omit<Adapters, "serving"> {
  const adapters = bucketAdapters(tip.settings, tip.openFile);
  const isBeingDeleted = (
    { gc }: Tip,
    { service }: Pick<Placement, "service">,
  ): boolean => hasTombstone(gc, weightsRootOf(service), Date.now());
  return {
    ...adapters,
    findStored: async (placement, signal) =>
      isBeingDeleted(tip, placement)
        ? null
        : adapters.findStored(placement, signal),
    async openStore(placement, signal) {
      const isWritable = async (): Promise<boolean> =>
        !isBeingDeleted(await state.read(), placement);
      if (!(await isWritable())) {
        const place = weightsRootOf(placement.service);
        progress.note(`Waiting while gc is deleting ${place}`);
        await waitUntil(isWritable, {
          limitMs: HOUR_MS,
          intervalMs: tip.settings.pipeline.poll_s * 1000,
          signal,
          timeoutError: () =>
            new PlatformError(`${place} has had a tombstone for an hour.`, {
              fix: `Check the clock of the runner that wrote ${GC_FILE}, and remove this tombstone from the file.`,
            }),
        });
      }
      return adapters.openStore(placement, signal);
    },
  };
}

function weightStoresOf(settings: Settings): Connections["weightStores"] {
  const stores = Object.values(settings.clusters).map(
    ({ store }) => store ?? settings.store,
  );
  return new Map(
    [...stores, settings.store].map((store) => [
      store.url.replace(/\/*$/, "/"),
      (signal) => openBucket({ ...settings, store }, signal),
    ]),
  );
}

function connect(tip: Tip, state: GitState, progress: Progress): Connections {
  const { settings } = tip;
  const adapters = tombstoneAwareAdapters(tip, state, progress);
  const clusters: Clusters = {
    settings,
    async manifestOf(name, isFresh) {
      const latest = await (isFresh ? state.read() : state.known());
      const service = latest.services.get(name);
      if (service === undefined || service.phase === "deleting") {
        return undefined;
      }
      const { spec, held, gpu_hours: users } = service;
      const isUncommitted = latest.records.some(
        (record) => record.id in users && isTemporary(record),
      );
      return { text: await latest.manifestOf(spec), spec, held, isUncommitted };
    },
    async open({ cluster, namespace }, signal) {
      const { KubeApi } = await import("#adapters/kube/api.ts");
      const access = kubeAccess(clusterOf(settings, cluster));
      return new Namespace(new KubeApi(access, signal), namespace);
    },
  };
  return {
    ...adapters,
    clusters,
    weightStores: weightStoresOf(settings),
    async publish(placement, model_repo, supervision) {
      const { signal } = supervision;
      const { commitToHub } = await import("#adapters/hub/commit.ts");
      const hub = await openHub(settings);
      await publishWeights(
        {
          wanted: { model_repo, ...placement.weights },
          store: await adapters.openStore(placement, signal),
          organization: organizationOf(adapters, signal),
          isPrivate: settings.hub.private,
          commit: (commit) => commitToHub(hub, commit, signal),
        },
        supervision,
      );
    },
    serving: new ClusterServing(clusters),
  };
}

async function openRun(
  id: string,
  remote: Remote,
  supervision: Supervision,
): Promise<SyncRun> {
  const deployKey = await deployKeyFor(remote.url);
  const git = await Git.open({ ...remote, deployKey }, supervision.signal);
  const state = new GitState(git);
  return {
    ...supervision,
    id,
    state,
    connect: (tip) => connect(tip, state, supervision.progress),
  };
}

/** A variable that the runner sets for every job. */
function runnerVariable(name: string): string {
  const value = variable(name);
  if (value === undefined) {
    throw new PlatformError(`${name} is not set.`, {
      fix: "This is a GitHub action. In a terminal, use paddock sync.",
    });
  }
  return value;
}

export async function openWorkflowRun(
  { token, canWait }: Pick<GitHubAccess, "token" | "canWait">,
  supervision: Supervision,
): Promise<SyncRun> {
  rememberSecret(token);
  const access: GitHubAccess = {
    apiUrl: runnerVariable("GITHUB_API_URL"),
    serverUrl: runnerVariable("GITHUB_SERVER_URL"),
    repository: runnerVariable("GITHUB_REPOSITORY"),
    token,
    proxies: proxies(),
    canWait,
  };
  const { GitHub } = await import("#adapters/github/github.ts");
  const run = await openRun(
    runnerVariable("GITHUB_RUN_ID"),
    { url: `${access.serverUrl}/${access.repository}`, token },
    supervision,
  );
  return { ...run, github: new GitHub(access, supervision.signal) };
}

/** `remote` is a URL, or the name of a remote of the current checkout. Git supplies the credentials, except a deploy key. */
export async function openTerminalRun(
  remote: string,
  supervision: Supervision,
  id = `terminal-${randomUUID().slice(0, 8)}`,
): Promise<SyncRun> {
  return openRun(id, { url: await remoteUrl(remote) }, supervision);
}

/** Like `openTerminalRun`, but throws if paddock.yaml names no cluster. */
export async function openConfiguredRun(
  remote: string,
  supervision: Supervision,
): Promise<SyncRun> {
  const run = await openTerminalRun(remote, supervision);
  if (!(await run.state.read()).hasClusters) {
    throw new InputError(NO_CLUSTER, {
      fix: "First merge a paddock.yaml that names a cluster.",
    });
  }
  return run;
}
