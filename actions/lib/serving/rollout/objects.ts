// The parts of Kubernetes' objects that Paddock reads.

import * as z from "zod";

const metadata = z.object({
  name: z.string(),
  uid: z.string(),
  generation: z.int().optional(),
  creationTimestamp: z.string(),
  deletionTimestamp: z.string().optional(),
  labels: z.record(z.string(), z.string()).default({}),
  ownerReferences: z.array(z.object({ uid: z.string() })).default([]),
});

const cause = z.object({
  reason: z.string().optional(),
  message: z.string().optional(),
});
const conditions = z
  .array(cause.extend({ type: z.string(), status: z.string() }))
  .default([]);
const containerState = z
  .object({
    waiting: cause.optional(),
    terminated: cause.extend({ exitCode: z.int() }).optional(),
  })
  .default({});
const containers = z
  .array(
    z.object({
      name: z.string(),
      image: z.string(),
      restartCount: z.int(),
      state: containerState,
      lastState: containerState,
    }),
  )
  .default([]);

export const podSchema = z.object({
  metadata,
  status: cause
    .extend({
      phase: z.string().optional(),
      conditions,
      initContainerStatuses: containers,
      containerStatuses: containers,
    })
    .prefault({}),
});

/** An object of one of the kinds that Paddock applies. */
export const workloadSchema = z.object({
  metadata,
  spec: z
    .object({
      replicas: z.int().optional(),
      minReplicaCount: z.int().optional(),
      maxReplicaCount: z.int().optional(),
      predictor: z.object({ minReplicas: z.int().optional() }).optional(),
    })
    .optional(),
  status: z
    .object({
      conditions,
      observedGeneration: z.int().optional(),
      replicas: z.int().default(0),
      updatedReplicas: z.int().default(0),
      availableReplicas: z.int().default(0),
      url: z.string().optional(),
      address: z.object({ url: z.string().optional() }).optional(),
    })
    .prefault({}),
});

export const eventSchema = cause.extend({
  type: z.string().optional(),
  count: z.int().nullish(),
  involvedObject: z.object({ uid: z.string().optional() }),
});

export type Kind =
  | "ScaledObject"
  | "InferenceService"
  | "Deployment"
  | "Service"
  | "PodDisruptionBudget";
export type Pod = z.infer<typeof podSchema>;
export type Container = Pod["status"]["containerStatuses"][number];
export type Workload = z.infer<typeof workloadSchema> & { kind: Kind };

/** The objects in a namespace that match a label selector. */
export interface Observation {
  workloads: Workload[];
  pods: Pod[];
  /** Pods that were evicted or refused by their node. They hold no GPU. */
  ended: Pod[];
}

/** The replicas that one service's objects ask for. Undefined if it is not in the cluster. */
export function replicasAskedOf({
  workloads,
}: Observation): number | undefined {
  const owner = workloads.find(
    ({ kind, metadata: { ownerReferences, deletionTimestamp } }) =>
      (kind === "InferenceService" || kind === "Deployment") &&
      ownerReferences.length === 0 &&
      !deletionTimestamp,
  );
  return (
    owner && (owner.spec?.predictor?.minReplicas ?? owner.spec?.replicas ?? 1)
  );
}

export function workloadOf(
  { workloads }: Observation,
  kind: Kind,
): Workload | undefined {
  return workloads.find((one) => one.kind === kind);
}
