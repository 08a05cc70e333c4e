// serving.replicas: a number, or a range within which KEDA follows the load.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { plural } from "#base/format.ts";

const count = field.integer({ min: 1, max: 64 });

const rangeSchema = field.mapping({
  min: field
    .integer({ min: 0, max: 64 })
    .default(1)
    .describe("With 0, a request waits while the first pod starts."),
  max: count.describe("The GPU budget counts this many."),
  target: field
    .integer({ min: 1, max: 4096 })
    .default(32)
    .describe("The open requests for each replica."),
});

export const replicasSchema = z.union(
  [count, rangeSchema],
  "a whole number from 1 to 64, or a range such as {min: 1, max: 4}",
);

export type Replicas = z.infer<typeof replicasSchema>;

/** As a service has them. */
export interface ReplicaFields {
  /** The most that it may have. */
  replicas: number;
  scaling?: { min: number; target: number };
}

export function replicaFieldsOf(given: Replicas): ReplicaFields {
  return typeof given === "number"
    ? { replicas: given, scaling: undefined }
    : {
        replicas: given.max,
        scaling: { min: given.min, target: given.target },
      };
}

export function describeReplicas({ replicas, scaling }: ReplicaFields): string {
  return scaling
    ? `${scaling.min} to ${replicas} replicas`
    : plural(replicas, "replica");
}
