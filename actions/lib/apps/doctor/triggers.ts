// Whether GitHub starts the Sync workflow at all.

import type { GitHub } from "#adapters/github/github.ts";
import {
  eventPoliciesOf,
  isPublic,
  workflowState,
} from "#adapters/github/setup.ts";
import { SYNC } from "../init/template-files.ts";
import { type Finding, failed, notConfigured, ok, warning } from "./finding.ts";

const DISABLED_BECAUSE: Record<string, string> = {
  disabled_inactivity:
    "GitHub does that to a public repository's scheduled workflow after 60 days without activity",
  disabled_fork: "GitHub does that to a fork's scheduled workflows",
  disabled_manually: "Someone turned it off",
};

/** The events that start the workflow, and what is lost without each. */
const WITHOUT_EVENT = {
  push: "a merge or a revert starts nothing",
  schedule: "nothing is repaired, ranked or retired",
  workflow_dispatch: "no run can be started by hand or by an earlier run",
  pull_request_target: "previews never start",
};

export async function checkWorkflowState(github: GitHub): Promise<Finding> {
  const state = await workflowState(github, SYNC);
  if (state === undefined) {
    return notConfigured(
      `GitHub has no ${SYNC}.`,
      "Push the workflows that paddock init writes to the default branch.",
    );
  }
  return state === "active"
    ? ok("sync.yml is enabled.")
    : failed(
        `sync.yml is disabled, so its schedule has stopped, and a merge or a revert may start nothing. ${DISABLED_BECAUSE[state] ?? `Its state is ${state}`}.`,
        "Run gh workflow enable sync.yml.",
      );
}

export async function checkEventPolicies(
  github: GitHub,
  isPreviewRequired: boolean,
): Promise<Finding[]> {
  const policies = await eventPoliciesOf(github, SYNC);
  const events = Object.keys(WITHOUT_EVENT).join(", ");
  const fix = `In Settings > Actions > Policies, allow ${SYNC} these events: ${events}.`;
  if (policies.length === 0 && (await isPublic(github))) {
    // Only a warning, because the API does not say whether the default is enforced on this server.
    return [
      warning(
        "GitHub's default policy blocks pull_request_target in a public repository, so previews never start.",
        fix,
      ),
    ];
  }
  const findings = Object.entries(WITHOUT_EVENT).flatMap(([event, loss]) => {
    const blocker = policies.find((policy) => !policy.events.includes(event));
    const isNeeded =
      event === "push" ||
      (event === "pull_request_target" && isPreviewRequired);
    return blocker
      ? (isNeeded ? failed : warning)(
          `The Actions policy ${blocker.name} blocks ${event}, so ${loss}.`,
          fix,
        )
      : [];
  });
  return findings.length > 0
    ? findings
    : [ok("No Actions policy blocks the events that start sync.yml.")];
}
