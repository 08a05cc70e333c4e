import { posix } from "node:path";
import { compact, mapValues } from "es-toolkit";
import * as z from "zod";
import { CLUSTER_LOCAL, LABELS } from "#serving/manifest/render.ts";
import type { KubeApi } from "./api.ts";
import { type Permission, hasKeda } from "./namespace.ts";

const reviewSchema = z.object({ status: z.object({ allowed: z.boolean() }) });
const versionSchema = z.object({ gitVersion: z.string() });
const bindingSchema = z.object({
  subjects: z
    .array(z.object({ kind: z.string(), name: z.string() }))
    .default([]),
});
const texts = z.record(z.string(), z.string()).default({});
const metadata = z.object({
  name: z.string(),
  labels: texts,
  annotations: texts,
});
const nodeSchema = z.object({
  metadata,
  spec: z.object({
    unschedulable: z.boolean().optional(),
    taints: z
      .array(
        z.object({
          key: z.string(),
          value: z.string().default(""),
          effect: z.string(),
        }),
      )
      .default([]),
  }),
  status: z.object({ allocatable: texts }),
});
const scaleSetSchema = z.object({
  metadata,
  spec: z.object({
    runnerScaleSetName: z.string().optional(),
    runnerScaleSetLabels: z.array(z.string()).default([]),
    maxRunners: z.int().optional(),
  }),
});

export type ClusterNode = z.infer<typeof nodeSchema>;
export type ScaleSet = z.infer<typeof scaleSetSchema>;

/** What a cluster has of actions-runner-controller. */
export interface Arc {
  /** The controller's. Undefined if none is installed. */
  version: string | undefined;
  scaleSets: ScaleSet[];
}

/** Read-only queries about a cluster's setup, for `paddock doctor`. */
export class Inspector {
  readonly #api: KubeApi;
  readonly #namespace: string;

  constructor(api: KubeApi, namespace: string) {
    this.#api = api;
    this.#namespace = namespace;
  }

  async version(): Promise<string> {
    const call = { action: "read the Kubernetes version", path: "/version" };
    return (await this.#api.json(call, versionSchema)).gitVersion;
  }

  async may(right: Permission): Promise<boolean> {
    const resourceAttributes = { ...right, namespace: this.#namespace };
    const { status } = await this.#api.json(
      {
        action: "check these credentials' permissions",
        method: "POST",
        path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        body: { spec: { resourceAttributes } },
      },
      reviewSchema,
    );
    return status.allowed;
  }

  /** Whether these credentials may call `userMay`. */
  mayReviewUsers(): Promise<boolean> {
    return this.may({
      verb: "create",
      group: "authorization.k8s.io",
      resource: "localsubjectaccessreviews",
    });
  }

  /** Whether another user, once signed in, has a right in the namespace. */
  async userMay(
    user: string,
    right: Permission,
    groups: string[] = [],
  ): Promise<boolean> {
    const namespace = this.#namespace;
    const spec = {
      user,
      groups: [...groups, "system:authenticated"],
      resourceAttributes: { ...right, namespace },
    };
    const { status } = await this.#api.json(
      {
        action: `check the permissions of ${user}`,
        method: "POST",
        path: `/apis/authorization.k8s.io/v1/namespaces/${namespace}/localsubjectaccessreviews`,
        body: { metadata: { namespace }, spec },
      },
      reviewSchema,
    );
    return status.allowed;
  }

