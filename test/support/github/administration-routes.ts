import sodium, { ready } from "libsodium-wrappers";
import { z } from "zod";
import { found, parse, Refusal, Violation, type Route } from "./route.ts";
import type { usualSetup } from "./setup-routes.ts";

await ready;
const KEY_ID = "568250167242549743";
const ENVIRONMENT = "environments/{environment_name}";

/** The routes with which an administrator sets a repository up. Overwriting anything is a violation. */
export function administrationRoutes(
  setup: ReturnType<typeof usualSetup>,
): Route[] {
  const { publicKey, privateKey } = sodium.crypto_box_keypair();
  let lastKey = 0;
  const refuseOverwrite = (exists: boolean, name: string) => {
    if (exists) {
      throw new Violation(422, `${name} already exists`);
    }
  };
  return [
    {
      method: "POST",
      path: "labels",
      handle({ needs, body }) {
        needs("write", "issues", "pull-requests");
        const { name } = parse(
          z.object({ name: z.string(), description: z.string().max(100) }),
          body,
        );
        refuseOverwrite(setup.labels.includes(name), name);
        setup.labels.push(name);
        return { name };
      },
    },
    {
      method: "PUT",
      path: ENVIRONMENT,
      handle({ needs, parameter: name, body }) {
        needs("write", "administration");
        refuseOverwrite(setup.environments.has(name), name);
        const { deployment_branch_policy: policy } = parse(
          z.object({
            deployment_branch_policy: z
              .object({ custom_branch_policies: z.literal(true) })
              .nullish(),
          }),
          body,
        );
        const isRefused = policy && setup.isFreePlan && setup.isPrivate;
        setup.environments.set(name, policy && !isRefused ? [] : "all");
        if (isRefused) {
          throw new Refusal(
            422,
            "Failed to create the environment protection rule. Please ensure the billing plan supports it.",
          );
        }
        return { name };
      },
    },
    {
      method: "POST",
      path: `${ENVIRONMENT}/deployment-branch-policies`,
      status: 200,
      handle({ needs, parameter, body }) {
        needs("write", "administration");
        const { name } = parse(z.object({ name: z.string() }), body);
        const branches = setup.environments.get(parameter);
        found(branches === "all" ? undefined : branches).push(name);
        return { name };
      },
    },
    {
      method: "GET",
      path: `${ENVIRONMENT}/secrets/public-key`,
      handle({ needs, parameter }) {
        needs("read", "administration");
        found(setup.environments.get(parameter));
        return {
          key_id: KEY_ID,
          key: Buffer.from(publicKey).toString("base64"),
        };
      },
    },
    {
      method: "PUT",
      path: `${ENVIRONMENT}/secrets/{secret_name}`,
      status: 201,
      handle({ needs, second: name = "", body }) {
        needs("write", "administration");
        if (setup.refusesSecrets) {
          throw new Refusal(
            403,
            "Resource not accessible by personal access token",
          );
        }
        refuseOverwrite(setup.secrets.environment.includes(name), name);
        const { encrypted_value } = parse(
          z.object({ key_id: z.literal(KEY_ID), encrypted_value: z.base64() }),
          body,
        );
        const sealed = Buffer.from(encrypted_value, "base64");
        setup.secretValues.set(
          name,
          sodium.crypto_box_seal_open(sealed, publicKey, privateKey, "text"),
        );
        setup.secrets.environment.push(name);
        return {};
      },
    },
    {
      method: "POST",
      path: "keys",
      handle({ needs, body }) {
        needs("write", "administration");
        const given = parse(
          z.object({
            title: z.string(),
            key: z.string().startsWith("ssh-"),
            read_only: z.boolean(),
          }),
          body,
        );
        if (!setup.allowsDeployKeys) {
          throw new Refusal(
            422,
            "Validation Failed: Deploy keys are disabled for this repository",
          );
        }
        const key = { ...given, id: ++lastKey };
        setup.deployKeys.push(key);
        return key;
      },
    },
    {
      method: "DELETE",
      path: "keys/{key_id}",
      handle({ needs, parameter }) {
        needs("write", "administration");
        const key = found(
          setup.deployKeys.find(({ id }) => id === Number(parameter)),
        );
        setup.deployKeys.splice(setup.deployKeys.indexOf(key), 1);
      },
    },
  ];
}
