// Reads and creates the Kubernetes objects of a first set-up. Nothing here changes an object that exists.

import { parseAllDocuments } from "yaml";
import * as z from "zod";
import type { KubeApi } from "#adapters/kube/api.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { PlatformError } from "#base/errors.ts";
import { waitUntil } from "#base/wait.ts";
import { CLUSTER_MANIFESTS } from "./template-files.ts";
import { readTemplate } from "./templates.ts";

export const DEPLOYER = "paddock-deployer";
export const DEPLOYER_TOKEN = "paddock-deployer-token";
const TOKEN_TIMEOUT_MS = 30_000;

const objectSchema = z.looseObject({
  apiVersion: z.string(),
  kind: z.string(),
  metadata: z.looseObject({
    name: z.string(),
    namespace: z.string().optional(),
  }),
});
const tokenSchema = z.object({
  data: z
    .object({ token: z.string(), "ca.crt": z.string() })
    .partial()
    .optional(),
});

export type KubeObject = z.infer<typeof objectSchema>;

/** The objects of cluster/kustomization.yaml. */
export function shippedObjects(): KubeObject[] {
  return CLUSTER_MANIFESTS.flatMap((path) =>
    parseAllDocuments(readTemplate(path)).map((document) =>
      objectSchema.parse(document.toJS()),
    ),
  );
}

export function secretOf(
  metadata: KubeObject["metadata"],
  fields: object = {},
): KubeObject {
  return { apiVersion: "v1", kind: "Secret", metadata, ...fields };
}

export function nameOf({ kind, metadata }: KubeObject): string {
  return `${kind} ${[metadata.namespace, metadata.name].filter(Boolean).join("/")}`;
}

function collectionOf({ apiVersion, kind, metadata }: KubeObject): string {
  const root = apiVersion === "v1" ? "api" : "apis";
  const scope = metadata.namespace ? `/namespaces/${metadata.namespace}` : "";
  return `/${root}/${apiVersion}${scope}/${kind.toLowerCase()}s`;
}

function requestFor(object: KubeObject): { action: string; path: string } {
  return {
    action: `read the ${nameOf(object)}`,
    path: `${collectionOf(object)}/${object.metadata.name}`,
  };
}

export async function exists(
  api: KubeApi,
  object: KubeObject,
): Promise<boolean> {
  return (
    (await api.send({ ...requestFor(object), absentOn: [404] })) !== undefined
  );
}

export async function createIfAbsent(
  api: KubeApi,
  object: KubeObject,
): Promise<void> {
  await api.send({
    action: `create the ${nameOf(object)}`,
    method: "POST",
    path: `${collectionOf(object)}?fieldValidation=Strict`,
    body: object,
    absentOn: [409],
  });
}

/**
 * A kubeconfig that signs in as paddock-deployer from a pod of this cluster. The token comes from
 * a Secret, because managed clusters let a requested token live for only a day or two.
 */
export async function deployerKubeconfig(
  api: KubeApi,
  { namespace, context = "paddock" }: { namespace: string; context?: string },
  signal: AbortSignal,
): Promise<string> {
  const annotations = { "kubernetes.io/service-account.name": DEPLOYER };
  const secret = secretOf(
    { name: DEPLOYER_TOKEN, namespace, annotations },
    { type: "kubernetes.io/service-account-token" },
  );
  await createIfAbsent(api, secret);
  const read = async () =>
    (await api.json(requestFor(secret), tokenSchema)).data;
  await waitUntil(async () => (await read())?.token !== undefined, {
    limitMs: TOKEN_TIMEOUT_MS,
    intervalMs: 250,
    signal,
    timeoutError: () =>
      new PlatformError(`Kubernetes put no token in the ${nameOf(secret)}.`, {
        fix: `Check that the account ${DEPLOYER} exists.`,
      }),
  });
  const data = await read();
  const token = Buffer.from(data?.token ?? "", "base64").toString();
  rememberSecret(token);
  const cluster = {
    server: "https://kubernetes.default.svc",
    "certificate-authority-data": data?.["ca.crt"],
  };
  // One line, because a runner masks each line of a secret, and drops a job's output that contains one.
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    "current-context": context,
    contexts: [
      { name: context, context: { cluster: context, user: DEPLOYER } },
    ],
    clusters: [{ name: context, cluster }],
    users: [{ name: DEPLOYER, user: { token } }],
  });
}
