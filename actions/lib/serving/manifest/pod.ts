import { sortBy } from "es-toolkit";
import { GIB } from "#base/units.ts";
import type { Service } from "./service.ts";
import { VLLM_ENVIRONMENT, vllmArguments } from "./vllm-command.ts";

export const PORT = 8080;
/** KServe requires this name. */
const SERVER_CONTAINER = "kserve-container";
/** Where KServe's storage initializer puts the weights. */
const MODEL_FOLDER = "/mnt/models";
const PROBE_SECONDS = 10;
const BASE_STARTUP_SECONDS = 900;
const SLOWEST_LOAD_BYTES_PER_SECOND = 200e6;
const SHARED_MEMORY_GIB_PER_GPU = 2;
const CPU_BURST = 4;
const WEIGHTS_MOUNT = { name: "weights", mountPath: MODEL_FOLDER };

/** Kubernetes expands $(NAME) in arguments, and reads $$ as one dollar sign. */
function escapeDollars(argument: string): string {
  return argument.replaceAll("$", () => "$$");
}

function resourcesOf({
  gpus,
  gpu_vendor,
  weights_bytes,
  loader,
}: Service): object {
  const weightsGib = Math.ceil(weights_bytes / GIB);
  // Allows for one worker process per GPU, and for buffering the weights while they load.
  const memory = `${8 + (4 + SHARED_MEMORY_GIB_PER_GPU) * gpus + weightsGib}Gi`;
  const cores = 2 + 2 * gpus;
  const fixed = { memory, [`${gpu_vendor}.com/gpu`]: String(gpus) };
  return {
    requests: {
      cpu: String(cores),
      "ephemeral-storage": `${(loader === "initializer" ? weightsGib : 0) + 10}Gi`,
      ...fixed,
    },
    // KServe defaults a missing CPU limit to one core, which is less than the request.
    limits: { cpu: String(CPU_BURST * cores), ...fixed },
  };
}

/** How long vLLM may take to load a service's weights. */
export function startupSeconds({ weights_bytes }: Service): number {
  return BASE_STARTUP_SECONDS + weights_bytes / SLOWEST_LOAD_BYTES_PER_SECOND;
}

/** The Secret is optional, because a pod may get store access from its service account. */
function storeCredentials({ store_secret: name }: Service): object[] {
  return [{ secretRef: { name, optional: true } }];
}

function environmentOf(service: Service): object[] {
  const environment = {
    ...(service.platform === "kserve" &&
      service.loader === "initializer" && { STORAGE_URI: service.weights_url }),
    ...VLLM_ENVIRONMENT,
    // Offline, vLLM would look for the s3:// URL in the Hub's cache.
    ...(service.loader === "streamer" && { HF_HUB_OFFLINE: "0" }),
  };
  return Object.entries(environment).map(([name, value]) => ({ name, value }));
}

function serverOf(service: Service): object {
  const streams = service.loader === "streamer";
  const probe = {
    httpGet: { path: "/health", port: PORT },
    periodSeconds: PROBE_SECONDS,
    timeoutSeconds: 5,
  };
  const folder = streams ? service.weights_url : MODEL_FOLDER;
  return {
    name: SERVER_CONTAINER,
    image: service.image,
    command: ["vllm", "serve"],
    args: [
      ...vllmArguments(service, { folder, host: "0.0.0.0", port: PORT }),
      ...(streams ? ["--load-format=runai_streamer"] : []),
    ].map(escapeDollars),
    env: environmentOf(service),
    envFrom: streams ? storeCredentials(service) : undefined,
    ports: [{ containerPort: PORT, protocol: "TCP" }],
    resources: resourcesOf(service),
    startupProbe: {
      ...probe,
      failureThreshold: Math.ceil(startupSeconds(service) / PROBE_SECONDS),
    },
    readinessProbe: { ...probe, failureThreshold: 3 },
    livenessProbe: { ...probe, failureThreshold: 12 },
    volumeMounts: [
      { name: "shared-memory", mountPath: "/dev/shm" },
      ...(service.initializer_image ? [WEIGHTS_MOUNT] : []),
    ],
  };
}

function initializerOf(service: Service): object {
  return {
    name: "storage-initializer",
    image: service.initializer_image,
    args: [service.weights_url, MODEL_FOLDER],
    envFrom: storeCredentials(service),
    volumeMounts: [WEIGHTS_MOUNT],
  };
}

/** The pod spec, for a Deployment or a KServe predictor. */
export function podOf(service: Service): object {
  const nodeLabels = sortBy(Object.entries(service.node_selector), [0]);
  const sizeLimit = `${SHARED_MEMORY_GIB_PER_GPU * service.gpus}Gi`;
  return {
    serviceAccountName: service.service_account,
    // Otherwise a Kubernetes Service named vllm sets VLLM_PORT, which vLLM reads as its own setting.
    enableServiceLinks: false,
    nodeSelector:
      nodeLabels.length > 0 ? Object.fromEntries(nodeLabels) : undefined,
    tolerations: [
      {
        key: `${service.gpu_vendor}.com/gpu`,
        operator: "Exists",
        effect: "NoSchedule",
      },
    ],
    initContainers: service.initializer_image && [initializerOf(service)],
    containers: [serverOf(service)],
    volumes: [
      { name: "shared-memory", emptyDir: { medium: "Memory", sizeLimit } },
      ...(service.initializer_image
        ? [{ name: WEIGHTS_MOUNT.name, emptyDir: {} }]
        : []),
    ],
  };
}
