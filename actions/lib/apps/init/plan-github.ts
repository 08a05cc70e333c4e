import { createLabel } from "#adapters/github/administration.ts";
import type { GitHub } from "#adapters/github/github.ts";
import { labelsOf } from "#adapters/github/setup.ts";
import { PREVIEW_LABEL } from "#pipeline/planner/previews.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import { planDeployKey } from "./deploy-key.ts";
import {
  type Vault,
  neededSecrets,
  planEnvironment,
  secretStep,
} from "./environment.ts";
import {
  NOTHING,
  type Plan,
  type ReadSecret,
  joinPlans,
  leftOut,
  orByHand,
  toDo,
} from "./steps.ts";

function planLabel(github: GitHub): Promise<Plan> {
  const fix = `Run gh label create ${PREVIEW_LABEL}.`;
  return orByHand(fix, async () =>
    (await labelsOf(github)).some(
      (name) => name.toLowerCase() === PREVIEW_LABEL,
    )
      ? NOTHING
      : toDo({
          description: `create the label ${PREVIEW_LABEL} in ${github.repo.owner}/${github.repo.repo}`,
          fix,
          perform: () =>
            createLabel(
              github,
              PREVIEW_LABEL,
              "Deploy this pull request for a while",
            ),
        }),
  );
}

async function planBucketKeys(
  vault: Vault,
  { settings }: Setup,
  readSecret: ReadSecret,
): Promise<Plan> {
  const missing = neededSecrets(settings).filter(
    (name) => name.startsWith("AWS_") && !vault.names.includes(name),
  );
  const plan = toDo();
  for (const name of missing) {
    const value = await readSecret(name, "with which jobs write the bucket");
    if (value === undefined) {
      return leftOut(
        `Jobs have no keys for the bucket. Run init again with ${missing.join(" and ")} set to keys that do not expire, or set store.role_arn.`,
      );
    }
    plan.steps.push(secretStep(vault, name, "to yours", async () => value));
  }
  return plan;
}

/** Plans only what the repository lacks. */
export async function planGitHub(
  github: GitHub,
  { setup, branch }: { setup: Setup; branch: string },
  readSecret: ReadSecret,
): Promise<Plan & { vault?: Vault }> {
  const label = await planLabel(github);
  const { vault, ...environment } = await planEnvironment(github, branch);
  const key = vault ? await planDeployKey(vault) : NOTHING;
  const bucket =
    vault && setup.hasClusters
      ? await planBucketKeys(vault, setup, readSecret)
      : NOTHING;
  return { ...joinPlans(label, environment, key, bucket), vault };
}
