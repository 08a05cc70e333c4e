import { partition, uniq } from "es-toolkit";
import { parseAllDocuments } from "yaml";
import * as z from "zod";
import { PlatformError } from "#base/errors.ts";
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
  ScaledObject: ["apis/keda.sh/v1alpha1", "scaledobjects"],
  PodDisruptionBudget: ["apis/policy/v1", "poddisruptionbudgets"],
  Pod: ["api/v1", "pods"],
  Event: ["api/v1", "events"],
} as const;
const KINDS = [
  "InferenceService",
  "Deployment",
  "Service",
] as const satisfies Kind[];
/** A cluster may lack these two, and an earlier rbac.yaml gives no rights to KEDA's. */
const ABSENT_ON: Partial<Record<keyof typeof RESOURCES, number[]>> = {
  InferenceService: [404],
  ScaledObject: [403, 404],
};
export const INSTALL_KEDA =
  "Install KEDA 2.20 or later, or give serving.replicas a number.";
/** After the cause of a failed start, every worker and each of their parents prints a traceback. */
const LOG_LINES = 3000;

const manifestSchema = z.looseObject({
  kind: z.enum([...KINDS, "ScaledObject", "PodDisruptionBudget"]),
  metadata: z.looseObject({ name: z.string() }),
});

export interface Permission {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  name?: string;
}

