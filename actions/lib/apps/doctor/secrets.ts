import { difference } from "es-toolkit";
import type { GitHub } from "#adapters/github/github.ts";
import {
  ENVIRONMENT,
  environmentSecrets,
  repositorySecrets,
} from "#adapters/github/setup.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { neededSecrets } from "../init/environment.ts";
import { type Finding, notConfigured, ok } from "./finding.ts";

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
