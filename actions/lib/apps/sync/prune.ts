// Deletes the services and the replicas that no record uses, and frees their GPUs once their pods are gone.

import { setTimeout as sleep } from "node:timers/promises";
import { uniqBy } from "es-toolkit";
import type { Tip } from "#adapters/git/git-state.ts";
import { applyService, clusterOf } from "#adapters/kube/cluster-serving.ts";
import { orElse } from "#base/tolerate.ts";
import { pollUntil } from "#base/wait.ts";
import {
  type PendingEvent,
  needsConfirmation,
} from "#pipeline/planner/planner.ts";
import { lostFile } from "#pipeline/record/damaged.ts";
import {
  byName,
  drainingServices,
  liveServices,
} from "#pipeline/record/queries.ts";
import { isTemporary, mainAttempt } from "#pipeline/record/record.ts";
import { LABELS } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Pod, Workload } from "#serving/rollout/objects.ts";
import { drainWatcher } from "./drain.ts";
import { publishRouting } from "./publish-routing.ts";
import type { SyncRun } from "./run.ts";
import { update } from "./update.ts";

/** Long enough for a pod to stop (30 seconds) and for Argo CD to sync (every three minutes). */
const MAX_WAIT_POLLS = 24;

type Place = Pick<Service, "cluster" | "namespace">;

export interface PruneResult {
  /** True if any GPUs were freed. */
  released: boolean;
  problems: string[];
}

interface SweepResult {
  /** The services that have no pods left, or no more than their versions need. */
  gone: { service: string; remaining: number }[];
  /** A message for each of the others. */
  lingering: string[];
  problems: string[];
}

function serviceOf({ metadata }: Workload | Pod): string {
  return metadata.labels[LABELS.service] ?? "";
}

function leavingServices({ records }: Tip): Service[] {
  return [...byName(records.flatMap(({ leaving }) => leaving)).values()];
}

async function sweepNamespace(
  run: SyncRun,
  tip: Tip,
  place: Place,
  confirmed: boolean,
): Promise<SweepResult> {
  const { installation } = tip.settings;
  const { clusters } = run.connect(tip);
  const namespace = await clusters.open(place, run.signal);
  const { workloads, pods } = await namespace.observe();
  const leaving = byName(
    leavingServices(tip).filter(
      ({ cluster, namespace: name }) =>
        cluster === place.cluster && name === place.namespace,
    ),
  );
  const managed = workloads.filter((workload) => {
    const { labels, ownerReferences } = workload.metadata;
    return (
      ownerReferences.length === 0 &&
      labels[LABELS.installation] ===
        (leaving.get(serviceOf(workload))?.installation ?? installation)
    );
  });
  const names = new Set(managed.map(serviceOf));
  const live = liveServices(tip.records);
  // A service that no readable record uses may belong to a damaged one.
  const orphans = lostFile(tip.damaged)
    ? []
    : [...names].filter((name) => !live.has(name) && !leaving.has(name));
  // Many orphans suggest lost records, or another repository that uses the same installation name.
  const keepsOrphans =
    !confirmed && needsConfirmation(orphans.length, names.size);

  const paddockApplies =
    clusterOf(tip.settings, place.cluster).applied_by === "paddock";
  const draining = drainingServices(tip.records);
  const uncommitted = new Set(
    tip.records.map(
      (record) => isTemporary(record) && mainAttempt(record).service?.name,
    ),
  );
  for (const workload of managed) {
    const name = serviceOf(workload);
    const shouldDelete =
      (leaving.has(name) && !live.has(name)) ||
      (orphans.includes(name) && !keepsOrphans);
    if (
      shouldDelete &&
      !draining.has(name) &&
      (paddockApplies || uncommitted.has(name)) &&
      !workload.metadata.deletionTimestamp &&
      !liveServices((await run.state.read()).records).has(name)
    ) {
      await namespace.delete(workload);
      run.progress.note(`Deleted the ${workload.kind} ${name}.`);
    }
  }
  const present = new Set([...workloads, ...pods].map(serviceOf));
  const gone: SweepResult["gone"] = [];
  const lingering: string[] = [];
  for (const service of leaving.keys()) {
    const smaller = live.get(service);
    const remaining = smaller?.replicas ?? 0;
    if (smaller) {
      await applyService(clusters, namespace, smaller);
    }
    const isLingering = smaller
      ? pods.filter((pod) => serviceOf(pod) === service).length > remaining
      : present.has(service);
    if (isLingering) {
      lingering.push(
        smaller
          ? `${service} was scaled down, but its other pods still exist, so their GPUs count as held.`
          : `${service} was torn down, but it or its pods still exist, so its GPUs count as held.`,
      );
    } else {
      gone.push({ service, remaining });
    }
  }
  const orphanWarning = `${orphans.length} services in ${place.cluster} have this installation's label but no record. To delete them, run Sync with confirm.`;
  return { gone, lingering, problems: keepsOrphans ? [orphanWarning] : [] };
}

