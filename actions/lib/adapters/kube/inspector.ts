import * as z from "zod";
import { CLUSTER_LOCAL, LABELS } from "#serving/manifest/render.ts";
import { workloadSchema } from "#serving/rollout/objects.ts";
import type { KubeApi } from "./api.ts";
import { type Permission, hasKeda } from "./namespace.ts";

const reviewSchema = z.object({ status: z.object({ allowed: z.boolean() }) });
const versionSchema = z.object({ gitVersion: z.string() });
const groupSchema = z.object({
  resources: z.array(z.object({ name: z.string() })),
});
const bindingSchema = z.object({
  subjects: z
    .array(z.object({ kind: z.string(), name: z.string() }))
    .default([]),
});
const secretSchema = z.object({
  data: z.record(z.string(), z.string()).default({}),
});
const nodeSchema = z.object({
  spec: z.object({ unschedulable: z.boolean().optional() }),
  status: z.object({
    allocatable: z.record(z.string(), z.string()).default({}),
  }),
});

export type ClusterNode = z.infer<typeof nodeSchema>;

/** Read-only queries about a cluster's setup, for `paddock doctor`. */
export class Inspector {
  readonly #api: KubeApi;
  readonly #namespace: string;

  constructor(api: KubeApi, namespace: string) {
    this.#api = api;
    this.#namespace = namespace;
  }

  async #isAllowed(resourceAttributes: object): Promise<boolean> {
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

  async version(): Promise<string> {
    const call = { action: "read the Kubernetes version", path: "/version" };
    return (await this.#api.json(call, versionSchema)).gitVersion;
  }

  may(right: Permission): Promise<boolean> {
    return this.#isAllowed({ ...right, namespace: this.#namespace });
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
          this.#api.list(
            {
              action: "list role bindings",
              path: `/apis/rbac.authorization.k8s.io/v1/${path}`,
              absentOn: [403],
            },
            bindingSchema,
          ),
      ),
    );
    return lists
      .flat()
      .flatMap(({ subjects }) => subjects)
      .filter(({ kind }) => kind === "User")
      .map(({ name }) => name);
  }

  async hasKserve(): Promise<boolean> {
    const group = await this.#api.json(
      {
        action: "look for KServe",
        path: "/apis/serving.kserve.io/v1beta1",
        absentOn: [404],
      },
      groupSchema.nullable(),
    );
    return (group?.resources ?? []).some(
      ({ name }) => name === "inferenceservices",
    );
  }

  hasKeda(): Promise<boolean> {
    return hasKeda(this.#api);
  }

  /** One value of a Secret. */
  async secretValue(name: string, key: string): Promise<string> {
    const path = `/api/v1/namespaces/${this.#namespace}/secrets/${name}`;
    const { data } = await this.#api.json(
      { action: `read the Secret ${name}`, path },
      secretSchema,
    );
    return Buffer.from(data[key] ?? "", "base64").toString();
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

  /** The names of an installation's InferenceServices that KServe exposes. Undefined if these credentials may not list them. */
  async exposedServices(installation: string): Promise<string[] | undefined> {
    const group = "serving.kserve.io";
    if (
      !(await this.may({ verb: "list", group, resource: "inferenceservices" }))
    ) {
      return undefined;
    }
    const query = new URLSearchParams({
      labelSelector: `${LABELS.installation}=${installation},${CLUSTER_LOCAL.label}!=${CLUSTER_LOCAL.value}`,
    });
    const services = await this.#api.list(
      {
        action: "list inferenceservices",
        path: `/apis/${group}/v1beta1/namespaces/${this.#namespace}/inferenceservices?${query.toString()}`,
        absentOn: [404],
      },
      workloadSchema,
    );
    return services.map(({ metadata }) => metadata.name);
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

  /** Undefined if these credentials may not list nodes. */
  async nodes(labelSelector: string): Promise<ClusterNode[] | undefined> {
    if (!(await this.#isAllowed({ verb: "list", resource: "nodes" }))) {
      return undefined;
    }
    const query = new URLSearchParams({ labelSelector }).toString();
    const call = { action: "list nodes", path: `/api/v1/nodes?${query}` };
    return this.#api.list(call, nodeSchema);
  }
}
