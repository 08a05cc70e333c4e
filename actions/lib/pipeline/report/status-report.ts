// What `paddock status` shows: each version, and each cluster's GPUs.

import { sumBy } from "es-toolkit";
import { code, document, plain, table } from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import { formatAmount, formatTime, listOf, plural } from "#base/format.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { blendsOf } from "../planner/blends.ts";
import { formerDefaultsNotice } from "../planner/former-defaults.ts";
import { gpuHoursOf, gpuSharesOf } from "../planner/holders.ts";
import type { RepoState } from "../planner/planner.ts";
import { isOutdated } from "../planner/upgrades.ts";
import { byName, openWork } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isTemporary,
  mainAttempt,
} from "../record/record.ts";
import {
  type ReportContext,
  describeUnhealthy,
  headlineOf,
  reportContextOf,
} from "./headline.ts";

const MAX_DETAIL_LENGTH = 200;

/** What `status --json` adds to a record. */
export interface Standing {
  /** Absent for a preview or a reference. */
  name?: string;
  /** As last seen. Absent unless the version is deployed. */
  health?: "healthy" | "unhealthy";
  /** Its share of the GPUs of its services. */
  gpus: number;
  /** Absent for a version that stopped under Paddock 0.1.0. */
  gpu_hours?: number;
  /** Those hours at its cluster's present price. */
  cost?: number;
  last_use?: string;
  outdated: boolean;
}

export function standingsOf(
  { records, settings }: RepoState,
  now: number,
): (record: SubmissionRecord) => Standing {
  const shares = gpuSharesOf(records);
  return (record) => {
    const gpus = shares.get(record.id) ?? 0;
    const gpu_hours =
      record.gpu_time || gpus > 0 ? gpuHoursOf(record, gpus, now) : undefined;
    const cluster = mainAttempt(record).service?.cluster ?? "";
    const price = settings.clusters[cluster]?.gpu.cost_per_hour;
    return {
      name: isTemporary(record) ? undefined : nameOf(record.file),
      health: record.serving && (record.unhealthy ? "unhealthy" : "healthy"),
      gpus,
      gpu_hours,
      cost:
        gpu_hours === undefined || price === undefined
          ? undefined
          : gpu_hours * price,
      last_use: record.use?.used_at,
      outdated: isOutdated(record, settings),
    };
  };
}

function rowOf(
  record: SubmissionRecord,
  standing: Standing,
  context: ReportContext,
): string[] {
  const {
    name = record.file,
    health,
    gpus,
    gpu_hours,
    cost,
    last_use,
    outdated,
  } = standing;
  const { phase, title, line } = headlineOf(record, context);
  const detail = record.unhealthy ? describeUnhealthy(record.unhealthy) : line;
  const states = [
    title,
    phase.kind !== "unhealthy" && health,
    outdated && "outdated",
  ];
  const hours = gpu_hours === undefined ? "" : `${gpu_hours.toFixed(1)} GPU h`;
  return [
    code(record.id),
    code(name),
    states.filter(Boolean).join(", "),
    formatAmount(gpus),
    cost?.toFixed(2) ?? hours,
    last_use ? formatTime(last_use) : "",
    phase.kind === "deployed"
      ? code(record.serving?.endpoint.url ?? "")
      : plain(excerpt(detail, MAX_DETAIL_LENGTH)),
  ];
}

function clusterLines(
  { records, settings }: RepoState,
  { holders, queue }: ReportContext,
): string[] {
  const held = [...holders.values()].map(({ service }) => service);
  const wanted = byName(
    openWork(records).flatMap(
      ({ record, attempt }) => (queue.has(record.id) && attempt.service) || [],
    ),
  );
  const { max_gpus: total } = settings.policy;
  const freeInAll = (total ?? Infinity) - sumBy(held, gpusHeldBy);
  const lacking = (service: Service): number =>
    gpusHeldBy({
      ...service,
      replicas: service.replicas - (holders.get(service.name)?.replicas ?? 0),
    });
  const lines = Object.entries(settings.clusters).map(
    ([name, { max_gpus = Infinity }]) => {
      const isHere = ({ cluster }: Service): boolean => cluster === name;
      const used = sumBy(held.filter(isHere), gpusHeldBy);
      const free = Math.max(0, Math.min(freeInAll, max_gpus - used));
      const queued = sumBy([...wanted.values()].filter(isHere), lacking);
      return `- ${code(name)}: ${plural(used, "GPU")} used, ${free < Infinity ? `${free} free` : "no limit"}, ${queued} queued`;
    },
  );
  return [
    lines.join("\n"),
    `${plural(held.length, "service")} on ${plural(sumBy(held, gpusHeldBy), "GPU")}${total === undefined ? "" : ` of ${total}`}.`,
  ];
}

export function statusReport(
  repo: RepoState,
  shown: readonly SubmissionRecord[],
  now: number,
): string {
  const context = reportContextOf(repo);
  const standingOf = standingsOf(repo, now);
  const rows = shown.map((record) =>
    rowOf(record, standingOf(record), context),
  );
  for (const { id, file, missing } of blendsOf(repo)) {
    const [state, detail] =
      missing.length > 0
        ? ["Not routed", plain(`${listOf(missing)} must be deployed.`)]
        : ["Routed", "By the gateway"];
    rows.push([code(id), code(nameOf(file)), state, "", "", "", detail]);
  }
  const header = [
    "Version",
    "Name",
    "State",
    "GPUs",
    "Cost so far",
    "Last use",
    "Endpoint or cause",
  ];
  return document([
    rows.length > 0 && table([header, ...rows]),
    ...clusterLines(repo, context),
    formerDefaultsNotice(repo.files, repo.records),
  ]);
}
