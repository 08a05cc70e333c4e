// Gives each pod an address on the loopback device of the tests' own network namespace.
// A gateway's pod runs as processes from its manifest, and a model's pod is a stand-in that streams.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFailed, onTestFinished } from "vitest";
import type { ChildProcess } from "#base/io/child-process.ts";
import {
  type Cluster,
  repeatUntilTestEnds,
} from "../support/cluster/cluster.ts";
import { endpointsOf } from "../support/cluster/keda.ts";
import {
  type Pod,
  isTerminating,
  mainContainer,
} from "../support/cluster/pods.ts";
import { scratchFolder } from "../support/paddock.ts";
import { podNames } from "../support/pod-names.ts";
import { passesProbe, startContainer } from "../support/pod-processes.ts";

export const USAGE = { prompt_tokens: 20, completion_tokens: 2 };
const REPLY_MS = 300;
let addresses = 0;

export function playPodNetwork(cluster: Cluster, bin: string) {
  const { admin, namespace } = cluster;
  const names = podNames(scratchFolder());
  const running = new Map<
    string,
    { address: string; isReady: boolean; stop?: () => unknown }
  >();
  const containers: ChildProcess[] = [];
  const tasks: Promise<unknown>[] = [];
  /** The pod that took each request of the gateway's. */
  const served: string[] = [];

  async function environmentOf({ env = [], envFrom = [] }) {
    const secrets = await Promise.all(
      envFrom.map(({ secretRef }) => admin.get("Secret", secretRef.name)),
    );
    return Object.fromEntries([
      ["PATH", `${dirname(process.execPath)}:${bin}:/usr/bin:/bin`],
      ...secrets
        .flatMap((secret) => Object.entries(secret?.data ?? {}))
        .map(([name, value]) => [name, atob(value)]),
      ...env.map(({ name, value }) => [name, value]),
      ...Object.entries(names.env),
    ]);
  }

  async function startGateway(pod: Pod, address: string) {
    const place = {
      home: scratchFolder(),
      edit: (one: string) => one.replace("0.0.0.0", address),
    };
    const start = async (container) => {
      containers.push(
        startContainer(pod, container, await environmentOf(container), place),
      );
      return containers.at(-1);
    };
    await (
      await start(pod.spec?.initContainers?.[0])
    ).ended;
    const server = await start(mainContainer(pod));
    while (
      !server.outcome &&
      !(await passesProbe(mainContainer(pod), `http://${address}:8080`))
    ) {
      await sleep(200);
    }
    if (server.outcome) {
      throw new Error(`The gateway ended: ${server.output}`);
    }
    return () => server.stop();
  }

  async function startModel(pod: Pod, address: string) {
    const answer = async (request, response) => {
      if (request.method === "GET") {
        return response.end();
      }
      const { stream } = JSON.parse(await text(request));
      served.push(pod.metadata.name);
      const choices = [
        {
          index: 0,
          [stream ? "delta" : "message"]: { content: "Hi" },
          finish_reason: "stop",
        },
      ];
      await sleep(REPLY_MS);
      const json = JSON.stringify({ choices, usage: USAGE });
      response.setHeader(
        "content-type",
        stream ? "text/event-stream" : "application/json",
      );
      return response.end(stream ? `data: ${json}\n\ndata: [DONE]\n\n` : json);
    };
    const server = createServer(
      (request, response) => void answer(request, response),
    );
    await once(server.listen(8080, address), "listening");
    return () => server.close();
  }

  async function boot(pod: Pod) {
    const own = { address: `10.244.0.${(addresses += 1)}`, isReady: false };
    running.set(pod.metadata.uid, own);
    execFileSync("ip", ["address", "add", `${own.address}/32`, "dev", "lo"]);
    const start =
      mainContainer(pod).name === "gateway" ? startGateway : startModel;
    Object.assign(own, { stop: await start(pod, own.address), isReady: true });
  }

  cluster.behave = (_, pod) =>
    running.get(pod.metadata.uid)?.isReady ? "ready" : "starting";
  cluster.addressOf = (pod) => running.get(pod.metadata.uid)?.address;
  onTestFinished(async () => {
    await Promise.all(containers.map((container) => container.stop()));
    await Promise.all([...running.values()].map(({ stop }) => stop?.()));
    for (const task of await Promise.all(tasks)) {
      if (task instanceof Error) {
        throw task;
      }
    }
  });
  onTestFailed(() => {
    process.stderr.write(
      containers
        .map(({ output }) => `== A container's log\n${output}\n`)
        .join(""),
    );
  });
  let lastMs = 0;
  const tick = async () => {
    const pods = (await admin.list("Pod")).filter((pod) => !isTerminating(pod));
    for (const pod of pods.filter(
      ({ metadata }) => !running.has(metadata.uid),
    )) {
      tasks.push(boot(pod).catch((error) => error));
    }
    for (const [uid, { isReady, stop }] of running) {
      if (isReady && !pods.some(({ metadata }) => metadata.uid === uid)) {
        running.delete(uid);
        // As long as its preStop hook sleeps.
        tasks.push(sleep(5000).then(stop));
      }
    }
    const headless = (await admin.list("Service")).filter(
      ({ spec }) => spec?.clusterIP === "None",
    );
    const entries = headless.map(async ({ metadata: { name } }) => [
      `${name}.${namespace}.svc`,
      (await endpointsOf(cluster, name)).map(({ address }) => address),
    ]);
    names.set(Object.fromEntries(await Promise.all(entries)));
  };
  repeatUntilTestEnds([
    async () => {
      if (Date.now() - lastMs > 300) {
        lastMs = Date.now();
        await tick();
      }
    },
  ]);
  return {
    served,
    logs: () => containers.map(({ output }) => output).join("\n"),
  };
}
