// One service that runs or is stopping. What is wanted of it follows from the versions that use it.

import * as z from "zod";
import { endpointSchema } from "#serving/manifest/endpoint.ts";
import { serviceSchema } from "#serving/manifest/service.ts";
import type { SubmissionRecord } from "./record.ts";

export const serviceRecordSchema = z.object({
  /** draining: no version uses it, but a gateway may. deleting: it has no manifest, but may have pods. */
  phase: z.enum(["starting", "ready", "draining", "deleting"]),
  /** With the replicas that its manifest asks for. */
  spec: serviceSchema,
  /** The replicas whose GPUs count against the budget. This falls only when their pods are gone. */
  held: z.int(),
  /** The replicas that have come up. */
  ready: z.int(),
  /** Set while someone else has given it more replicas than `held`. Those count against the budget too. */
  raised_to: z.int().optional(),
  endpoint: endpointSchema.optional(),
  /** The bytes of each adapter that its pods may have fetched since it started. They delete none. */
  adapters: z.record(z.string(), z.int()).optional(),
  /** The versions whose names have moved away. The gateways may use the service until a routing without them is published. */
  drain: z
    .object({
      ids: z.array(z.string()),
      since: z.iso.datetime(),
      published_at: z.iso.datetime().optional(),
    })
    .optional(),
  /** What its counters have shown. */
  use: z
    .object({
      /** The last reading that differed from the one before: the work done by each vLLM process. */
      counters: z.record(z.string(), z.number()).optional(),
      /** The service is known to have had no user's request since then. */
      quiet_since: z.iso.datetime().optional(),
      /** When a reading last showed a user's request. */
      used_at: z.iso.datetime().optional(),
    })
    .optional(),
  /** Set while the last look at it found a fault. With `answers`, some replicas still serve. */
  unhealthy: z
    .object({
      since: z.iso.datetime(),
      cause: z.string(),
      answers: z.boolean(),
    })
    .optional(),
  /** The GPU hours of each version that uses it, or used it last, up to `counted_at`. */
  gpu_hours: z.record(z.string(), z.number()),
  counted_at: z.iso.datetime(),
  /** The last run that changed its replicas or its phase. */
  changed_by: z.string().optional(),
});

export type ServiceRecord = z.infer<typeof serviceRecordSchema>;

/** By name. */
export type Services = ReadonlyMap<string, ServiceRecord>;

export function heldReplicas({ held, raised_to = 0 }: ServiceRecord): number {
  return Math.max(held, raised_to);
}

/** True while it holds GPUs that no version needs. */
export function isShrinking({ phase, held, spec }: ServiceRecord): boolean {
  return phase === "draining" || phase === "deleting" || held > spec.replicas;
}

/** The service that a version runs on. */
export function serviceOf(
  { main }: SubmissionRecord,
  services: Services,
): ServiceRecord | undefined {
  return main.endpoint && services.get(main.service?.name ?? "");
}

/** What is wrong with a deployed version or its service, if anything. */
export function faultOf(
  record: SubmissionRecord,
  services: Services,
): ServiceRecord["unhealthy"] {
  const { failing_since: since } = record;
  const service = serviceOf(record, services);
  const cause = "It fails most of the requests that the gateway sends it.";
  return (
    service?.unhealthy ??
    (service && since ? { since, cause, answers: true } : undefined)
  );
}

/** True if its service did not answer when it was last looked at. */
export function isDown(record: SubmissionRecord, services: Services): boolean {
  return serviceOf(record, services)?.unhealthy?.answers === false;
}

/** The services that a version uses, and those that it used last and whose pods are not gone yet. */
export function servicesOf(
  { id }: SubmissionRecord,
  services: Services,
): ServiceRecord[] {
  return [...services.values()].filter(({ gpu_hours }) => id in gpu_hours);
}
