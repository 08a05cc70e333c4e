import { GIB } from "#base/units.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import type { ServiceSpec } from "./service.ts";

const SMALLEST_BUFFER_GIB = 4;
/** vLLM has had --shutdown-timeout since 0.18, and does not start with a flag that it lacks. */
const LACKS_SHUTDOWN_FLAG = /:v0\.(\d|1[0-7])\./;

interface Weights {
  name: string;
  bytes: number;
  largestTensorBytes: number;
}

type ClusterSpec = Omit<
  ServiceSpec,
  | "installation"
  | "cluster"
  | "gpus"
  | "replicas"
  | "context_tokens"
  | "vllm_args"
  | "adapters"
>;

/** An empty setting must give the same service name as an absent one. */
function unlessEmpty<T extends object>(value: T | undefined): T | undefined {
  return Object.keys(value ?? {}).length > 0 ? value : undefined;
}

/** The streamer refuses a buffer that is smaller than a tensor. */
function bufferGib({ bytes, largestTensorBytes }: Weights): number {
  const wanted = Math.max(SMALLEST_BUFFER_GIB * GIB, largestTensorBytes);
  return Math.ceil(Math.min(wanted, bytes) / GIB);
}

/** The part of a service's spec that follows from its cluster's settings and its weights. */
export function clusterSpecOf(
  cluster: Cluster,
  { store: sharedStore, gateway }: Settings,
  weights: Weights,
): ClusterSpec {
  const { platform, loader, initializer_image, store_secret } = cluster;
  const { url, endpoint, region, addressing } = cluster.store ?? sharedStore;
  const streams = loader === "streamer";
  const isPlain = platform === "deployment";
  const initializes =
    !streams && (isPlain || cluster.initializer_from !== "kserve");
  return {
    platform,
    namespace: cluster.namespace,
    image: cluster.image,
    service_account: cluster.service_account,
    node_selector: cluster.node_selector,
    loader,
    store_secret: streams || initializes ? store_secret : undefined,
    weights_url: weightsUrlIn({ url }, weights.name),
    weights_bytes: weights.bytes,
    gpu_vendor: cluster.gpu.vendor,
    addressing: streams || initializes ? addressing : undefined,
    tolerations: unlessEmpty(cluster.tolerations),
    affinity: unlessEmpty(cluster.affinity),
    image_pull_secrets: unlessEmpty(cluster.image_pull_secrets),
    runtime_class: cluster.runtime_class,
    priority_class: cluster.priority_class,
    resources: unlessEmpty(cluster.resources),
    env: unlessEmpty(cluster.env),
    labels: unlessEmpty(cluster.labels),
    annotations: unlessEmpty(cluster.annotations),
    shutdown_s: LACKS_SHUTDOWN_FLAG.test(cluster.image)
      ? undefined
      : Math.ceil(gateway.timeout_s),
    is_cluster_local: !isPlain && cluster.endpoint === "internal",
    initializer: initializes
      ? { image: initializer_image, endpoint, region }
      : undefined,
    streamer: streams
      ? {
          buffer_gib: bufferGib(weights),
          addressing:
            addressing ?? (endpoint === undefined ? undefined : "path"),
        }
      : undefined,
  };
}

/**
 * Whether a running service can go between a number and a range. KServe would restart its pods for
 * the annotation, and the apply of Argo CD or Flux that first leaves the count out would reset it to 1.
 */
export function switchesInPlace(cluster: Cluster | undefined): boolean {
  return cluster?.platform === "deployment" && cluster.applied_by === "paddock";
}

/** The cluster of this name, or else the first. */
export function chosenCluster(
  { clusters }: Settings,
  chosen: string | undefined,
): [name: string, cluster: Cluster] | undefined {
  return Object.entries(clusters).find(([name]) => name === (chosen ?? name));
}

export function storeOf(
  { clusters, store }: Pick<Settings, "clusters" | "store">,
  cluster: string,
): Settings["store"] {
  return clusters[cluster]?.store ?? store;
}

export function weightsUrlIn({ url }: { url: string }, name: string): string {
  return `${url.replace(/\/+$/, "")}/${name}/`;
}
