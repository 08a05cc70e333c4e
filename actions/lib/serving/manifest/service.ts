import { omit } from "es-toolkit";
import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import type { Settings } from "#spec/settings/schema.ts";

const addressing = z.enum(["path", "virtual-hosted"]).optional();
const texts = z.record(z.string(), z.string());
const kubernetesFields = z.record(z.string(), z.unknown());

/** Everything that a running server depends on. Sampling and prompt format are sent with each request. */
const specSchema = z.object({
  installation: z.string(),
  cluster: z.string(),
  platform: z.enum(["kserve", "deployment"]),
  namespace: z.string(),
  image: z.string(),
  service_account: z.string(),
  node_selector: texts,
  loader: z.enum(["initializer", "streamer"]),
  /** Absent if KServe adds its own initializer. */
  store_secret: z.string().optional(),
  weights_url: z.string(),
  weights_bytes: z.int(),
  gpu_vendor: z.enum(["nvidia", "amd"]),
  gpus: z.int(),
  /** The most that it may have. */
  replicas: z.int(),
  /** Set if KEDA chooses the count. */
  scaling: z.object({ min: z.int(), target: z.int() }).optional(),
  /** Set with `scaling` where a running service cannot gain or lose it. */
  is_scaling_fixed: z.boolean().optional(),
  context_tokens: z.int(),
  /** The submission's own flags and those of its parsers, as vLLM takes them. */
  vllm_args: z.array(z.string()),
  addressing,
  tolerations: z.array(kubernetesFields).optional(),
  affinity: kubernetesFields.optional(),
  image_pull_secrets: z.array(z.string()).optional(),
  runtime_class: z.string().optional(),
  priority_class: z.string().optional(),
  resources: z
    .object({ cpu: z.number(), memory_gib: z.number() })
    .partial()
    .optional(),
  env: texts.optional(),
  labels: texts.optional(),
  annotations: texts.optional(),
  /** Tells KServe to create no Ingress. */
  is_cluster_local: z.boolean().optional(),
  /** An initializer that is sized for the model. */
  initializer: z
    .object({
      image: z.string(),
      endpoint: z.string().optional(),
      region: z.string().optional(),
    })
    .optional(),
  /** A streamer with a bounded buffer. */
  streamer: z.object({ buffer_gib: z.int(), addressing }).optional(),
  /** How long a pod that is deleted may take to end its replies. */
  shutdown_s: z.int().optional(),
  /** Set if it serves shared adapters on its weights. */
  adapters: z
    .object({
      /** The rank and the size of each slot. */
      rank: z.int(),
      bytes: z.int(),
      disk_gib: z.number(),
      /** From 1. A base gets a further service for the adapters that do not fit on this one's disk. */
      generation: z.int(),
    })
    .optional(),
});

export const serviceSchema = specSchema.extend({ name: z.string() });

export type ServiceSpec = z.infer<typeof specSchema>;
export type Service = z.infer<typeof serviceSchema>;

/** KServe joins name, namespace and suffixes into one DNS label, and does not check its length on admission. */
const LONGEST_NAME_AND_NAMESPACE = 52;
const HASH_LENGTH = 8;

/** The replicas change in place, so they are always hashed as 1. */
function hashOf(spec: ServiceSpec & { name?: string }): string {
  const hashed = { ...omit(spec, ["name", "scaling"]), replicas: 1 };
  return digestOf(hashed).slice(0, HASH_LENGTH);
}

/** True if the service's name is the one that its spec gives. */
export function hasNameOf(service: Service): boolean {
  return service.name.endsWith(hashOf(service));
}

/** Names a service by a hash of its spec, so a changed spec is a new service. */
export function nameService(stem: string, spec: ServiceSpec): Service {
  const room =
    LONGEST_NAME_AND_NAMESPACE - spec.namespace.length - HASH_LENGTH - 1;
  const prefix = stem
    .replaceAll("_", "-")
    .replace(/^(?![a-z])/, "m-")
    .replaceAll(/-+/g, "-")
    .slice(0, room)
    .replace(/-$/, "");
  return { name: `${prefix}-${hashOf(spec)}`, ...spec };
}

/** The service with other values, under the name that those give it. */
export function withSpec(
  { name, ...spec }: Service,
  changes: Partial<ServiceSpec>,
): Service {
  return nameService(name.slice(0, -HASH_LENGTH - 1), { ...spec, ...changes });
}

/** The GPUs that a service holds, over all its replicas. */
export function gpusHeldBy({
  gpus,
  replicas,
}: Pick<ServiceSpec, "gpus" | "replicas">): number {
  return gpus * replicas;
}

/** The most GPUs that one submission may hold on a cluster. */
export function allowedGpus(
  cluster: string,
  { policy, clusters }: Settings,
): number {
  return Math.min(
    policy.max_gpus_per_submission ?? Infinity,
    policy.max_gpus ?? Infinity,
    clusters[cluster]?.max_gpus ?? Infinity,
  );
}

export function costPerHour(
  service: ServiceSpec,
  { clusters }: Settings,
): number | undefined {
  const price = clusters[service.cluster]?.gpu.cost_per_hour;
  return price === undefined ? undefined : price * gpusHeldBy(service);
}
