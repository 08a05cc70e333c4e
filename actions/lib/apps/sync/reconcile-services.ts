// Takes the services in the clusters from what they are to what their records say.

import { setTimeout as sleep } from "node:timers/promises";
import { uniqBy } from "es-toolkit";
import pMap from "p-map";
import type { Tip } from "#adapters/git/git-state.ts";
import { clusterOf } from "#adapters/kube/cluster-serving.ts";
import { groupBy } from "#base/grouping.ts";
import { orElse } from "#base/tolerate.ts";
import { needsConfirmation } from "#pipeline/planner/wishes.ts";
import { lostFile } from "#pipeline/record/damaged.ts";
import { LABELS } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Observation, Pod, Workload } from "#serving/rollout/objects.ts";
import { publishRouting } from "./publish-routing.ts";
import {
  type Look,
  type Outcome,
  deleteService,
  reconcileService,
} from "./reconcile-service.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";
import { wakeWanted } from "./gateway-notes.ts";

/** Long enough for a pod to stop (30 seconds) and for Argo CD to sync (every three minutes). */
const MAX_WAIT_POLLS = 24;
/** High, so that the waits for services that do not answer overlap. */
const PARALLEL_SERVICES = 64;

export interface ReconcileOptions {
  /** Also applies the manifests of the services that are up again, and probes their health. */
  repairs?: boolean;
  /** Goes on until the services that are stopping have drained, and their pods are gone. */
  waits?: boolean;
  confirmed?: boolean;
}

function byService({
  workloads,
  pods,
  ended,
}: Observation): (name: string) => Observation {
  const grouped = <T extends Workload | Pod>(
    items: T[],
  ): Map<string | undefined, T[]> =>
    groupBy(items, ({ metadata }) => metadata.labels[LABELS.service]);
  const all = {
    workloads: grouped(workloads),
    pods: grouped(pods),
    ended: grouped(ended),
  };
  return (name) => ({
    workloads: all.workloads.get(name) ?? [],
    pods: all.pods.get(name) ?? [],
    ended: all.ended.get(name) ?? [],
  });
}

async function reconcileNamespace(
  run: SyncRun,
  tip: Tip,
  place: Pick<Service, "cluster" | "namespace">,
  { repairs = false, confirmed }: ReconcileOptions,
): Promise<Outcome[]> {
  const { settings, services } = tip;
  const { clusters } = run.connect(tip);
  const namespace = await clusters.open(place, run.signal);
  const all = await namespace.observe();
  const observedOf = byService(all);
  const lookAt = (name: string): Look => ({
    run,
    tip,
    clusters,
    namespace,
    observed: observedOf(name),
  });
  const outcomes = await pMap(
    [...services.values()].filter(
      ({ spec }) =>
        spec.cluster === place.cluster && spec.namespace === place.namespace,
    ),
    // One service that cannot be applied must not keep another's GPUs from being freed.
    (service) =>
      orElse(
        run.signal,
        () => reconcileService(service, lookAt(service.spec.name), repairs),
        (cause) => ({
          problem: `The cluster ${place.cluster} cannot be repaired. ${cause}`,
        }),
      ),
    { concurrency: PARALLEL_SERVICES },
  );

  const names = new Set(
    all.workloads.flatMap(
      ({ metadata: { labels } }) =>
        (labels[LABELS.installation] === settings.installation &&
          labels[LABELS.service]) ||
        [],
    ),
  );
  // A service without a record may belong to a damaged file.
  const orphans = lostFile(tip.damaged)
    ? []
    : [...names].filter((name) => !services.has(name));
  // Many orphans suggest lost records, or another repository that uses the same installation name.
  if (!confirmed && needsConfirmation(orphans.length, names.size)) {
    const problem = `${orphans.length} services in ${place.cluster} have this installation's label but no record. To delete them, run Sync with confirm.`;
    return [...outcomes, { problem }];
  }
  for (const name of clusterOf(settings, place.cluster).applied_by === "paddock"
    ? orphans
    : []) {
    await deleteService(
      { name, installation: settings.installation },
      lookAt(name),
    );
  }
  return outcomes;
}

/** An unreachable cluster does not block the others. */
async function reconcileOnce(
  run: SyncRun,
  options: ReconcileOptions,
): Promise<Outcome[]> {
  const tip = await run.state.known();
  const places = uniqBy(
    [
      ...Object.entries(tip.settings.clusters).map(
        ([cluster, { namespace }]) => ({ cluster, namespace }),
      ),
      ...[...tip.services.values()].map(({ spec }) => spec),
    ],
    ({ cluster, namespace }) => `${cluster} ${namespace}`,
  );
  const outcomes = await pMap(places, (place) =>
    orElse(
      run.signal,
      () => reconcileNamespace(run, tip, place, options),
      (cause) => [
        {
          problem: `The cluster ${place.cluster} cannot be repaired. ${cause}`,
        },
      ],
    ),
  );
  return outcomes.flat();
}

/** Routes traffic away before it deletes anything. Returns the problems that are left, and whether any GPUs were freed. */
export async function reconcileServices(
  run: SyncRun,
  options: ReconcileOptions = {},
): Promise<{ problems: string[]; hasFreed: boolean }> {
  const pollMs = (await run.state.known()).settings.pipeline.poll_s * 1000;
  let unpublished = await publishRouting(run);
  const problems = new Set<string>();
  let [polls, hasFreed] = [0, false];
  for (let { repairs } = options; ; repairs = false) {
    const outcomes = await reconcileOnce(run, { ...options, repairs });
    const events = outcomes.flatMap((outcome) => outcome.events ?? []);
    const has = (state: Outcome["state"]): boolean =>
      outcomes.some((outcome) => outcome.state === state);
    // An idle adapter answers until its base has drained, and such a request keeps the base.
    const mayEndDrain = has("draining") && events.length > 0;
    for (const problem of mayEndDrain ? await wakeWanted(run) : []) {
      problems.add(problem);
    }
    // A drain has its own deadline, which only the planner applies.
    const hasChanged =
      (events.length > 0 || has("draining")) &&
      ((await update(run, () => ({ events }))).entries.length > 0 ||
        mayEndDrain);
    if (hasChanged && unpublished.length === 0) {
      unpublished = await publishRouting(run);
    }
    hasFreed ||= has("freed");
    polls += has("draining") ? 0 : 1;
    const goesOn =
      options.waits &&
      (has("draining") || (has("stopping") && polls < 2 * MAX_WAIT_POLLS));
    for (const { state, problem } of outcomes) {
      if (problem && !(state === "stopping" && (goesOn || !options.waits))) {
        problems.add(problem);
      }
    }
    if (!goesOn) {
      return { problems: [...unpublished, ...problems], hasFreed };
    }
    await sleep(hasChanged ? 0 : pollMs / 2, undefined, { signal: run.signal });
    await run.state.read();
  }
}
