import { KubeApi } from "#adapters/kube/api.ts";
import { Inspector } from "#adapters/kube/inspector.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { kubeAccess } from "./adapters.ts";

export function inspectorOf(cluster: Cluster, signal: AbortSignal): Inspector {
  return new Inspector(
    new KubeApi(kubeAccess(cluster), signal),
    cluster.namespace,
  );
}
