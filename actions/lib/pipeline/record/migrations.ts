// Reads records of format 1, which had no records of services: each version kept its own copy of their state.

import { mapValues, maxBy, sortBy } from "es-toolkit";
import * as z from "zod";
import type { Json } from "#base/documents/parse-json.ts";
import { groupBy } from "#base/grouping.ts";
import { HOUR_MS } from "#base/units.ts";
import {
  type Service,
  gpusHeldBy,
  serviceSchema,
} from "#serving/manifest/service.ts";
import { attemptSchema } from "./attempt.ts";
import { demandOf } from "./queries.ts";
import type { SubmissionRecord } from "./record.ts";
import { type ServiceRecord, serviceRecordSchema } from "./service-record.ts";
import { STAGE_NAMES } from "./stages.ts";

const WISHES: Record<string, string> = { idle: "sleep", replaced: "yield" };
const TASK = ["todo", "tries", "claim", "failure"] as const;

/** `initializer` and `streamer` came later. A service without them gets the pod that today's settings would give it. */
const formerServiceSchema = z
  .looseObject({
    initializer_image: z.string().optional(),
    initializer: z.looseObject({ secret: z.string() }).optional(),
  })
  .transform(({ initializer_image: image, initializer, ...rest }) =>
    serviceSchema.parse({
      ...rest,
      store_secret: initializer?.secret ?? rest["store_secret"],
      initializer: initializer ?? (image && { image }),
    }),
  );

/** The stages that were left followed from those that had ended. */
const formerAttemptSchema = attemptSchema
  .pick({ stages: true, failure: true, claim: true, tries: true })
  .loose()
  .extend({
    evaluates: z.boolean().optional(),
    service: formerServiceSchema.optional(),
    source: z
      .looseObject({
        needs: z.looseObject({ service: formerServiceSchema }).optional(),
      })
      .optional(),
  })
  .transform((attempt) => ({
    ...attempt,
    todo: STAGE_NAMES.filter(
      (stage) =>
        (stage !== "evaluate" || attempt.evaluates) &&
        (stage === attempt.failure?.stage ||
          attempt.stages.every((done) => done.stage !== stage)),
    ),
  }));

const formerSchema = serviceRecordSchema
  .pick({ use: true, unhealthy: true })
  .extend({
    status: z.string(),
    reason: z.string().optional(),
    created_at: z.string(),
    deployed_at: z.string().optional(),
    is_woken: z.boolean().optional(),
    move: formerAttemptSchema.optional(),
    restore: formerAttemptSchema.optional(),
    evaluating: formerAttemptSchema.optional(),
    leaving: z.array(formerServiceSchema),
    draining: z.object({ service: z.string(), url: z.string() }).optional(),
    gpu_time: z.object({ hours: z.number(), at: z.string() }).optional(),
  });

export type FormerServices = z.infer<typeof formerSchema>;

export function migrateRecord(stored: Json): {
  json: Json;
  former: FormerServices;
} {
  const former = formerSchema.parse(stored);
  const {
    status,
    reason = "",
    deployed_at,
    restore,
    evaluating,
    gpu_time,
  } = former;
  const main = formerAttemptSchema.parse(stored);
  const isLive = status !== "inactive" && status !== "torndown";
  const isMeasured =
    !main.todo.includes("stress") && !main.todo.includes("evaluate");
  const hasPassed = isMeasured && !stored["reference"];
  const task = restore ?? evaluating;
  const json = {
    ...main,
    wish: isLive
      ? "serve"
      : status === "torndown"
        ? "gone"
        : (WISHES[reason] ?? "off"),
    ...(hasPassed && !isLive && { todo: [], failure: undefined }),
    ...(task && {
      ...Object.fromEntries(TASK.map((key) => [key, task[key]])),
      todo: [
        ...(restore ? ["upload"] : []),
        ...(evaluating ? ["evaluate"] : []),
      ],
      source: evaluating ? evaluating.source : main.source,
    }),
    move: former.move,
    passed_at: hasPassed ? (deployed_at ?? stored["started_at"]) : undefined,
    deployed_at: hasPassed ? deployed_at : undefined,
    woken_at: former.is_woken
      ? (stored["idle_since"] ?? deployed_at)
      : undefined,
    gpu_hours: gpu_time?.hours,
    used_at: former.use?.used_at,
  };
  return { json, former };
}

interface User {
  record: SubmissionRecord;
  former: FormerServices;
  service: Service;
}

function serviceOfUsers(users: readonly User[], first: User): ServiceRecord {
  const { name } = first.service;
  const demand = demandOf(users.map(({ record }) => record)).get(name);
  const largest = maxBy(users, ({ service }) => service.replicas) ?? first;
  const up = maxBy(
    demand?.attempts.filter(({ endpoint }) => endpoint) ?? [],
    ({ service }) => service?.replicas ?? 0,
  );
  const seen = users.find(
    ({ record }) => record.main.endpoint && record.main.service?.name === name,
  )?.former;
  const drainer = users.find(({ former }) => former.draining?.service === name);
  const url = drainer?.former.draining?.url;
  const since = Object.fromEntries(
    users.map(({ record, former }) => [
      record.id,
      former.gpu_time?.at ?? former.deployed_at ?? former.created_at,
    ]),
  );
  const counted_at =
    sortBy(Object.entries(since), [1]).at(-1)?.[1] ?? first.record.created_at;
  const share = gpusHeldBy(largest.service) / Object.keys(since).length;
  return {
    phase: demand
      ? up
        ? "ready"
        : "starting"
      : drainer
        ? "draining"
        : "deleting",
    spec: demand?.service ?? largest.service,
    held: largest.service.replicas,
    ready: up?.service?.replicas ?? 0,
    endpoint:
      up?.endpoint ??
      (url === undefined ? undefined : { url, engine: "vllm", model: name }),
    drain: drainer && { ids: [drainer.record.id], since: counted_at },
    use: seen?.use,
    unhealthy: seen?.unhealthy,
    gpu_hours: mapValues(
      since,
      (at) => (share * (Date.parse(counted_at) - Date.parse(at))) / HOUR_MS,
    ),
    counted_at,
  };
}

/** The services that these records of format 1 use or are leaving. */
export function migrateServices(
  stored: readonly { record: SubmissionRecord; former?: FormerServices }[],
): ServiceRecord[] {
  const users = stored.flatMap(({ record, former }) =>
    former
      ? [
          ...[...demandOf([record]).values()].map(({ service }) => service),
          ...former.leaving,
        ].map((service) => ({ record, former, service }))
      : [],
  );
  return [...groupBy(users, ({ service }) => service.name).values()].flatMap(
    (group) => (group[0] ? serviceOfUsers(group, group[0]) : []),
  );
}
