// Two real vLLM processes behind the gateway.

import { hash } from "node:crypto";
import { join, resolve } from "node:path";
import { range, sum, uniq } from "es-toolkit";
import { expect, onTestFinished, test } from "vitest";
import { ChildProcess } from "#base/io/child-process.ts";
import { isHealthy } from "#serving/replies/completions.ts";
import { OWN_TEMPLATE, arena, metricIn } from "../support/gateway.ts";
import { scratchFolder } from "../support/paddock.ts";
import { podNames } from "../support/pod-names.ts";
import { MACHINE_VARIABLES } from "../support/pod-processes.ts";
import { findProgram } from "../support/programs.ts";
import { eventually } from "../support/world.ts";

const FOLDER = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm");
const HOSTS = ["127.0.29.1", "127.0.29.2"];
const PORT = 8080;
const vllm = findProgram(join(FOLDER, "bin/vllm"), ".ci/install-engines");

function startVllm(host: string, core: number) {
  const server = new ChildProcess({
    program: vllm,
    args: [
      "serve",
      join(FOLDER, "model"),
      `--host=${host}`,
      `--port=${PORT}`,
      "--served-model-name=served",
      "--max-model-len=512",
      "--enforce-eager",
      "--dtype=float32",
      "--shutdown-timeout=600",
    ],
    env: {
      ...MACHINE_VARIABLES,
      HF_HUB_OFFLINE: "1",
      VLLM_CPU_OMP_THREADS_BIND: String(core),
    },
  });
  onTestFinished(() => server.stop());
  return server;
}

async function engineTokens(name: string, hosts = HOSTS) {
  const texts = await Promise.all(
    hosts.map(async (host) =>
      (await fetch(`http://${host}:${PORT}/metrics`)).text(),
    ),
  );
  return sum(texts.map((text) => metricIn(text, `vllm:${name}_tokens_total`)));
}

test.skipIf(!vllm)(
  "the gateway counts the tokens that vLLM counts, and stopping one vLLM under load fails no request",
  async () => {
    const [stopped] = HOSTS.map(startVllm);
    const names = podNames(scratchFolder());
    names.set({ "served-pods.test.svc": HOSTS });
    const { route, publish, start } = await arena(undefined, names.env);
    const version = {
      ...route("ant_v1"),
      ...OWN_TEMPLATE,
      context_tokens: 512,
      endpoint: {
        url: `http://${HOSTS[0]}:${PORT}`,
        engine: "vllm" as const,
        model: "served",
      },
      replicas: {
        service: "served",
        max: 2,
        url: `http://served-pods.test.svc:${PORT}`,
      },
    };
    await publish([version], [], [], {
      keys: { app: { sha256: hash("sha256", "app") } },
    });
    const { call } = await start();
    for (const host of HOSTS) {
      await expect
        .poll(() => isHealthy(`http://${host}:${PORT}`), {
          timeout: 600_000,
          interval: 1000,
        })
        .toBe(true);
    }
    let count = 0;
    const ask = (path: string, fields: object) => {
      const input = `Count from ${(count += 1)}.`;
      const body = {
        "/v1/completions": { prompt: input, max_tokens: 4 },
        "/v1/responses": { input, max_output_tokens: 4 },
      }[path] ?? {
        messages: [{ role: "user", content: input }],
        max_tokens: 4,
      };
      return call(
        path,
        { model: "ant_v1", ...body, ...fields },
        { authorization: "Bearer app" },
      );
    };

    for (const path of [
      "/v1/chat/completions",
      "/v1/completions",
      "/v1/responses",
      "/v1/messages",
    ]) {
      for (const stream of [false, true]) {
        const { status, text } = await ask(path, { stream, seed: 2 ** 60 });
        expect({ status, text }).toMatchObject({ status: 200 });
        expect(text).not.toContain('"choices":[]');
        const metrics = (await call("/metrics")).text;
        await eventually(() =>
          Promise.all(
            ["prompt", "generation"].map((name) => engineTokens(name)),
          ),
        ).toEqual(
          ["input", "output"].map((name) =>
            metricIn(
              metrics,
              `paddock_gateway_${name}_tokens_total`,
              'key="app"',
            ),
          ),
        );
      }
    }

    const results: unknown[] = [];
    const before = await engineTokens("prompt", HOSTS.slice(0, 1));
    const endMs = Date.now() + 300_000;
    let left = 24;
    const clients = range(6).map(async (client) => {
      while (left > 0 && Date.now() < endMs) {
        const { status, text } = await ask("/v1/chat/completions", {
          stream: client % 2 === 0,
        });
        results.push(
          /"finish_reason":"(length|stop)"/.test(text) ? status : text,
        );
        left -= stopped.outcome ? 1 : 0;
      }
    });
    await eventually(() =>
      engineTokens("prompt", HOSTS.slice(0, 1)),
    ).toBeGreaterThan(before);
    // As a kubelet would. Its name goes on resolving, as it may in a cluster.
    process.kill(stopped.pid, "SIGTERM");
    await Promise.all(clients);
    expect(stopped.outcome).toBeDefined();
    expect(uniq(results)).toEqual([200]);
    process.stderr.write(
      `${results.length} requests were answered while one vLLM stopped.\n`,
    );
  },
);
