// The scale sets of cluster/runners/, and the commands that install them.

import { compact } from "es-toolkit";
import type { Settings } from "#spec/settings/schema.ts";

const CHARTS = "oci://ghcr.io/actions/actions-runner-controller-charts";
const CHART_VERSION = "0.14.2";

/** Apart, so that a revert never waits for an upload's runner. */
export const SCALE_SETS = {
  upload: "paddock-upload",
  cluster: "paddock-cluster",
};

export type RunnerKind = keyof typeof SCALE_SETS;

/** The kinds of runner for which the settings name a shipped scale set. */
export function shippedKinds({ runners }: Settings): RunnerKind[] {
  return (["cluster", "upload"] as const).filter((kind) =>
    runners[kind].includes(SCALE_SETS[kind]),
  );
}

/** `installed` is the version of the cluster's controller, which deletes a scale set of any other minor version. */
export function runnerCommands(
  kinds: readonly RunnerKind[],
  repositoryUrl: string,
  installed: string | undefined,
): string[] {
  const version = `--version ${installed ?? CHART_VERSION}`;
  return compact([
    kinds.length > 0 &&
      !installed &&
      `helm upgrade --install arc ${CHARTS}/gha-runner-scale-set-controller ${version} --namespace arc-systems --create-namespace`,
    ...kinds.map(
      (kind) =>
        `helm upgrade --install ${SCALE_SETS[kind]} ${CHARTS}/gha-runner-scale-set ${version} --namespace paddock-runners --values cluster/runners/${kind}.yaml --set githubConfigUrl=${repositoryUrl}`,
    ),
  ]);
}
