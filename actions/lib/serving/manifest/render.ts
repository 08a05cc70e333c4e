import { stringify } from "yaml";
import { PORT, podOf, resolverOf, sortedMapping } from "./pod.ts";
import type { Service } from "./service.ts";
import { storeAccessOf } from "./store-access.ts";
import { trafficObjectsOf } from "./traffic.ts";

/** KServe copies both labels to its Deployment and pods. A service's name includes the hash of its spec. */
export const LABELS = {
  installation: "paddock/installation",
  service: "paddock/service",
} as const;

/** Without this label, KServe creates an Ingress or HTTPRoute that has no authentication. */
export const CLUSTER_LOCAL = {
  label: "networking.kserve.io/visibility",
  value: "cluster-local",
};

/** A rolling update would wait for a spare GPU. */
const STRATEGY = { type: "Recreate" };

interface Metadata {
  name: string;
  namespace: string;
  labels: object;
  annotations: object | undefined;
}

/** Paddock's own labels and annotations come last, so that they win over the operator's. */
function metadataOf(service: Service): Metadata {
  const { name, namespace, installation, is_cluster_local } = service;
  const labels = {
    ...sortedMapping(service.labels),
    "app.kubernetes.io/managed-by": "paddock",
    [LABELS.installation]: installation,
    [LABELS.service]: name,
    ...(is_cluster_local && { [CLUSTER_LOCAL.label]: CLUSTER_LOCAL.value }),
  };
  const annotations = sortedMapping({
    ...service.annotations,
    ...storeAccessOf(service).annotations,
    ...resolverOf(service).annotations,
    ...(service.platform === "kserve" && {
      "serving.kserve.io/deploymentMode": "Standard",
      ...(service.scaling && {
        "serving.kserve.io/autoscalerClass": "external",
      }),
    }),
  });
  return { name, namespace, labels, annotations };
}

function inferenceService(service: Service): object[] {
  const predictor = {
    minReplicas: service.replicas,
    maxReplicas: service.replicas,
    deploymentStrategy: STRATEGY,
    ...podOf(service),
  };
  return [
    {
      apiVersion: "serving.kserve.io/v1beta1",
      kind: "InferenceService",
      metadata: metadataOf(service),
      spec: { predictor },
    },
  ];
}

function plainDeployment(service: Service): object[] {
  const metadata = metadataOf(service);
  const selector = { [LABELS.service]: service.name };
  return [
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata,
      spec: {
        replicas: service.replicas,
        strategy: STRATEGY,
        selector: { matchLabels: selector },
        template: {
          metadata: {
            labels: metadata.labels,
            annotations: metadata.annotations,
          },
          spec: podOf(service),
        },
      },
    },
    {
      apiVersion: "v1",
      kind: "Service",
      metadata,
      spec: { selector, ports: [{ name: "http", port: 80, targetPort: PORT }] },
    },
  ];
}

export function toYaml(objects: readonly object[]): string {
  // Kubernetes reads YAML 1.1, where an unquoted `no` is false.
  const options = {
    version: "1.1",
    aliasDuplicateObjects: false,
    lineWidth: 0,
  } as const;
  return objects.map((object) => stringify(object, options)).join("---\n");
}

/** Deterministic: the same service always renders to the same bytes. */
export function renderManifest(service: Service): string {
  const render =
    service.platform === "kserve" ? inferenceService : plainDeployment;
  return withReplicas(toYaml(render(service)), service);
}

/** Gives a manifest the service's replicas. It changes nothing of the pods, which an earlier release may have rendered. */
export function withReplicas(manifest: string, service: Service): string {
  const { name, installation, platform, replicas, scaling } = service;
  const isKserve = platform === "kserve";
  const [workload = "", ...others] = manifest.split(/^---\r?\n/m);
  // With a range, KServe ignores its two counts.
  const counted = isKserve
    ? workload.replaceAll(/(?<=^ {4}m(in|ax)Replicas: )\d+/gm, String(replicas))
    : workload.replace(
        /^spec:(\r?\n)( {2}replicas: \d+\s*\n)?/m,
        scaling ? "spec:$1" : `spec:$1  replicas: ${replicas}$1`,
      );
  const labels = {
    [LABELS.installation]: installation,
    [LABELS.service]: name,
  };
  return [
    counted,
    ...others.filter(
      (text) => !/^kind: ScaledObject|^ {2}clusterIP: None/m.test(text),
    ),
    ...trafficObjectsOf(service, labels).map((object) => toYaml([object])),
  ].join("---\n");
}

export function manifestPath({
  cluster,
  name,
}: Pick<Service, "cluster" | "name">): string {
  return `manifests/${cluster}/${name}.yaml`;
}

/** Keeps a cluster's manifest folder from being empty, because Argo CD refuses to prune every resource. */
export function renderPlaceholder(
  installation: string,
  namespace: string,
): string {
  return toYaml([
    {
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: `paddock-${installation}`, namespace },
    },
  ]);
}
