// The objects through which the gateway finds a service's pods, and KEDA finds its demand.

import { compact } from "es-toolkit";
import { PORT } from "./pod.ts";
import type { Service } from "./service.ts";

/** It is apart from the gateway's own port, so that exposing that does not expose this. */
export const DEMAND_PORT = 8081;
/** How long a service with min: 0 keeps its last pod after its last request. */
const COOLDOWN_S = 1800;
const POLL_S = 5;

export function gatewayNameOf(installation: string): string {
  return `paddock-gateway${installation === "default" ? "" : `-${installation}`}`;
}

export function hasPodsService({ replicas, scaling }: Service): boolean {
  return replicas > 1 || scaling !== undefined;
}

/** Its host name resolves to each pod that is ready. */
export function podsUrlOf({ name, namespace }: Service): string {
  return `http://${name}-pods.${namespace}.svc:${PORT}`;
}

/** None of these is part of a pod, so they change without a restart. */
export function trafficObjectsOf(
  service: Service,
  labels: Record<string, string>,
): object[] {
  const { name, namespace, installation, replicas, scaling } = service;
  const pods = {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: `${name}-pods`, namespace, labels },
    spec: {
      clusterIP: "None",
      selector: labels,
      ports: [{ name: "http", port: PORT }],
    },
  };
  const scaler = scaling && {
    apiVersion: "keda.sh/v1alpha1",
    kind: "ScaledObject",
    metadata: { name, namespace, labels },
    spec: {
      scaleTargetRef: {
        name: service.platform === "kserve" ? `${name}-predictor` : name,
      },
      minReplicaCount: scaling.min,
      maxReplicaCount: replicas,
      pollingInterval: POLL_S,
      cooldownPeriod: COOLDOWN_S,
      initialCooldownPeriod: COOLDOWN_S,
      triggers: [
        {
          type: "metrics-api",
          metricType: "AverageValue",
          metadata: {
            url: `http://${gatewayNameOf(installation)}-pods.${namespace}.svc:${DEMAND_PORT}/demand/${name}`,
            valueLocation: "requests",
            targetValue: String(scaling.target),
            aggregateFromKubeServiceEndpoints: "true",
            aggregationType: "sum",
          },
        },
      ],
    },
  };
  return compact([hasPodsService(service) && pods, scaler]);
}