  /** The users in the bindings that cover the namespace, as far as these credentials may list them. */
  async boundUsers(): Promise<string[]> {
    const lists = await Promise.all(
      [`namespaces/${this.#namespace}/rolebindings`, "clusterrolebindings"].map(
        (path) =>
          this.#list(
            `/apis/rbac.authorization.k8s.io/v1/${path}`,
            "",
            bindingSchema,
          ),
      ),
    );
    return compact(lists.flat())
      .flatMap(({ subjects }) => subjects)
      .filter(({ kind }) => kind === "User")
      .map(({ name }) => name);
  }

  async hasKserve(): Promise<boolean> {
    const path = "/apis/serving.kserve.io/v1beta1";
    const call = { action: "look for KServe", path, absentOn: [404] };
    return (
      (await this.#api.send(call))?.includes('"inferenceservices"') ?? false
    );
  }

  hasKeda(): Promise<boolean> {
    return hasKeda(this.#api);
  }

  /** A Secret's values. Empty if it does not exist, or these credentials may not read it. */
  async secret(name: string): Promise<Record<string, string>> {
    const path = `/api/v1/namespaces/${this.#namespace}/secrets/${name}`;
    const secret = await this.#api.json(
      { action: `read the Secret ${name}`, path, absentOn: [403, 404] },
      z.object({ data: texts }).nullable(),
    );
    return mapValues(secret?.data ?? {}, (value) =>
      Buffer.from(value, "base64").toString(),
    );
  }

  /** Calls a Service through the API server, which keeps the Authorization header for itself. */
  callService(
    name: string,
    path: string,
    key: string,
    body?: object,
  ): Promise<string | undefined> {
    return this.#api.send({
      action: `call ${path} on ${name}`,
      path: `/api/v1/namespaces/${this.#namespace}/services/${name}:http/proxy${path}`,
      method: body && "POST",
      headers: { "x-api-key": key },
      body,
    });
  }

  /** Undefined if these credentials may not list them, or the cluster has no such kind. */
  async #list<T>(
    path: string,
    labelSelector: string,
    item: z.ZodType<T>,
  ): Promise<T[] | undefined> {
    const list = await this.#api.json(
      {
        action: `list ${posix.basename(path)}`,
        path: `${path}?${new URLSearchParams({ labelSelector }).toString()}`,
        absentOn: [403, 404],
      },
      z.object({ items: z.array(item) }).nullable(),
    );
    return list?.items;
  }

  /** The names of an installation's InferenceServices that KServe exposes. */
  async exposedServices(installation: string): Promise<string[] | undefined> {
    const services = await this.#list(
      `/apis/serving.kserve.io/v1beta1/namespaces/${this.#namespace}/inferenceservices`,
      `${LABELS.installation}=${installation},${CLUSTER_LOCAL.label}!=${CLUSTER_LOCAL.value}`,
      z.object({ metadata }),
    );
    return services?.map((service) => service.metadata.name);
  }

  nodes(labelSelector = ""): Promise<ClusterNode[] | undefined> {
    return this.#list("/api/v1/nodes", labelSelector, nodeSchema);
  }

  /** Undefined if these credentials may not look in every namespace. */
  async arc(): Promise<Arc | undefined> {
    const controllers = await this.#list(
      "/apis/apps/v1/deployments",
      "app.kubernetes.io/part-of=gha-rs-controller",
      z.object({ metadata }),
    );
    const scaleSets = await this.#list(
      "/apis/actions.github.com/v1alpha1/autoscalingrunnersets",
      "",
      scaleSetSchema,
    );
    return (
      controllers && {
        version: controllers[0]?.metadata.labels["app.kubernetes.io/version"],
        scaleSets: scaleSets ?? [],
      }
    );
  }

  /** Whether the object exists. Undefined if these credentials may not read it. */
  async has(
    resource: "namespaces" | "serviceaccounts" | "secrets",
    name: string,
  ): Promise<boolean | undefined> {
    if (!(await this.may({ verb: "get", group: "", resource, name }))) {
      return undefined;
    }
    const scope =
      resource === "namespaces" ? "" : `/namespaces/${this.#namespace}`;
    const reply = await this.#api.send({
      action: `look for ${resource}/${name}`,
      path: `/api/v1${scope}/${resource}/${name}`,
      absentOn: [404],
    });
    return reply !== undefined;
  }
}
