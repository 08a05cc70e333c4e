// The gateway's own manifest. A stock Node image runs the bundle that an initializer copies from the store.

import { readFileSync } from "node:fs";
import { omit } from "es-toolkit";
import { assetPath } from "#base/assets.ts";
import { longestRequestSeconds } from "#spec/settings/gateway-schema.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { weightsUrlIn } from "./cluster-spec.ts";
import { podFiles } from "./pod-files.ts";
import { PORT, PRE_STOP_SECONDS, variables } from "./pod.ts";
import { LABELS, toYaml } from "./render.ts";
import { storeAccessOf } from "./store-access.ts";
import { DEMAND_PORT, gatewayNameOf } from "./traffic.ts";

export const GATEWAY_ACCOUNT = "paddock-gateway";
export const BUNDLE_FILE = "bundle.json";
const BUNDLE_MOUNT = { name: "bundle", mountPath: "/mnt/gateway" };
const FILES_MOUNT = { name: "files", mountPath: "/opt/paddock" };
const EXIT_SECONDS = 15;
const CONFINED = {
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  capabilities: { drop: ["ALL"] },
};

export function bundleFolderOf(sha256: string): string {
  return `gateway/${sha256}`;
}

function podOf(settings: Settings, cluster: Cluster, sha256: string): object {
  const { gateway, store, installation } = settings;
  const { endpoint, region, addressing } = store;
  const name = gatewayNameOf(installation);
  const image = cluster.initializer_image;
  const access = storeAccessOf({
    initializer: { image, endpoint, region },
    addressing,
  });
  const files = podFiles(FILES_MOUNT, {
    "start-gateway.mjs": readFileSync(assetPath("start-gateway.mjs"), "utf8"),
    // The keys come with the routing, so that a new one restarts nothing.
    "paddock.yaml": JSON.stringify({
      store: omit(store, ["role_arn"]),
      gateway: omit(gateway, ["keys", "cluster", "url", "replicas"]),
    }),
  });
  const selector = { "app.kubernetes.io/name": name };
  const probe = (path: string): object => ({
    httpGet: { path, port: "http" },
    periodSeconds: 5,
    timeoutSeconds: 5,
    failureThreshold: 12,
  });
  const resources = {
    requests: { cpu: "500m", memory: "1Gi" },
    limits: { memory: "4Gi" },
  };
  const shared = {
    envFrom: [{ secretRef: { name } }],
    resources,
    securityContext: CONFINED,
  };
  const initializer = {
    name: "storage-initializer",
    image,
    args: [weightsUrlIn(store, bundleFolderOf(sha256)), BUNDLE_MOUNT.mountPath],
    env: variables(access.environment),
    ...shared,
    // Python needs a folder for temporary files.
    securityContext: omit(CONFINED, ["readOnlyRootFilesystem"]),
    volumeMounts: [BUNDLE_MOUNT, ...access.mounts],
  };
  const server = {
    name: "gateway",
    image: gateway.image,
    command: ["node"],
    args: [
      `${FILES_MOUNT.mountPath}/start-gateway.mjs`,
      `${BUNDLE_MOUNT.mountPath}/${BUNDLE_FILE}`,
      sha256,
      "gateway",
      "--host=0.0.0.0",
      `--port=${PORT}`,
      `--demand-port=${DEMAND_PORT}`,
      "--config",
      `${FILES_MOUNT.mountPath}/paddock.yaml`,
    ],
    ports: [{ name: "http", containerPort: PORT }],
    ...shared,
    readinessProbe: probe("/ready"),
    livenessProbe: probe("/health"),
    lifecycle: {
      preStop: { exec: { command: ["sleep", String(PRE_STOP_SECONDS)] } },
    },
    volumeMounts: [BUNDLE_MOUNT, ...files.mounts],
  };
  return {
    metadata: {
      labels: { ...selector, "app.kubernetes.io/component": "paddock-gateway" },
      annotations: { ...access.annotations, ...files.annotations },
    },
    spec: {
      serviceAccountName: GATEWAY_ACCOUNT,
      automountServiceAccountToken: false,
      // The gateway's Service would otherwise set PADDOCK_GATEWAY_* variables.
      enableServiceLinks: false,
      terminationGracePeriodSeconds: Math.ceil(
        PRE_STOP_SECONDS + longestRequestSeconds(gateway) + EXIT_SECONDS,
      ),
      imagePullSecrets: cluster.image_pull_secrets?.map((one) => ({
        name: one,
      })),
      securityContext: {
        runAsNonRoot: true,
        runAsUser: 1000,
        seccompProfile: { type: "RuntimeDefault" },
      },
      // A cluster may have no other nodes than those with GPUs.
      tolerations: [
        { key: `${cluster.gpu.vendor}.com/gpu`, operator: "Exists" },
        ...(cluster.tolerations ?? []),
      ],
      topologySpreadConstraints: [
        {
          maxSkew: 1,
          topologyKey: "kubernetes.io/hostname",
          whenUnsatisfiable: "ScheduleAnyway",
          labelSelector: { matchLabels: selector },
        },
      ],
      initContainers: [initializer],
      containers: [server],
      volumes: [
        { name: BUNDLE_MOUNT.name, emptyDir: {} },
        ...access.volumes,
        ...files.volumes,
      ],
    },
  };
}

/** `sha256` is the bundle's. Nothing here can be reached from outside the cluster. */
export function renderGateway(
  settings: Settings,
  cluster: Cluster,
  sha256: string,
): string {
  const { installation, gateway } = settings;
  const name = gatewayNameOf(installation);
  const selector = { "app.kubernetes.io/name": name };
  const labels = { ...selector, [LABELS.installation]: installation };
  const metadata = { name, namespace: cluster.namespace, labels };
  const service = { apiVersion: "v1", kind: "Service", metadata };
  return toYaml([
    {
      apiVersion: "apps/v1",
      kind: "Deployment",
      metadata,
      spec: {
        replicas: gateway.replicas,
        selector: { matchLabels: selector },
        strategy: { rollingUpdate: { maxUnavailable: 0 } },
        template: podOf(settings, cluster, sha256),
      },
    },
    {
      ...service,
      spec: {
        selector,
        ports: [{ name: "http", port: 80, targetPort: "http" }],
      },
    },
    {
      ...service,
      metadata: { ...metadata, name: `${name}-pods` },
      spec: {
        clusterIP: "None",
        selector,
        ports: [{ name: "demand", port: DEMAND_PORT }],
      },
    },
    {
      apiVersion: "policy/v1",
      kind: "PodDisruptionBudget",
      metadata,
      spec: { maxUnavailable: 1, selector: { matchLabels: selector } },
    },
  ]);
}
