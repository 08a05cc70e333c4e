// Plays a container runtime: it runs a pod's containers as processes of this machine.

import { readFileSync, readdirSync, rmSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { V1Container } from "@kubernetes/client-node";
import getPort from "get-port";
import { onTestFailed, onTestFinished } from "vitest";
import { ChildProcess } from "#base/io/child-process.ts";
import type { Cluster } from "./cluster/cluster.ts";
import { isTerminating, mainContainer, type Pod } from "./cluster/pods.ts";
import { scratchFolder, writeFile } from "./paddock.ts";
import { kserveVariables, type StoreSecret } from "./store-secret.ts";

const TICK_MS = 250;
const MODEL_FOLDER = "/mnt/models";

/** The entry point of the image kserve/storage-initializer. */
const INITIALIZER = [
  "python",
  "-c",
  "import sys; from kserve_storage import Storage; Storage.download(*sys.argv[1:])",
];

/** All that a container gets beyond its own variables. */
export const MACHINE_VARIABLES = {
  // Otherwise vLLM takes 92% of the machine's memory.
  VLLM_CPU_KVCACHE_SPACE: "1",
  // Otherwise vLLM finds its own address by opening a socket toward a public one.
  VLLM_HOST_IP: "127.0.0.1",
  VLLM_NO_USAGE_STATS: "1",
  DO_NOT_TRACK: "1",
  AWS_EC2_METADATA_DISABLED: "true",
};

function variablesOf(
  container: V1Container,
  secret: StoreSecret,
): Record<string, string | undefined> {
  const { env = [], envFrom = [], command } = container;
  const isAddedByKserve = !command && env.length + envFrom.length === 0;
  const isOurSecret = (reference?: { name?: string }) =>
    reference?.name === secret.metadata.name;
  const own = env.map(({ name, value, valueFrom }) => {
    const reference = valueFrom?.secretKeyRef;
    return reference && isOurSecret(reference)
      ? [name, secret.stringData[reference.key]]
      : [name, value];
  });
  return {
    ...(isAddedByKserve && kserveVariables(secret)),
    ...(envFrom.some(({ secretRef }) => isOurSecret(secretRef)) &&
      secret.stringData),
    ...Object.fromEntries(own),
  };
}

/** Writes the files that a container's volumes take from the pod's annotations. */
function mountFiles(root: string, pod: Pod, container: V1Container) {
  for (const { name, mountPath } of container.volumeMounts ?? []) {
    const volume = pod.spec?.volumes?.find((each) => each.name === name);
    for (const { path, fieldRef } of volume?.downwardAPI?.items ?? []) {
      const [, key = ""] = fieldRef?.fieldPath.split("'") ?? [];
      const text = pod.metadata.annotations?.[key] ?? "";
      writeFile(root, join(mountPath, path), text);
    }
  }
}

export async function passesProbe(
  { readinessProbe }: V1Container,
  url: string,
) {
  const reply = await fetch(url + readinessProbe?.httpGet?.path).catch(
    () => undefined,
  );
  await reply?.body?.cancel();
  return reply?.ok === true;
}

function environmentOf(pid: string) {
  try {
    return readFileSync(`/proc/${pid}/environ`, "utf8").split("\0");
  } catch {
    // The process has ended, or is another user's.
    return [];
  }
}

/** A path in a volume moves under `home`, and `edit` may change an argument. */
export function startContainer(
  pod: Pod,
  container: V1Container,
  environment: Record<string, string | undefined>,
  { home, edit }: { home: string; edit: (argument: string) => string },
) {
  if (Object.keys(networkInterfaces()).join() !== "lo") {
    throw new Error(
      "A pod listens on every interface, so it needs a network namespace with loopback alone. Run it under test/act/isolated.",
    );
  }
  const { command = INITIALIZER, args = [], volumeMounts = [] } = container;
  const mounts = [MODEL_FOLDER, ...volumeMounts.map((each) => each.mountPath)];
  const moved = (text: string) =>
    mounts.some((mount) => text.startsWith(mount)) ? join(home, text) : text;
  mountFiles(home, pod, container);
  const variables = Object.entries<string | undefined>({
    ...MACHINE_VARIABLES,
    ...environment,
    HOME: home,
  }).flatMap(([name, value]) =>
    value === undefined ? [] : [`${name}=${moved(value)}`],
  );
  return new ChildProcess({
    program: "env",
    args: [
      "--ignore-environment",
      ...variables,
      ...command,
      ...args.map((one) => edit(moved(one))),
    ],
    cwd: home,
  });
}

/**
 * Runs the cluster's first pod with the programs in `bin`, until the pod is deleted. The arguments and
 * variables are the pod's own, except that a path in a volume moves under a scratch folder, and the port is a free one.
 */
export function runPod(cluster: Cluster, bin: string, secret: StoreSecret) {
  const home = scratchFolder();
  const containers: ChildProcess[] = [];
  const finished = new AbortController();
  cluster.behave = () => "starting";
  cluster.holdTermination = true;

  let port = 0;

  function start(pod: Pod, container: V1Container) {
    const child = startContainer(
      pod,
      container,
      { ...variablesOf(container, secret), PATH: `${bin}:/usr/bin:/bin` },
      {
        home,
        edit: (argument) => argument.replace(/^--port=\d+/, `--port=${port}`),
      },
    );
    containers.push(child);
    return child;
  }

  async function until<T>(read: () => Promise<T | undefined | false>) {
    for (;;) {
      const value = await read();
      if (value) {
        return value;
      }
      await sleep(TICK_MS, undefined, { signal: finished.signal });
    }
  }

  async function boot(pod: Pod) {
    for (const container of pod.spec?.initContainers ?? []) {
      const initializer = start(pod, container);
      await until(async () => initializer.outcome);
      if (!initializer.succeeded) {
        return "init-crash";
      }
    }
    return serve(pod);
  }

  async function serve(pod: Pod) {
    const container = mainContainer(pod);
    port ||= await getPort();
    const server = start(pod, container);
    const url = `http://127.0.0.1:${port}`;
    await until(async () => server.outcome ?? passesProbe(container, url));
    return server.outcome ? "crash" : { proxyTo: url };
  }

  async function run() {
    const pods = () => cluster.admin.list("Pod");
    const behaviour = await boot(await until(async () => (await pods())[0]));
    cluster.log = containers.at(-1)?.output ?? "";
    cluster.behave = () => behaviour;
    await until(async () => (await pods()).some(isTerminating));
    await containers.at(-1)?.stop();
    cluster.holdTermination = false;
  }

  const running = run().catch((error: unknown) => error);
  onTestFinished(async () => {
    finished.abort();
    const error = await running;
    await Promise.all(containers.map((container) => container.stop()));
    if (error instanceof Error && error.name !== "AbortError") {
      throw error;
    }
  });
  onTestFailed(() => {
    for (const container of containers) {
      process.stderr.write(`== A container's log\n${container.output}\n`);
    }
  });

  return {
    /** Where the initializer puts the weights. */
    modelFolder: join(home, MODEL_FOLDER),
    /** Starts the server again, with none of the adapters that it had fetched. */
    async restart() {
      await containers.at(-1)?.stop();
      rmSync(join(home, "/mnt/adapters"), { recursive: true });
      await serve(
        await until(async () => (await cluster.admin.list("Pod"))[0]),
      );
    },
    /** The ids of the pod's processes, workers included. */
    processes: () =>
      readdirSync("/proc").filter(
        (pid) =>
          /^\d+$/.test(pid) && environmentOf(pid).includes(`HOME=${home}`),
      ),
  };
}