/** The permissions that `Namespace` needs. It lists every kind on both platforms, and an apply needs `create`. */
export function requiredPermissions(
  platform: Cluster["platform"],
  hasGateway = false,
): Permission[] {
  const right = (verb: string, kind: keyof typeof RESOURCES): Permission => {
    const [path, resource] = RESOURCES[kind];
    return { verb, group: /^apis\/(.+)\//.exec(path)?.[1] ?? "", resource };
  };
  const applied = uniq<Kind>([
    platform === "kserve" ? "InferenceService" : "Deployment",
    "Service",
    ...(hasGateway
      ? (["Deployment", "PodDisruptionBudget", "ScaledObject"] as const)
      : []),
  ]);
  return [
    ...uniq([...KINDS, ...applied, "Pod", "Event"] as const).map((kind) =>
      right("list", kind),
    ),
    { ...right("get", "Pod"), subresource: "log" },
    ...applied.flatMap((kind) =>
      ["create", "patch", "delete"].map((verb) => right(verb, kind)),
    ),
  ];
}

export async function hasKeda(api: KubeApi): Promise<boolean> {
  const path = `/${RESOURCES.ScaledObject[0]}`;
  return (
    (await api.send({ action: "look for KEDA", path, absentOn: [404] })) !==
    undefined
  );
}

/** Paddock's operations in one namespace. cluster/rbac.yaml grants the permissions for only these. */
export class Namespace {
  readonly #api: KubeApi;
  readonly #name: string;

  constructor(api: KubeApi, name: string) {
    this.#api = api;
    this.#name = name;
  }

  #path(kind: keyof typeof RESOURCES, rest: string): string {
    const [group, resource] = RESOURCES[kind];
    return `/${group}/namespaces/${this.#name}/${resource}${rest}`;
  }

  #list<T>(
    kind: keyof typeof RESOURCES,
    query: Record<string, string>,
    schema: z.ZodType<T>,
  ): Promise<T[]> {
    const path = this.#path(kind, `?${new URLSearchParams(query).toString()}`);
    const absentOn = ABSENT_ON[kind];
    const action = `list ${RESOURCES[kind][1]}`;
    return this.#api.list({ action, path, absentOn }, schema);
  }

  /** Lists one service's objects, or all services of all installations. */
  observe(service?: string): Promise<Observation> {
    const label = `${LABELS.service}${service === undefined ? "" : `=${service}`}`;
    return this.#observe(label, ["ScaledObject", ...KINDS]);
  }

  observeGateway(name: string): Promise<Observation> {
    const kinds: Kind[] = ["Deployment", "Service", "PodDisruptionBudget"];
    return this.#observe(`app.kubernetes.io/name=${name}`, kinds);
  }

  /** Owners are listed before their dependents. */
  async #observe(labelSelector: string, kinds: Kind[]): Promise<Observation> {
    const query = { labelSelector };
    const workloads: Workload[] = [];
    for (const kind of kinds) {
      const items = await this.#list(kind, query, workloadSchema);
      workloads.push(...items.map((item) => ({ ...item, kind })));
    }
    const [ended, pods] = partition(
      await this.#list("Pod", query, podSchema),
      ({ status }) => status.phase === "Failed" || status.phase === "Succeeded",
    );
    return { workloads, pods, ended };
  }

  async #patch(
    body: z.infer<typeof manifestSchema>,
    manager: string,
  ): Promise<void> {
    const { kind, metadata } = body;
    const path = this.#path(
      kind,
      `/${metadata.name}?fieldManager=${manager}&force=true&fieldValidation=Strict`,
    );
    const action = `apply the ${kind} ${metadata.name}`;
    await this.#api.send({ action, method: "PATCH", path, body });
  }

  async assertKeda(service: string): Promise<void> {
    if (!(await hasKeda(this.#api))) {
      throw new PlatformError(
        `${service} has a range of replicas, but the cluster has no KEDA.`,
        { fix: INSTALL_KEDA },
      );
    }
  }

  /** Uses server-side apply, so an unchanged manifest is a no-op. */
  async apply(manifest: string): Promise<void> {
    for (const document of parseAllDocuments(manifest, { version: "1.1" })) {
      await this.#patch(manifestSchema.parse(document.toJS()), "paddock");
    }
  }

  /** Gives a Deployment's count a second owner. Otherwise the apply that leaves it out would reset it to 1. */
  keepCount({ metadata: { name, uid }, spec }: Workload): Promise<void> {
    return this.#patch(
      {
        apiVersion: "apps/v1",
        kind: "Deployment",
        metadata: { name, uid },
        spec: { replicas: spec?.replicas },
      },
      "paddock-count",
    );
  }

  /** The uid precondition protects a newer object with the same name. */
  async delete({ kind, metadata: { name, uid } }: Workload): Promise<void> {
    const body = { propagationPolicy: "Background", preconditions: { uid } };
    await this.#api.send({
      action: `delete the ${kind} ${name}`,
      method: "DELETE",
      path: this.#path(kind, `/${name}`),
      body,
      absentOn: [404, 409],
    });
  }

  /** The events of these objects, one per line. */
  async events(
    { workloads, pods, ended }: Observation,
    type?: "Warning",
  ): Promise<string> {
    const uids = new Set(
      [...workloads, ...pods, ...ended].map(({ metadata }) => metadata.uid),
    );
    const events = await this.#list(
      "Event",
      type ? { fieldSelector: `type=${type}` } : {},
      eventSchema,
    );
    const lines = events
      .filter(({ involvedObject }) => uids.has(involvedObject.uid ?? ""))
      .map(
        ({ reason, message, count }) =>
          `${reason}${(count ?? 1) > 1 ? ` (${count}×)` : ""}: ${message}`,
      );
    return uniq(lines).join("\n");
  }

  /** The last lines of a container's log. By default, from the run that terminated, if any, or else from the current run. */
  log(
    { pod, container }: NonNullable<RolloutFailure["culprit"]>,
    previous = !container.state.terminated &&
      container.lastState.terminated !== undefined,
  ): Promise<string | undefined> {
    const path = this.#path(
      "Pod",
      `/${pod}/log?container=${container.name}&tailLines=${LOG_LINES}&previous=${previous}`,
    );
    const action = `read the log of ${pod}`;
    // A container that never ran has no log.
    return this.#api.send({ action, path, absentOn: [400, 404] });
  }
}
