import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { memoize } from "es-toolkit";
import { inject, onTestFinished, vi } from "vitest";
import { serve } from "../http.ts";
import { scratchFolder, writeFile } from "../paddock.ts";
import { connect, kubeconfigFor, type Api } from "./api.ts";
import type { Access } from "./control-plane.ts";
import { ownerOf, playKserve } from "./kserve.ts";
import { playKubelet } from "./kubelet.ts";
import { startNode } from "./node.ts";
import { objectsIn, type Objects } from "./objects.ts";
import { gpusOf, isTerminating, serviceOf } from "./pods.ts";
import { Scene, type Backends } from "./scene.ts";
import { playVllm } from "./vllm.ts";

const TICK_MS = 50;
const RBAC = new URL("../../../cluster/rbac.yaml", import.meta.url);

/** Owners come before their children, which they would otherwise make again. */
const WORKLOADS = [
  "InferenceService",
  "Deployment",
  "ReplicaSet",
  "Pod",
  "Service",
  "ConfigMap",
  "Event",
] as const;

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

/** A namespace of its own for one test, with stand-ins for KServe, the kubelet and vLLM. */
export async function startCluster(
  namespace = `t-${randomBytes(5).toString("hex")}`,
) {
  const access = inject("controlPlane");
  if (access === undefined) {
    throw new Error("No control plane is running.");
  }
  const api = connect(access);
  // These hooks run in reverse, so the connection closes last.
  onTestFinished(() => api.close());
  const admin = objectsIn(api, namespace, "test-admin");
  await admin.apply(
    readFileSync(RBAC, "utf8").replaceAll(/: paddock$/gm, `: ${namespace}`),
  );
  onTestFinished(async () => {
    for (const kind of WORKLOADS) {
      await api.remove(`${admin.path(kind)}?gracePeriodSeconds=0`);
    }
  });
  const token = await deployerToken(api, admin, access);

  const scene = new Scene();
  const backends: Backends = new Map();
  const url = await serve(playVllm(scene, backends));
  await startNode(api, access, namespace, scene);
  const objects = await watched(
    api,
    objectsIn(api, namespace, "test-controller"),
  );
  repeatUntilTestEnds([
    playKubelet({ api, objects, node: namespace, scene, backends }),
    playKserve(objects, backends, url),
  ]);

  const kubeconfig = kubeconfigFor({ ...access, token });
  return Object.assign(scene, {
    namespace,
    kubeconfig: writeFile(scratchFolder(), "kubeconfig", kubeconfig),
    token,
    api,
    access,
    admin,
    url,
    async services() {
      const services = await admin.list("InferenceService");
      const deployments = await admin.list("Deployment");
      return [...services, ...deployments.filter((each) => !ownerOf(each))]
        .map(({ metadata }) => metadata.name)
        .toSorted();
    },
    async pods() {
      return (await admin.list("Pod")).map((pod) => ({
        name: pod.metadata.name,
        uid: pod.metadata.uid,
        service: serviceOf(pod).name,
        gpus: gpusOf(pod),
        terminating: isTerminating(pod),
      }));
    },
  });
}

/** Lists objects again only after some have changed, since the controllers ask at every tick. */
async function watched(api: Api, objects: Objects): Promise<Objects> {
  const list = memoize<Objects["list"]>((kind) => objects.list(kind));
  for (const kind of ["Pod", "Deployment", "InferenceService"] as const) {
    await api.watch(objects.path(kind), () => list.cache.clear());
  }
  return { ...objects, list };
}

async function deployerToken(api: Api, admin: Objects, access: Access) {
  const account = admin.path("ServiceAccount", "paddock-deployer");
  const reply = await api.create(`${account}/token`, { spec: {} });
  const token: string = reply.status.token;
  // The authorizer learns of a new RoleBinding a moment after it is stored.
  const deployer = connect({ ...access, token });
  await vi
    .waitFor(() => deployer.get(admin.path("Pod")), { timeout: 30_000 })
    .finally(() => deployer.close());
  return token;
}

/** The first error fails the test at its end. Ticks go on, so that the test can get there. */
export function repeatUntilTestEnds(ticks: (() => Promise<void>)[]) {
  const finished = new AbortController();
  let failure: Error | undefined;
  async function repeat() {
    while (!finished.signal.aborted) {
      for (const tick of ticks) {
        await tick().catch((cause: unknown) => {
          failure ??= new Error("The test controller failed.", { cause });
        });
      }
      await sleep(TICK_MS);
    }
  }
  const stopped = repeat();
  onTestFinished(async () => {
    finished.abort();
    await stopped;
    if (failure !== undefined) {
      throw failure;
    }
  });
}
