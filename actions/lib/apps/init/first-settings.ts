import { stringify } from "yaml";
import { valueOrThrow } from "#base/documents/read-document.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { readSetup } from "#spec/settings/read-settings.ts";

/** The runners of cluster/runners/cluster.yaml. */
export const SCALE_SET = "paddock-cluster";

export interface Facts {
  store: string;
  endpoint?: string;
  region?: string;
  gpuMemory?: number;
  platform?: Cluster["platform"];
}

/** The default platform needs nothing installed in the cluster. */
export const DEFAULT_FACTS = { gpuMemory: 80, platform: "deployment" } as const;

/** A paddock.yaml for one cluster and one kind of runner. */
export function firstSettings({
  store,
  endpoint,
  region,
  gpuMemory = DEFAULT_FACTS.gpuMemory,
  platform = DEFAULT_FACTS.platform,
}: Facts): string {
  const text = `# yaml-language-server: $schema=schemas/settings.schema.json
# \`paddock doctor\` tests these settings.

${stringify({
  store: { url: store, endpoint, region },
  clusters: { main: { platform, gpu: { memory_gib: gpuMemory } } },
  gateway: { cluster: "main" },
  runners: { upload: SCALE_SET, cluster: SCALE_SET },
})}`;
  valueOrThrow("the new paddock.yaml", readSetup(text));
  return text;
}
