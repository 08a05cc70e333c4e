// What a team's cluster has before Paddock: nodes of a size, and actions-runner-controller.

import { vi } from "vitest";
import type { Api } from "./api.ts";

/** What the kubelet of a machine with four cores and 16 GB offers. */
export const SMALL_NODE = {
  cpu: "3920m",
  memory: "14800Mi",
  "ephemeral-storage": "95491281146",
  pods: "58",
  "nvidia.com/gpu": "1",
};

/** A node that is ready. No kubelet runs it. */
export async function addNode(
  api: Api,
  name: string,
  { labels = {}, resources = {}, taints = [] as object[] },
) {
  const allocatable = { ...SMALL_NODE, ...resources };
  await api.create("/api/v1/nodes", {
    metadata: { name, labels },
    status: { capacity: allocatable, allocatable },
  });
  // The API server taints a new node as not ready.
  await api.patch(`/api/v1/nodes/${name}`, { spec: { taints } });
}

/** The objects of the controller's chart that Paddock reads. Gives a function that adds a scale set. */
export async function installArc(api: Api, version: string) {
  const [group, plural] = ["actions.github.com", "autoscalingrunnersets"];
  await api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: "Namespaced",
      names: { plural, kind: "AutoscalingRunnerSet" },
      versions: [
        {
          name: "v1alpha1",
          served: true,
          storage: true,
          schema: {
            openAPIV3Schema: {
              type: "object",
              "x-kubernetes-preserve-unknown-fields": true,
            },
          },
        },
      ],
    },
  });
  const labels = {
    "app.kubernetes.io/part-of": "gha-rs-controller",
    "app.kubernetes.io/version": version,
  };
  await api.create("/apis/apps/v1/namespaces/kube-system/deployments", {
    metadata: { name: "arc-gha-rs-controller", labels },
    spec: {
      replicas: 0,
      selector: { matchLabels: labels },
      template: {
        metadata: { labels },
        spec: { containers: [{ name: "manager", image: "controller" }] },
      },
    },
  });
  const path = `/apis/${group}/v1alpha1/namespaces/paddock-runners/${plural}`;
  await vi.waitFor(() => api.get(path), { timeout: 30_000 });
  return (name: string, annotations: object, spec: object) =>
    api.create(path, {
      apiVersion: `${group}/v1alpha1`,
      kind: "AutoscalingRunnerSet",
      metadata: { name, annotations },
      spec: { runnerScaleSetName: name, ...spec },
    });
}
