import { difference } from "es-toolkit";
import type { GitHub } from "#adapters/github/github.ts";
import {
  ENVIRONMENT,
  environmentSecrets,
  repositorySecrets,
} from "#adapters/github/setup.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { type Finding, notConfigured, ok } from "./finding.ts";

/** The secrets without which jobs have no rights. OIDC replaces them. */
export function neededSecrets({ store, clusters }: Settings): string[] {
  const all = Object.values(clusters);
  const stores = [store, ...all.flatMap((cluster) => cluster.store ?? [])];
  return [
    ...(stores.every(({ role_arn }) => role_arn)
      ? []
      : ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]),
    ...(all.every(({ oidc_audience }) => oidc_audience)
      ? []
      : ["KUBECONFIG_TEXT"]),
  ];
}

/** Never a failure, because an organization's secrets are not listed. */
export async function checkSecrets(
  github: GitHub,
  settings: Settings,
): Promise<Finding> {
  const missing = difference(neededSecrets(settings), [
    ...(await environmentSecrets(github, ENVIRONMENT)),
    ...(await repositorySecrets(github)),
  ]);
  return missing.length === 0
    ? ok("Jobs have the secrets that they need.")
    : notConfigured(
        `The environment ${ENVIRONMENT} lacks these secrets: ${missing.join(", ")}.`,
        `Run paddock init to set ${missing.join(", ")}, unless your organization provides them.`,
      );
}
