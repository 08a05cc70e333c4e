// Whether each kind of job has runners.

import { compact } from "es-toolkit";
import type { Arc, ScaleSet } from "#adapters/kube/inspector.ts";
import type { Settings } from "#spec/settings/schema.ts";
import {
  type RunnerKind,
  SCALE_SETS,
  runnerCommands,
  shippedKinds,
} from "../init/runners.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

const HOSTED_LABEL = /^(ubuntu|macos|windows)-(latest|\d)/;
/** The controller sets this once GitHub has accepted the scale set. */
const REGISTERED = "runner-scale-set-id";

export interface Runners {
  /** Of each cluster whose credentials may look. */
  arcs: Arc[];
  /** The labels of each runner that GitHub lists as online. Those of a scale set have none. */
  online: () => Promise<string[][]>;
  repositoryUrl: string;
}

function hasLabels(offered: string[], wanted: string[]): boolean {
  const lower = offered.map((name) => name.toLowerCase());
  return wanted.every((name) => lower.includes(name.toLowerCase()));
}

function scaleSetFor(
  labels: string[],
  { arcs }: Runners,
): ScaleSet | undefined {
  return arcs
    .flatMap(({ scaleSets }) => scaleSets)
    .find(({ metadata, spec }) =>
      hasLabels(
        [
          spec.runnerScaleSetName ?? metadata.name,
          ...spec.runnerScaleSetLabels,
        ],
        labels,
      ),
    );
}

async function checkKind(
  kind: RunnerKind,
  settings: Settings,
  runners: Runners,
): Promise<Finding> {
  const labels = settings.runners[kind];
  const subject = `runners.${kind} (${labels.join(", ")})`;
  const { name, annotations } = scaleSetFor(labels, runners)?.metadata ?? {};
  if (annotations) {
    return REGISTERED in annotations
      ? ok(`The scale set ${name} serves ${subject}.`)
      : failed(
          `The scale set ${name} has not registered with GitHub.`,
          "Read the log of actions-runner-controller, and check the token in the Secret paddock-github-app.",
        );
  }
  const { arcs, repositoryUrl } = runners;
  if (arcs.length > 0 && shippedKinds(settings).includes(kind)) {
    const version = arcs.find((arc) => arc.version)?.version;
    return failed(
      `There is no scale set for ${subject}. ${version ? `actions-runner-controller is at ${version}, and deletes a scale set of another minor version` : "actions-runner-controller is not installed"}.`,
      `Run ${runnerCommands([kind], repositoryUrl, version).join(" && ")}`,
    );
  }
  return labels.every((label) => HOSTED_LABEL.test(label)) ||
    (await runners.online()).some((offered) => hasLabels(offered, labels))
    ? ok(`There are runners for ${subject}.`)
    : warning(
        `No runner of this repository is online for ${subject}.`,
        "Register a runner, or correct the labels. This check cannot see an organization's runners, and sees a scale set only with an administrator's kubeconfig.",
      );
}

export async function checkRunners(
  settings: Settings,
  runners: Runners,
): Promise<Finding[]> {
  const { pipeline, transfer, runners: labels } = settings;
  const shared = scaleSetFor([...labels.upload, ...labels.cluster], runners);
  const most = shared?.spec.maxRunners ?? Infinity;
  const uploads = pipeline.max_parallel * transfer.runners;
  return compact([
    await checkKind("upload", settings, runners),
    await checkKind("cluster", settings, runners),
    most <= uploads &&
      warning(
        `One run's ${uploads} uploads can take all ${most} runners of ${shared?.metadata.name}, and a revert would then wait.`,
        `Install cluster/runners/upload.yaml, and set runners.upload to ${SCALE_SETS.upload}.`,
      ),
  ]);
}
