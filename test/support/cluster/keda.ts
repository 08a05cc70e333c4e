// Plays KEDA 2.20's metrics-api scaler, its executor and its metrics server. The HPA is the real one.

import { sum } from "es-toolkit";
import { onTestFinished } from "vitest";
import { sendJson, serve } from "../http.ts";
import { type Cluster, repeatUntilTestEnds } from "./cluster.ts";
import { unlessOvertaken } from "./objects.ts";

const GROUP = "external.metrics.k8s.io";
const API_SERVICE = `/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.${GROUP}`;
const NAME_LABEL = "scaledobject.keda.sh/name";

/** The addresses of a Service's ready pods, each with the Service's ports. */
export async function endpointsOf({ admin }: Cluster, service: string) {
  return (await admin.list("EndpointSlice"))
    .filter(
      ({ metadata }) =>
        metadata.labels?.["kubernetes.io/service-name"] === service,
    )
    .flatMap(({ endpoints, ports }) =>
      (endpoints ?? [])
        .filter(({ conditions }) => conditions?.ready !== false)
        .map(({ addresses }) => ({
          address: addresses[0],
          ports: ports?.map(({ port }) => port),
        })),
    );
}

/** The sum over the pods that answer. Undefined if none does. */
async function demandOf(cluster: Cluster, { metadata }) {
  const { hostname, port, pathname } = new URL(metadata.url);
  const [service = "", namespace] = hostname.split(".");
  const isSummed =
    metadata.aggregateFromKubeServiceEndpoints === "true" &&
    metadata.aggregationType === "sum";
  const endpoints =
    isSummed && namespace === cluster.namespace
      ? await endpointsOf(cluster, service)
      : [];
  const answers = await Promise.all(
    endpoints.map(({ address, ports }) =>
      fetch(
        `http://${address}${ports?.includes(Number(port)) ? `:${port}` : ""}${pathname}`,
      )
        .then(async (reply) => [(await reply.json())[metadata.valueLocation]])
        .catch(() => []),
    ),
  );
  return answers.flat().length > 0 ? sum(answers.flat()) : undefined;
}

/** `clock.speed` is how many of the ScaledObject's seconds of cooldown pass in one. */
export async function playKeda(cluster: Cluster) {
  const { admin, api, access, namespace } = cluster;
  const clock = { speed: 1 };
  const activeMs = new Map<string, number>();
  const url = await serve(
    async (request, response) => {
      const selector = new URL(
        request.url ?? "",
        "https://localhost",
      ).searchParams.get("labelSelector");
      if (selector === null) {
        const groupVersion = `${GROUP}/v1beta1`;
        const resources = [
          {
            name: "demand",
            namespaced: true,
            kind: "ExternalMetricValueList",
            verbs: ["get"],
          },
        ];
        const list = {
          kind: "APIResourceList",
          apiVersion: "v1",
          groupVersion,
          resources,
        };
        return sendJson(
          response,
          list,
          request.url?.startsWith(`/apis/${groupVersion}`) ? 200 : 404,
        );
      }
      const scaler = await admin.get("ScaledObject", selector.split("=")[1]);
      const value =
        scaler && (await demandOf(cluster, scaler.spec.triggers[0]));
      const items = [
        { metricName: "demand", timestamp: new Date(), value: String(value) },
      ];
      const list = {
        kind: "ExternalMetricValueList",
        apiVersion: `${GROUP}/v1beta1`,
        items,
      };
      return sendJson(response, list, value === undefined ? 500 : 200);
    },
    { cert: access.ca, key: access.servingKey },
  );
  await admin.apply({
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: "keda" },
    spec: { type: "ExternalName", externalName: "localhost" },
  });
  const spec = {
    group: GROUP,
    version: "v1beta1",
    service: { namespace, name: "keda", port: Number(new URL(url).port) },
    insecureSkipTLSVerify: true,
    groupPriorityMinimum: 100,
    versionPriority: 100,
  };
  await api.apply(
    API_SERVICE,
    {
      apiVersion: "apiregistration.k8s.io/v1",
      kind: "APIService",
      metadata: { name: `v1beta1.${GROUP}` },
      spec,
    },
    "keda",
  );
  onTestFinished(() => api.remove(API_SERVICE));

  async function reconcile({
    apiVersion,
    kind,
    metadata: { name, uid },
    spec: own,
  }) {
    const [trigger] = own.triggers;
    const target = own.scaleTargetRef.name;
    const metric = {
      name: "demand",
      selector: { matchLabels: { [NAME_LABEL]: name } },
    };
    const average = {
      type: trigger.metricType,
      averageValue: trigger.metadata.targetValue,
    };
    await admin.apply({
      apiVersion: "autoscaling/v2",
      kind: "HorizontalPodAutoscaler",
      metadata: {
        name: `keda-hpa-${name}`,
        ownerReferences: [{ apiVersion, kind, name, uid }],
      },
      spec: {
        scaleTargetRef: {
          apiVersion: "apps/v1",
          kind: "Deployment",
          name: target,
        },
        minReplicas: Math.max(1, own.minReplicaCount),
        maxReplicas: own.maxReplicaCount,
        metrics: [{ type: "External", external: { metric, target: average } }],
      },
    });
    const demand = await demandOf(cluster, trigger);
    const path = `${admin.path("Deployment", target)}/scale`;
    const count = (await api.get(path)).spec.replicas ?? 0;
    const scale = (replicas: number) =>
      api.patch(`${path}?fieldManager=keda`, { spec: { replicas } });
    if (demand || !activeMs.has(uid)) {
      activeMs.set(uid, Date.now());
    }
    const quietS =
      ((Date.now() - (activeMs.get(uid) ?? 0)) / 1000) * clock.speed;
    if (count === 0 && (demand || own.minReplicaCount > 0)) {
      await scale(Math.max(1, own.minReplicaCount));
    } else if (
      demand === 0 &&
      count > 0 &&
      own.minReplicaCount === 0 &&
      quietS > own.cooldownPeriod
    ) {
      await scale(0);
    }
  }

  let lastMs = 0;
  repeatUntilTestEnds([
    async () => {
      if (Date.now() - lastMs > 500) {
        lastMs = Date.now();
        for (const scaler of await admin.list("ScaledObject")) {
          await unlessOvertaken(
            reconcile({
              ...scaler,
              apiVersion: "keda.sh/v1alpha1",
              kind: "ScaledObject",
            }),
          );
        }
      }
    },
  ]);
  return clock;
}
