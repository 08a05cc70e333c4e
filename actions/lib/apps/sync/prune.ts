// Deletes what the records no longer hold, and frees its GPUs once its pods are gone.

import type { Tip } from "#adapters/git/git-state.ts";
import { clusterOf } from "#adapters/kube/cluster-serving.ts";
import { groupBy } from "#base/grouping.ts";
import { orElse } from "#base/tolerate.ts";
import { comesTrue } from "#base/wait.ts";
import {
  type PendingEvent,
  needsConfirmation,
} from "#pipeline/planner/planner.ts";
import { byName, liveServices } from "#pipeline/record/queries.ts";
import { mainAttempt } from "#pipeline/record/record.ts";
import { LABELS } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import type { Pod, Workload } from "#serving/rollout/objects.ts";
import { advance } from "./announce.ts";
import { publishRouting } from "./publish-routing.ts";
import type { SyncRun } from "./run.ts";

/** A pod has 30 seconds to stop, and Argo CD looks every three minutes. */
const PATIENT_POLLS = 24;

type Place = Pick<Service, "cluster" | "namespace">;

export interface Pruning {
  /** Some GPUs were freed. */
  released: boolean;
  troubles: string[];
}

interface Sweep {
  gone: string[];
  lingering: string[];
  troubles: string[];
}

function serviceOf({ metadata }: Workload | Pod): string {
  return metadata.labels[LABELS.service] ?? "";
}

function leavingServices({ records }: Tip): Service[] {
  return [...byName(records.flatMap(({ leaving }) => leaving)).values()];
}

async function sweepPlace(
  run: SyncRun,
  tip: Tip,
  place: Place,
  confirmed: boolean,
): Promise<Sweep> {
  const { installation } = tip.settings;
  const namespace = await run.connect(tip).clusters.open(place, run.signal);
  const { workloads, pods } = await namespace.observe();
  const leaving = byName(
    leavingServices(tip).filter(
      ({ cluster, namespace: name }) =>
        cluster === place.cluster && name === place.namespace,
    ),
  );
  const ours = workloads.filter((workload) => {
    const { labels, ownerReferences } = workload.metadata;
    return (
      ownerReferences.length === 0 &&
      labels[LABELS.installation] ===
        (leaving.get(serviceOf(workload))?.installation ?? installation)
    );
  });
  const names = new Set(ours.map(serviceOf));
  const live = liveServices(tip.records);
  const orphans = [...names].filter(
    (name) => !live.has(name) && !leaving.has(name),
  );
  // So many point to lost records, or to another repository with this installation's name.
  const sparesOrphans =
    !confirmed && needsConfirmation(orphans.length, names.size);

  const isOurJob =
    clusterOf(tip.settings, place.cluster).applied_by === "paddock";
  const previewed = new Set(
    tip.records.map(
      (record) => record.preview && mainAttempt(record).service?.name,
    ),
  );
  for (const workload of ours) {
    const name = serviceOf(workload);
    const isDoomed =
      leaving.has(name) || (orphans.includes(name) && !sparesOrphans);
    if (
      isDoomed &&
      (isOurJob || previewed.has(name)) &&
      !workload.metadata.deletionTimestamp &&
      !liveServices((await run.state.read()).records).has(name)
    ) {
      await namespace.delete(workload);
      run.progress.note(`Deleted the ${workload.kind} ${name}.`);
    }
  }
  const present = new Set([...workloads, ...pods].map(serviceOf));
  return {
    gone: [...leaving.keys()].filter((name) => !present.has(name)),
    lingering: [...leaving.keys()].filter((name) => present.has(name)),
    troubles: sparesOrphans
      ? [
          `${orphans.length} services in ${place.cluster} have this installation's label and no record. Dispatch a run with confirm to delete them.`,
        ]
      : [],
  };
}

/** A cluster that cannot be reached holds up no other. */
async function sweep(run: SyncRun, confirmed: boolean): Promise<Sweep> {
  const tip = await run.state.read();
  const configured = Object.entries(tip.settings.clusters).map(
    ([cluster, { namespace }]) => ({ cluster, namespace }),
  );
  const places = groupBy(
    [...configured, ...leavingServices(tip)],
    ({ cluster, namespace }) => `${cluster} ${namespace}`,
  );
  const sweeps: Sweep[] = [];
  for (const place of [...places.values()].flatMap(([one]) => one ?? [])) {
    sweeps.push(
      await orElse(
        run.signal,
        () => sweepPlace(run, tip, place, confirmed),
        (cause) => ({
          gone: [],
          lingering: [],
          troubles: [`The cluster ${place.cluster} cannot be pruned. ${cause}`],
        }),
      ),
    );
  }
  return {
    gone: sweeps.flatMap(({ gone }) => gone),
    lingering: sweeps.flatMap(({ lingering }) => lingering),
    troubles: sweeps.flatMap(({ troubles }) => troubles),
  };
}

function releases({ records }: Tip, gone: readonly string[]): PendingEvent[] {
  return records.flatMap(({ id, leaving }) =>
    leaving
      .filter(({ name }) => gone.includes(name))
      .map(({ name }) => ({ id, event: { type: "released", service: name } })),
  );
}

export async function prune(
  run: SyncRun,
  { waits = false, confirmed = false } = {},
): Promise<Pruning> {
  const pollMs = (await run.state.read()).settings.pipeline.poll_s * 1000;
  const result: Pruning = { released: false, troubles: [] };
  const isClear = async (): Promise<boolean> => {
    const { gone, lingering, troubles } = await sweep(run, confirmed);
    if (gone.length > 0) {
      await advance(run, (tip) => ({ events: releases(tip, gone) }));
      result.released = true;
    }
    result.troubles = [
      ...troubles,
      ...lingering.map(
        (name) =>
          `${name} was torn down, but it or its pods are still there, and its GPUs count as held.`,
      ),
    ];
    return lingering.length === 0;
  };
  await comesTrue(isClear, {
    limitMs: waits ? PATIENT_POLLS * pollMs : 0,
    intervalMs: pollMs / 2,
    signal: run.signal,
  });
  return result;
}

/** Takes traffic off what has just been stopped, and then deletes it. It gives what went wrong. */
export async function withdraw(run: SyncRun): Promise<string[]> {
  const unrouted = await publishRouting(run);
  return [...unrouted, ...(await prune(run, { waits: true })).troubles];
}
