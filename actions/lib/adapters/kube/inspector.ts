import * as z from "zod";
import type { KubeApi, KubeRequest } from "./api.ts";
import type { Right } from "./namespace.ts";

const reviewSchema = z.object({ status: z.object({ allowed: z.boolean() }) });
const versionSchema = z.object({ gitVersion: z.string() });
const groupSchema = z.object({
  resources: z.array(z.object({ name: z.string() })),
});
const nodeSchema = z.object({
  spec: z.object({ unschedulable: z.boolean().optional() }),
  status: z.object({
    allocatable: z.record(z.string(), z.string()).default({}),
  }),
});

export type ClusterNode = z.infer<typeof nodeSchema>;

/** Questions about a cluster's set-up. None changes it. */
export class Inspector {
  readonly #api: KubeApi;
  readonly #namespace: string;
  readonly #signal: AbortSignal;

  constructor(api: KubeApi, namespace: string, signal: AbortSignal) {
    this.#api = api;
    this.#namespace = namespace;
    this.#signal = signal;
  }

  /** A reply that means "not there" is parsed as null. */
  async #ask<T>(call: KubeRequest, schema: z.ZodType<T>): Promise<T> {
    const reply = await this.#api.send(call, this.#signal);
    return schema.parse(JSON.parse(reply ?? "null"));
  }

  async #review(resourceAttributes: object): Promise<boolean> {
    const { status } = await this.#ask(
      {
        action: "ask what these credentials may do",
        method: "POST",
        path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        body: { spec: { resourceAttributes } },
      },
      reviewSchema,
    );
    return status.allowed;
  }

  async version(): Promise<string> {
    const call = { action: "read the version", path: "/version" };
    return (await this.#ask(call, versionSchema)).gitVersion;
  }

  may(right: Right): Promise<boolean> {
    return this.#review({ ...right, namespace: this.#namespace });
  }

  async hasKserve(): Promise<boolean> {
    const group = await this.#ask(
      {
        action: "look for KServe",
        path: "/apis/serving.kserve.io/v1beta1",
        absent: [404],
      },
      groupSchema.nullable(),
    );
    return (group?.resources ?? []).some(
      ({ name }) => name === "inferenceservices",
    );
  }

  /** Undefined where these credentials may not look. */
  async has(
    resource: "namespaces" | "serviceaccounts" | "secrets",
    name: string,
  ): Promise<boolean | undefined> {
    if (!(await this.may({ verb: "get", group: "", resource, name }))) {
      return undefined;
    }
    const within =
      resource === "namespaces" ? "" : `/namespaces/${this.#namespace}`;
    const reply = await this.#api.send(
      {
        action: `look for ${resource}/${name}`,
        path: `/api/v1${within}/${resource}/${name}`,
        absent: [404],
      },
      this.#signal,
    );
    return reply !== undefined;
  }

  /** Undefined where these credentials may not list nodes. */
  async nodes(labelSelector: string): Promise<ClusterNode[] | undefined> {
    if (!(await this.#review({ verb: "list", resource: "nodes" }))) {
      return undefined;
    }
    const query = new URLSearchParams({ labelSelector }).toString();
    const { items } = await this.#ask(
      { action: "list nodes", path: `/api/v1/nodes?${query}` },
      z.object({ items: z.array(nodeSchema) }),
    );
    return items;
  }
}
