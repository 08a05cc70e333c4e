// The environment paddock on GitHub, and its secrets.

import {
  admitBranch,
  createEnvironment,
  setEnvironmentSecret,
} from "#adapters/github/administration.ts";
import type { GitHub } from "#adapters/github/github.ts";
import {
  ENVIRONMENT,
  environmentSecrets,
  refsAllowedIn,
  repositorySecrets,
} from "#adapters/github/setup.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { type Plan, type Step, leftOut, orByHand, toDo } from "./steps.ts";

/** An environment that only the default branch may use, once the steps of `after` are done. */
export interface Vault {
  github: GitHub;
  after: Step[];
  /** Includes the repository's secrets, which a new secret of the environment would hide. */
  names: string[];
}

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

export function secretByHand(name: string): string {
  return `Run gh secret set ${name} --env ${ENVIRONMENT}, as Paddock's docs/setup.md says.`;
}

export function secretStep(
  { github, after }: Vault,
  name: string,
  source: string,
  value: () => Promise<string>,
): Step {
  return {
    description: `set the environment's secret ${name} ${source}`,
    fix: secretByHand(name),
    after,
    perform: async () =>
      setEnvironmentSecret(github, ENVIRONMENT, name, await value()),
  };
}

/** Has no vault if other branches could read the secrets, or if the token may not check that. */
export function planEnvironment(
  github: GitHub,
  branch: string,
): Promise<Plan & { vault?: Vault }> {
  const fix = `In Settings > Environments, limit ${ENVIRONMENT} to the branch ${branch}, then run init again with an administrator's token. A private repository on GitHub Free cannot: set the secrets on the repository, where every branch can read them.`;
  return orByHand(fix, async () => {
    const allowed = await refsAllowedIn(github, ENVIRONMENT);
    if (typeof allowed === "string" || allowed?.some((ref) => ref !== branch)) {
      return leftOut(
        `The environment ${ENVIRONMENT} is not limited to ${branch}, so it was left as it is, and got no secret and no deploy key. ${fix}`,
      );
    }
    const names = [
      ...(allowed ? await environmentSecrets(github, ENVIRONMENT) : []),
      ...(await repositorySecrets(github)),
    ];
    const limit: Step = {
      description: allowed
        ? `admit the branch ${branch} to the environment ${ENVIRONMENT}`
        : `create the environment ${ENVIRONMENT} in ${github.repo.owner}/${github.repo.repo}, limited to the branch ${branch}`,
      fix,
      async perform() {
        if (!allowed) {
          await createEnvironment(github, ENVIRONMENT);
        }
        await admitBranch(github, ENVIRONMENT, branch);
      },
    };
    const after = allowed?.includes(branch) ? [] : [limit];
    return { ...toDo(...after), vault: { github, after, names } };
  });
}
