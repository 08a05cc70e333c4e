import { parseAllDocuments } from "yaml";
import * as z from "zod";
import { LABELS } from "#serving/manifest/render.ts";
import {
  type Kind,
  type Observation,
  type Workload,
  eventSchema,
  podSchema,
  workloadSchema,
} from "#serving/rollout/objects.ts";
import type { RolloutFailure } from "#serving/rollout/rollout-state.ts";
import type { Cluster } from "#spec/settings/cluster-schema.ts";
import type { KubeApi } from "./api.ts";

const RESOURCES = {
  InferenceService: ["apis/serving.kserve.io/v1beta1", "inferenceservices"],
  Deployment: ["apis/apps/v1", "deployments"],
  Service: ["api/v1", "services"],
  Pod: ["api/v1", "pods"],
  Event: ["api/v1", "events"],
} as const;
const KINDS = [
  "InferenceService",
  "Deployment",
  "Service",
] as const satisfies Kind[];
const LOG_LINES = 80;

const manifestSchema = z.looseObject({
  kind: z.enum(KINDS),
  metadata: z.looseObject({ name: z.string() }),
});

export interface Right {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  name?: string;
}

/** The rights that `Namespace` uses. It lists every kind on either platform, and an apply may create. */
export function rightsOn(platform: Cluster["platform"]): Right[] {
  const right = (verb: string, kind: keyof typeof RESOURCES): Right => {
    const [path, resource] = RESOURCES[kind];
    return { verb, group: /^apis\/(.+)\//.exec(path)?.[1] ?? "", resource };
  };
  const applied = KINDS.filter(
    (kind) => (kind === "InferenceService") === (platform === "kserve"),
  );
  return [
    ...([...KINDS, "Pod", "Event"] as const).map((kind) => right("list", kind)),
    { ...right("get", "Pod"), subresource: "log" },
    ...applied.flatMap((kind) =>
      ["create", "patch", "delete"].map((verb) => right(verb, kind)),
    ),
  ];
}

/** What Paddock does in one namespace. cluster/rbac.yaml grants just this. */
export class Namespace {
  readonly #api: KubeApi;
  readonly #name: string;
  readonly #signal: AbortSignal;

  constructor(api: KubeApi, name: string, signal: AbortSignal) {
    this.#api = api;
    this.#name = name;
    this.#signal = signal;
  }

  #path(kind: keyof typeof RESOURCES, rest: string): string {
    const [group, resource] = RESOURCES[kind];
    return `/${group}/namespaces/${this.#name}/${resource}${rest}`;
  }

  async #list<T>(
    kind: keyof typeof RESOURCES,
    query: Record<string, string>,
    schema: z.ZodType<T>,
  ): Promise<T[]> {
    const path = this.#path(kind, `?${new URLSearchParams(query).toString()}`);
    // A cluster of plain Deployments need not know KServe.
    const absent = kind === "InferenceService" ? [404] : [];
    const reply = await this.#api.send(
      { action: `list ${RESOURCES[kind][1]}`, path, absent },
      this.#signal,
    );
    return reply === undefined
      ? []
      : z.object({ items: z.array(schema) }).parse(JSON.parse(reply)).items;
  }

  /** One service's objects, or those of every installation. Owners are read before what they make. */
  async observe(service?: string): Promise<Observation> {
    const query = {
      labelSelector:
        service === undefined ? LABELS.service : `${LABELS.service}=${service}`,
    };
    const workloads: Workload[] = [];
    for (const kind of KINDS) {
      workloads.push(
        ...(await this.#list(kind, query, workloadSchema)).map((workload) => ({
          ...workload,
          kind,
        })),
      );
    }
    const pods = await this.#list("Pod", query, podSchema);
    const ended = pods.filter(
      ({ status }) => status.phase === "Failed" || status.phase === "Succeeded",
    );
    return {
      workloads,
      pods: pods.filter((pod) => !ended.includes(pod)),
      ended,
    };
  }

  /** Server-side, so it changes nothing where nothing differs. */
  async apply(manifest: string): Promise<void> {
    for (const document of parseAllDocuments(manifest, { version: "1.1" })) {
      const body = manifestSchema.parse(document.toJS());
      const { kind, metadata } = body;
      const path = this.#path(
        kind,
        `/${metadata.name}?fieldManager=paddock&force=true&fieldValidation=Strict`,
      );
      await this.#api.send(
        {
          action: `apply the ${kind} ${metadata.name}`,
          method: "PATCH",
          path,
          body,
        },
        this.#signal,
      );
    }
  }

  /** Spares a newer object of the same name. */
  async delete({ kind, metadata: { name, uid } }: Workload): Promise<void> {
    const body = { propagationPolicy: "Background", preconditions: { uid } };
    await this.#api.send(
      {
        action: `delete the ${kind} ${name}`,
        method: "DELETE",
        path: this.#path(kind, `/${name}`),
        body,
        absent: [404, 409],
      },
      this.#signal,
    );
  }

  /** The warnings about these objects, a line each. */
  async warnings({ workloads, pods, ended }: Observation): Promise<string> {
    const uids = new Set(
      [...workloads, ...pods, ...ended].map(({ metadata }) => metadata.uid),
    );
    const events = await this.#list(
      "Event",
      { fieldSelector: "type=Warning" },
      eventSchema,
    );
    const lines = events
      .filter(({ involvedObject }) => uids.has(involvedObject.uid ?? ""))
      .map(
        ({ reason, message, count }) =>
          `${reason}${(count ?? 1) > 1 ? ` (${count}×)` : ""}: ${message}`,
      );
    return [...new Set(lines)].join("\n");
  }

  /** The end of the run that failed, or else of the present one. */
  log({
    pod,
    container,
  }: NonNullable<RolloutFailure["culprit"]>): Promise<string | undefined> {
    const previous =
      !container.state.terminated &&
      container.lastState.terminated !== undefined;
    const path = this.#path(
      "Pod",
      `/${pod}/log?container=${container.name}&tailLines=${LOG_LINES}&previous=${previous}`,
    );
    // A container that never ran has no log.
    return this.#api.send(
      { action: `read the log of ${pod}`, path, absent: [400, 404] },
      this.#signal,
    );
  }
}
