import { stringify } from "yaml";
import { valueOrThrow } from "#base/documents/read-document.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import { readSetup } from "#spec/settings/read-settings.ts";
import { SCALE_SETS } from "./runners.ts";

export interface Facts {
  store: string;
  endpoint?: string;
  region?: string;
  gpuMemory?: number;
  gpusPerNode?: number;
  platform?: Cluster["platform"];
}

/** The default platform needs nothing installed in the cluster. */
export const DEFAULT_FACTS = { gpuMemory: 80, platform: "deployment" } as const;

/** A paddock.yaml for one cluster. */
export function firstSettings({
  store,
  endpoint,
  region,
  gpuMemory = DEFAULT_FACTS.gpuMemory,
  gpusPerNode,
  platform = DEFAULT_FACTS.platform,
}: Facts): string {
  const text = `# yaml-language-server: $schema=schemas/settings.schema.json
# \`paddock doctor\` tests these settings.

${stringify({
  store: { url: store, endpoint, region },
  clusters: {
    main: { platform, gpu: { memory_gib: gpuMemory, per_node: gpusPerNode } },
  },
  gateway: { cluster: "main" },
  runners: SCALE_SETS,
})}`;
  valueOrThrow("the new paddock.yaml", readSetup(text));
  return text;
}
