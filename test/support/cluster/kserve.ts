import { unlessOvertaken, type Objects, type Stored } from "./objects.ts";
import { SERVICE_LABEL } from "./pods.ts";
import type { Backends } from "./scene.ts";

type InferenceService = Stored<"InferenceService">;
type Deployment = Stored<"Deployment">;

/** The fields of a predictor that KServe reads itself. The rest are its pods' spec. */
const COMPONENT_FIELDS = new Set([
  "annotations",
  "autoScaling",
  "containerConcurrency",
  "deploymentStrategy",
  "labels",
  "maxReplicas",
  "minReplicas",
  "scaleMetric",
  "scaleTarget",
  "timeout",
]);

/** What KServe's webhook fills in, for requests and limits alike. */
const DEFAULT_RESOURCES = { cpu: "1", memory: "2Gi" };

const ROLLING_UPDATE = {
  type: "RollingUpdate",
  rollingUpdate: { maxSurge: "25%", maxUnavailable: "25%" },
};

/** Gives one tick of KServe's controller in Standard mode. */
export function playKserve(objects: Objects, backends: Backends, url: string) {
  // The server fills in and rewrites a Deployment, so compare with what was last sent.
  const applied = new Map<string, string>();

  async function reconcile(service: InferenceService, child?: Deployment) {
    const { name, uid } = service.metadata;
    const wanted = deploymentFor(service);
    if (child === undefined || applied.get(uid) !== JSON.stringify(wanted)) {
      await objects.apply(wanted);
      const visibility =
        service.metadata.labels?.["networking.kserve.io/visibility"];
      if (visibility !== "cluster-local") {
        await objects.apply(ingressFor(name, wanted.metadata));
      }
      applied.set(uid, JSON.stringify(wanted));
    }

    const behaviour = backends.get(name)?.behaviour;
    const ready =
      child !== undefined &&
      behaviour !== undefined &&
      (behaviour === "stale-ready" || Boolean(child.status?.availableReplicas));
    const status = ready ? "True" : "False";
    await objects.setStatus("InferenceService", service, {
      conditions: [
        { type: "PredictorReady", status },
        { type: "Ready", status },
        { type: "Stopped", status: "False" },
      ],
      // KServe reports the Deployment's generation here, not the InferenceService's.
      observedGeneration: child?.status?.observedGeneration,
      address: { url: `${url}/${name}` },
      url: `${url}/${name}`,
    });
  }

  return async function tick() {
    // Children are read first, so that one deleted with its owner is not made again.
    const deployments = await objects.list("Deployment");
    for (const service of await objects.list("InferenceService")) {
      const { name, uid, deletionTimestamp } = service.metadata;
      const child = deployments.find(
        ({ metadata }) => metadata.name === `${name}-predictor`,
      );
      // The child of an earlier service of this name must be collected first.
      const isNameTaken = child !== undefined && ownerOf(child)?.uid !== uid;
      if (deletionTimestamp === undefined && !isNameTaken) {
        await unlessOvertaken(reconcile(service, child));
      }
    }
  };
}

export function ownerOf(deployment: Deployment) {
  return deployment.metadata.ownerReferences?.find(
    ({ kind }) => kind === "InferenceService",
  );
}

function deploymentFor({ metadata, spec: { predictor } }: InferenceService) {
  const app = `isvc.${metadata.name}-predictor`;
  const inherited = {
    labels: {
      ...metadata.labels,
      ...predictor.labels,
      [SERVICE_LABEL]: metadata.name,
      app,
    },
    annotations: { ...metadata.annotations, ...predictor.annotations },
  };
  const owner = {
    apiVersion: "serving.kserve.io/v1beta1",
    kind: "InferenceService",
    name: metadata.name,
    uid: metadata.uid,
    controller: true,
    blockOwnerDeletion: true,
  };
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: {
      name: `${metadata.name}-predictor`,
      ownerReferences: [owner],
      ...inherited,
    },
    spec: {
      replicas:
        metadata.annotations?.["serving.kserve.io/autoscalerClass"] ===
        "external"
          ? undefined
          : (predictor.minReplicas ?? 1),
      strategy: predictor.deploymentStrategy ?? ROLLING_UPDATE,
      selector: { matchLabels: { app } },
      template: { metadata: inherited, spec: podSpecFor(predictor) },
    },
  };
}

function ingressFor(
  name: string,
  predictor: { name: string; ownerReferences: object[] },
) {
  const service = { name: predictor.name, port: { number: 80 } };
  return {
    apiVersion: "networking.k8s.io/v1",
    kind: "Ingress",
    metadata: { name, ownerReferences: predictor.ownerReferences },
    spec: { defaultBackend: { service } },
  };
}

function podSpecFor(predictor: InferenceService["spec"]["predictor"]) {
  const spec = {
    ...Object.fromEntries(
      Object.entries(predictor).filter(([key]) => !COMPONENT_FIELDS.has(key)),
    ),
    containers: predictor.containers.map(({ resources, ...container }) => ({
      ...container,
      resources: {
        requests: { ...DEFAULT_RESOURCES, ...resources?.requests },
        limits: { ...DEFAULT_RESOURCES, ...resources?.limits },
      },
    })),
  };
  const storageUri = predictor.containers
    .flatMap(({ env }) => env ?? [])
    .find(({ name }) => name === "STORAGE_URI")?.value;
  // The webhook adds no container, volume or credentials to a pod that has its own initializer.
  const hasInitializer = predictor.initContainers?.some(
    ({ name }) => name === "storage-initializer",
  );
  if (storageUri === undefined || hasInitializer) {
    return spec;
  }
  const initializer = {
    name: "storage-initializer",
    image: "kserve/storage-initializer:v0.20.0",
    args: [storageUri, "/mnt/models"],
    resources: { limits: { cpu: "1", memory: "1Gi" } },
  };
  const initContainers = [...(predictor.initContainers ?? []), initializer];
  return { ...spec, initContainers };
}