/** Sweeps every namespace. An unreachable cluster does not block the others. */
async function sweep(run: SyncRun, confirmed: boolean): Promise<SweepResult> {
  const tip = await run.state.read();
  const configured = Object.entries(tip.settings.clusters).map(
    ([cluster, { namespace }]) => ({ cluster, namespace }),
  );
  const places = uniqBy(
    [...configured, ...leavingServices(tip)],
    ({ cluster, namespace }) => `${cluster} ${namespace}`,
  );
  const sweeps: SweepResult[] = [];
  for (const place of places) {
    sweeps.push(
      await orElse(
        run.signal,
        () => sweepNamespace(run, tip, place, confirmed),
        (cause) => ({
          gone: [],
          lingering: [],
          problems: [`Could not prune the cluster ${place.cluster}. ${cause}`],
        }),
      ),
    );
  }
  return {
    gone: sweeps.flatMap(({ gone }) => gone),
    lingering: sweeps.flatMap(({ lingering }) => lingering),
    problems: sweeps.flatMap(({ problems }) => problems),
  };
}

function releaseEvents(
  { records }: Tip,
  gone: SweepResult["gone"],
): PendingEvent[] {
  return records.flatMap(({ id, leaving }) =>
    gone
      .filter(({ service }) => leaving.some(({ name }) => name === service))
      .map((freed) => ({ id, event: { type: "released", ...freed } })),
  );
}

export async function prune(
  run: SyncRun,
  { wait = false, confirmed = false } = {},
): Promise<PruneResult> {
  const pollMs = (await run.state.known()).settings.pipeline.poll_s * 1000;
  const result: PruneResult = { released: false, problems: [] };
  const isAllDeleted = async (): Promise<boolean> => {
    const { gone, lingering, problems } = await sweep(run, confirmed);
    if (gone.length > 0) {
      await update(run, (tip) => ({
        events: releaseEvents(tip, gone),
      }));
      result.released = true;
    }
    result.problems = [...problems, ...lingering];
    return lingering.length === 0;
  };
  // A drain has its own deadline. Meanwhile other services are deleted as soon as they are torn down.
  const isDraining = drainWatcher(run);
  const awaitDrains = async (): Promise<void> => {
    while (await isDraining()) {
      await isAllDeleted();
      await sleep(pollMs / 2, undefined, { signal: run.signal });
    }
  };
  await awaitDrains();
  await pollUntil(() => awaitDrains().then(isAllDeleted), {
    limitMs: wait ? MAX_WAIT_POLLS * pollMs : 0,
    intervalMs: pollMs / 2,
    signal: run.signal,
  });
  return result;
}

/** Routes traffic away from stopped versions, then deletes their services. Returns the problems found. */
export async function unrouteAndPrune(run: SyncRun): Promise<string[]> {
  const routingProblems = await publishRouting(run);
  return [...routingProblems, ...(await prune(run, { wait: true })).problems];
}
