// Changes a repository's settings, with an administrator's token.

import sodium, { ready } from "libsodium-wrappers";
import { type GitHub, NO_RETRY } from "./github.ts";

export async function createLabel(
  github: GitHub,
  name: string,
  description: string,
): Promise<void> {
  await github.call(`create the label ${name}`, () =>
    github.api.rest.issues.createLabel({
      ...github.repo,
      ...NO_RETRY,
      name,
      description,
    }),
  );
}

/** The new environment admits no branch. This would replace the rules of an existing one. */
export async function createEnvironment(
  github: GitHub,
  environment_name: string,
): Promise<void> {
  await github.call(`create the environment ${environment_name}`, () =>
    github.api.rest.repos.createOrUpdateEnvironment({
      ...github.repo,
      environment_name,
      deployment_branch_policy: {
        protected_branches: false,
        custom_branch_policies: true,
      },
    }),
  );
}

export async function admitBranch(
  github: GitHub,
  environment_name: string,
  name: string,
): Promise<void> {
  await github.call(
    `limit the environment ${environment_name} to ${name}`,
    () =>
      github.api.rest.repos.createDeploymentBranchPolicy({
        ...github.repo,
        ...NO_RETRY,
        environment_name,
        name,
        type: "branch",
      }),
  );
}

export async function setEnvironmentSecret(
  github: GitHub,
  environment_name: string,
  secret_name: string,
  value: string,
): Promise<void> {
  const { actions } = github.api.rest;
  const environment = { ...github.repo, environment_name };
  await ready;
  await github.call(`set the secret ${secret_name}`, async () => {
    const { data } = await actions.getEnvironmentPublicKey(environment);
    const sealed = sodium.crypto_box_seal(
      value,
      Buffer.from(data.key, "base64"),
    );
    await actions.createOrUpdateEnvironmentSecret({
      ...environment,
      secret_name,
      key_id: data.key_id,
      encrypted_value: Buffer.from(sealed).toString("base64"),
    });
  });
}

/** Adds a key that may push, and returns its id. */
export async function addDeployKey(
  github: GitHub,
  title: string,
  key: string,
): Promise<number> {
  const { data } = await github.call("add the deploy key", () =>
    github.api.rest.repos.createDeployKey({
      ...github.repo,
      ...NO_RETRY,
      title,
      key,
      read_only: false,
    }),
  );
  return data.id;
}

export async function removeDeployKey(
  github: GitHub,
  key_id: number,
): Promise<void> {
  await github.call("remove the deploy key", () =>
    github.api.rest.repos.deleteDeployKey({ ...github.repo, key_id }),
  );
}
