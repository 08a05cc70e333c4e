// What `paddock status` shows: each version, and each cluster's GPUs.

import { sortBy, sumBy } from "es-toolkit";
import { code, document, plain, table } from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import { formatAmount, formatTime, listOf, plural } from "#base/format.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { blendsOf, missingMembers } from "../planner/blends.ts";
import { formerDefaultsNotice } from "../planner/former-defaults.ts";
import type { RepoState } from "../planner/planner.ts";
import { gpuShareOf, withHoursUntil } from "../planner/services.ts";
import { isOutdated } from "../planner/upgrades.ts";
import { tasksOf } from "../record/queries.ts";
import {
  type SubmissionRecord,
  isDeployed,
  isTemporary,
} from "../record/record.ts";
import { faultOf, serviceOf, servicesOf } from "../record/service-record.ts";
import {
  type ReportContext,
  describeShare,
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
  /** Absent if none have been counted. */
  gpu_hours?: number;
  /** Those hours at its cluster's present price. */
  cost?: number;
  last_use?: string;
  outdated: boolean;
}

export function standingsOf(
  { services, settings }: RepoState,
  now: number,
): (record: SubmissionRecord) => Standing {
  const at = new Date(now).toISOString();
  return (record) => {
    const own = servicesOf(record, services);
    const gpus = sumBy(own, gpuShareOf);
    const open = sumBy(
      own,
      (service) => withHoursUntil(service, at).gpu_hours[record.id] ?? 0,
    );
    const gpu_hours =
      own.length > 0 ? open + (record.gpu_hours ?? 0) : record.gpu_hours;
    const { use, spec } = serviceOf(record, services) ?? {};
    const cluster = record.main.service?.cluster ?? "";
    const price = settings.clusters[cluster]?.gpu.cost_per_hour;
    return {
      name: isTemporary(record) ? undefined : nameOf(record.file),
      health: isDeployed(record)
        ? faultOf(record, services)
          ? "unhealthy"
          : "healthy"
        : undefined,
      gpus,
      gpu_hours,
      cost:
        gpu_hours === undefined || price === undefined
          ? undefined
          : gpu_hours * price,
      last_use:
        (record.main.adapter ?? spec?.scaling)
          ? record.used_at
          : (use?.used_at ?? record.used_at),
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
  const unhealthy = faultOf(record, context.services);
  const detail = unhealthy ? describeUnhealthy(unhealthy) : line;
  const states = [
    title,
    phase.kind !== "unhealthy" && health,
    describeShare(record, context),
    outdated && "outdated",
  ];
  const hours = gpu_hours === undefined ? "" : `${gpu_hours.toFixed(1)} GPU h`;
  return [
    code(record.id),
    code(name),
    states.filter(Boolean).join(", "),
    ...[formatAmount(gpus), cost?.toFixed(2) ?? hours].map((figure) =>
      record.main.service?.scaling && figure ? `≤ ${figure}` : figure,
    ),
    last_use ? formatTime(last_use) : "",
    phase.kind === "deployed"
      ? code(record.main.endpoint?.url ?? "")
      : plain(excerpt(detail, MAX_DETAIL_LENGTH)),
  ];
}

function clusterLines(
  { records, settings }: RepoState,
  { holders, queue }: ReportContext,
): string[] {
  const held = [...holders.values()].map(({ service }) => service);
  const queuedServices = tasksOf(records).flatMap(
    ({ record, attempt }) => (queue.has(record.id) && attempt.service) || [],
  );
  const wanted = new Map(
    sortBy(queuedServices, ["replicas"]).map((service) => [
      service.name,
      service,
    ]),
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
  for (const blend of blendsOf(repo)) {
    const { id, file } = blend;
    const missing = missingMembers(blend);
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
