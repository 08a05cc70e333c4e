import { sortBy } from "es-toolkit";
import type { Json } from "#base/documents/parse-json.ts";
import { GIB } from "#base/units.ts";
import { type PodFiles, podFiles } from "./pod-files.ts";
import { SHARED_MEMORY_GIB_PER_GPU, resourcesOf } from "./pod-size.ts";
import type { Service } from "./service.ts";
import {
  resolverEnvironment,
  resolverFiles,
  storeUrlOf,
} from "./shared-base.ts";
import { storeAccessOf } from "./store-access.ts";
import { VLLM_ENVIRONMENT, vllmArguments } from "./vllm-command.ts";

export const PORT = 8080;
/** KServe requires this name. */
export const SERVER_CONTAINER = "kserve-container";
/** Where KServe's storage initializer puts the weights. */
const MODEL_FOLDER = "/mnt/models";
const PROBE_SECONDS = 10;
const BASE_STARTUP_SECONDS = 900;
const SLOWEST_LOAD_BYTES_PER_SECOND = 200e6;
/** New requests keep coming until every node knows that the pod is terminating. */
export const PRE_STOP_SECONDS = 5;
const EXIT_SECONDS = 25;
const WEIGHTS_MOUNT = { name: "weights", mountPath: MODEL_FOLDER };
const ADAPTERS_MOUNT = { name: "adapters", mountPath: "/mnt/adapters" };
const RESOLVER_MOUNT = { name: "resolver", mountPath: "/opt/paddock" };

/** Kubernetes expands $(NAME) in arguments and variables, and reads $$ as one dollar sign. */
function escapeDollars(argument: string): string {
  return argument.replaceAll("$", () => "$$");
}

/** Sorts the keys, so that their order in paddock.yaml changes no manifest. Undefined if there are none. */
export function sortedMapping(
  mapping: Record<string, string> = {},
): Record<string, string> | undefined {
  const entries = sortBy(Object.entries(mapping), [0]);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** The resolver's files, if the service has adapters. */
export function resolverOf({ adapters }: Service): PodFiles {
  return podFiles(RESOLVER_MOUNT, adapters ? resolverFiles() : {});
}

/** How long vLLM may take to load a service's weights. */
export function startupSeconds({ weights_bytes }: Service): number {
  return BASE_STARTUP_SECONDS + weights_bytes / SLOWEST_LOAD_BYTES_PER_SECOND;
}

export function variables(
  environment: Record<string, string | undefined>,
): object[] {
  return Object.entries(environment).flatMap(([name, value]) =>
    value === undefined ? [] : [{ name, value: escapeDollars(value) }],
  );
}

function environmentOf(service: Service): object[] {
  const { platform, loader, streamer, adapters } = service;
  return variables({
    // KServe adds an initializer for this, unless the pod has a container named storage-initializer.
    ...(platform === "kserve" &&
      loader === "initializer" && { STORAGE_URI: service.weights_url }),
    ...VLLM_ENVIRONMENT,
    // Offline, vLLM would look for the s3:// URL in the Hub's cache.
    ...(loader === "streamer" && { HF_HUB_OFFLINE: "0" }),
    ...(streamer && {
      RUNAI_STREAMER_MEMORY_LIMIT: String(streamer.buffer_gib * GIB),
    }),
    ...((streamer ?? adapters) && storeAccessOf(service).environment),
    ...(adapters &&
      resolverEnvironment({
        resolver: RESOLVER_MOUNT.mountPath,
        store: storeUrlOf(service),
        disk: ADAPTERS_MOUNT.mountPath,
      })),
    ...sortedMapping(service.env),
  });
}

function serverOf(service: Service): object {
  const streams = service.loader === "streamer";
  const store =
    streams || service.adapters ? storeAccessOf(service) : undefined;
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
    envFrom: store?.envFrom,
    ports: [{ containerPort: PORT, protocol: "TCP" }],
    resources: resourcesOf(service, true),
    startupProbe: {
      ...probe,
      failureThreshold: Math.ceil(startupSeconds(service) / PROBE_SECONDS),
    },
    readinessProbe: { ...probe, failureThreshold: 3 },
    livenessProbe: { ...probe, failureThreshold: 12 },
    lifecycle: service.shutdown_s && {
      preStop: { exec: { command: ["sleep", String(PRE_STOP_SECONDS)] } },
    },
    volumeMounts: [
      { name: "shared-memory", mountPath: "/dev/shm" },
      ...(service.initializer ? [WEIGHTS_MOUNT] : []),
      ...(store?.mounts ?? []),
      ...(service.adapters ? [ADAPTERS_MOUNT] : []),
      ...resolverOf(service).mounts,
    ],
  };
}

function initializerOf(service: Service, image: string): object {
  const { environment, envFrom, mounts } = storeAccessOf(service);
  return {
    name: "storage-initializer",
    image,
    args: [service.weights_url, MODEL_FOLDER],
    envFrom,
    env: variables({
      S3_MAX_FILE_CONCURRENCY: String(2 + 2 * service.gpus),
      ...environment,
    }),
    resources: resourcesOf(service, false),
    volumeMounts: [WEIGHTS_MOUNT, ...mounts],
  };
}

export function tolerationsOf(
  vendor: Service["gpu_vendor"],
  others: Json[] = [],
): Json[] {
  const key = `${vendor}.com/gpu`;
  return [{ key, operator: "Exists", effect: "NoSchedule" }, ...others];
}

/** The pod spec, for a Deployment or a KServe predictor. */
export function podOf(service: Service): object {
  const initializerImage = service.initializer?.image;
  const sizeLimit = `${SHARED_MEMORY_GIB_PER_GPU * service.gpus}Gi`;
  return {
    serviceAccountName: service.service_account,
    // Otherwise a Kubernetes Service named vllm sets VLLM_PORT, which vLLM reads as its own setting.
    enableServiceLinks: false,
    terminationGracePeriodSeconds:
      service.shutdown_s &&
      PRE_STOP_SECONDS + service.shutdown_s + EXIT_SECONDS,
    imagePullSecrets: service.image_pull_secrets?.map((name) => ({ name })),
    runtimeClassName: service.runtime_class,
    priorityClassName: service.priority_class,
    nodeSelector: sortedMapping(service.node_selector),
    affinity: service.affinity,
    tolerations: tolerationsOf(service.gpu_vendor, service.tolerations),
    initContainers: initializerImage && [
      initializerOf(service, initializerImage),
    ],
    containers: [serverOf(service)],
    volumes: [
      { name: "shared-memory", emptyDir: { medium: "Memory", sizeLimit } },
      ...(initializerImage ? [{ name: WEIGHTS_MOUNT.name, emptyDir: {} }] : []),
      ...storeAccessOf(service).volumes,
      // It has no sizeLimit, at which the pod would be evicted. The planner keeps the adapters within disk_gib.
      ...(service.adapters
        ? [{ name: ADAPTERS_MOUNT.name, emptyDir: {} }]
        : []),
      ...resolverOf(service).volumes,
    ],
  };
}
