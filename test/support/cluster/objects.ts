import type * as k8s from "@kubernetes/client-node";
import { parseAllDocuments } from "yaml";
import { tolerate, type Api } from "./api.ts";

export interface InferenceService extends k8s.KubernetesObject {
  spec: {
    predictor: k8s.V1PodSpec & {
      minReplicas?: number;
      deploymentStrategy?: object;
      labels?: Record<string, string>;
      annotations?: Record<string, string>;
    };
  };
  status?: {
    conditions?: { type: string; status: string }[];
    observedGeneration?: number;
    address?: { url: string };
    url?: string;
  };
}

interface Kinds {
  InferenceService: InferenceService;
  Deployment: k8s.V1Deployment;
  ReplicaSet: k8s.V1ReplicaSet;
  Service: k8s.V1Service;
  Ingress: k8s.V1Ingress;
  Pod: k8s.V1Pod;
  ConfigMap: k8s.V1ConfigMap;
  Event: k8s.CoreV1Event;
  ServiceAccount: k8s.V1ServiceAccount;
  Role: k8s.V1Role;
  RoleBinding: k8s.V1RoleBinding;
  Secret: k8s.V1Secret;
  EndpointSlice: k8s.V1EndpointSlice;
  HorizontalPodAutoscaler: k8s.V2HorizontalPodAutoscaler;
  ScaledObject: k8s.KubernetesObject;
}

export type Kind = keyof Kinds;

/** An object as the server returns it. Its times are strings, whatever the types say. */
export type Stored<K extends Kind> = Kinds[K] & {
  metadata: { name: string; uid: string };
};

const GROUPS: Partial<Record<Kind, string>> = {
  InferenceService: "/apis/serving.kserve.io/v1beta1",
  Deployment: "/apis/apps/v1",
  ReplicaSet: "/apis/apps/v1",
  Ingress: "/apis/networking.k8s.io/v1",
  EndpointSlice: "/apis/discovery.k8s.io/v1",
  HorizontalPodAutoscaler: "/apis/autoscaling/v2",
  ScaledObject: "/apis/keda.sh/v1alpha1",
  Role: "/apis/rbac.authorization.k8s.io/v1",
  RoleBinding: "/apis/rbac.authorization.k8s.io/v1",
};

/** A test has at most one object of each of these kinds, and names it after its namespace. */
const CLUSTER_WIDE: Record<string, string> = {
  Namespace: "/api/v1/namespaces",
  PriorityClass: "/apis/scheduling.k8s.io/v1/priorityclasses",
  RuntimeClass: "/apis/node.k8s.io/v1/runtimeclasses",
};

export type Objects = ReturnType<typeof objectsIn>;

/** Reads and writes the objects of one namespace, as the given field manager. */
export function objectsIn(api: Api, namespace: string, manager: string) {
  function path(kind: Kind, name?: string) {
    const collection = `${GROUPS[kind] ?? "/api/v1"}/namespaces/${namespace}/${kind.toLowerCase()}${kind === "Ingress" ? "es" : "s"}`;
    return name === undefined ? collection : `${collection}/${name}`;
  }

  return {
    path,
    /** Whichever namespace an object names, it goes into this one. */
    async apply(objectOrYaml: object | string) {
      const objects =
        typeof objectOrYaml === "string"
          ? parseAllDocuments(objectOrYaml).map((document) => document.toJS())
          : [objectOrYaml];
      for (const object of objects) {
        const metadata = { ...object.metadata, namespace };
        const collection = CLUSTER_WIDE[object.kind];
        const target = collection
          ? `${collection}/${namespace}`
          : path(object.kind, metadata.name);
        await api.apply(target, { ...object, metadata }, manager);
      }
    },
    get<K extends Kind>(kind: K, name: string): Promise<Stored<K> | undefined> {
      return tolerate([404], api.get(path(kind, name)));
    },
    async list<K extends Kind>(kind: K): Promise<Stored<K>[]> {
      return (await api.get(path(kind))).items;
    },
    patch<K extends Kind>(
      kind: K,
      name: string,
      mergePatch: object,
    ): Promise<Stored<K>> {
      return api.patch(
        `${path(kind, name)}?fieldManager=${manager}`,
        mergePatch,
      );
    },
    remove: (kind: Kind, name: string) => api.remove(path(kind, name)),
    /** Writes only where the status differs, and only over the version that was read. */
    async setStatus<K extends "Pod" | "InferenceService">(
      kind: K,
      object: Stored<K>,
      status: object,
    ) {
      const { name, resourceVersion } = object.metadata;
      if (!contains(object.status, status)) {
        await api.patch(`${path(kind, name)}/status?fieldManager=${manager}`, {
          metadata: { resourceVersion },
          status,
        });
      }
    },
  };
}

/** The server adds fields of its own and drops empty lists, so equality would never hold. */
function contains(actual: unknown, wanted: unknown): boolean {
  if (typeof wanted !== "object" || wanted === null) {
    return wanted === undefined || actual === wanted;
  }
  const fields = new Map(Object.entries(actual ?? {}));
  return (
    (!Array.isArray(wanted) || wanted.length === fields.size) &&
    Object.entries(wanted).every(([key, value]) =>
      contains(fields.get(key), value),
    )
  );
}

/** Another writer came first or the object has gone, which the next tick will see. */
export function unlessOvertaken<T>(call: Promise<T>) {
  return tolerate([404, 409], call);
}
