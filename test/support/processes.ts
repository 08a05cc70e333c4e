// Starts built programs, each in a new process or in one that has run others before.

import { type ChildProcess, fork, spawn } from "node:child_process";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";

/** Nothing listens on port 1, so a test that forgets its stand-in makes no outside request. */
const ISOLATED = {
  HF_ENDPOINT: "http://127.0.0.1:1",
  HF_TOKEN: "",
  HF_TOKEN_PATH: "/dev/null",
  AWS_ENDPOINT_URL: "http://127.0.0.1:1",
  AWS_ENDPOINT_URL_S3: "",
  AWS_ACCESS_KEY_ID: "dummy",
  AWS_SECRET_ACCESS_KEY: "dummy",
  AWS_SESSION_TOKEN: "",
  AWS_PROFILE: undefined,
  AWS_EC2_METADATA_DISABLED: "true",
  // Reading them slows each start.
  NODE_EXTRA_CA_CERTS: undefined,
  KUBECONFIG: "/dev/null",
  KUBECONFIG_TEXT: "",
  NO_PROXY: "127.0.0.1",
  no_proxy: "127.0.0.1",
};
const WARM_NODE = resolve("test/support/warm-node.mjs");
const READ_AT_START =
  /^NODE_(?!OPTIONS=.*loopback-names)|^ACTIONS_ID_TOKEN|^PADDOCK_\w+_KEY/;
/** A program that outlasts its test has this long to stop and leave its process to the next. */
const STOP_LIMIT_MS = 500;
const END = "\0ended with ";
const ENDED = /\0ended with (\d+)\n$/;

export interface Options {
  cwd?: string;
  env?: Record<string, string | undefined>;
}

/** By their NODE_OPTIONS. */
const pools = new Map<string | undefined, ChildProcess[]>();

export function startNode(
  args: string[],
  { cwd = tmpdir(), env }: Options = {},
) {
  const child = spawn(process.execPath, args, {
    cwd,
    env: { ...process.env, ...ISOLATED, ...env },
  });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name]
      .setEncoding("utf8")
      .on("data", (text) => (output[name] += text));
  }
  onTestFinished(() => void child.kill("SIGKILL"));
  const result = new Promise<{ status: number | null } & typeof output>(
    (done) => {
      child.on("close", (status) => done({ status, ...output }));
    },
  );
  return { child, output, result };
}

/** Like `startNode`, at a third of the cost. Some variables are read only when a process starts, so those get a new process. */
export function startWarm(
  args: string[],
  { cwd = tmpdir(), env = {} }: Options = {},
) {
  if (
    Object.entries(env).some((entry) => READ_AT_START.test(entry.join("=")))
  ) {
    return startNode(args, { cwd, env });
  }
  const { NODE_OPTIONS = process.env["NODE_OPTIONS"] } = env;
  const variables = { ...process.env, ...ISOLATED, NODE_OPTIONS };
  const idle = pools.get(NODE_OPTIONS) ?? [];
  pools.set(NODE_OPTIONS, idle);
  const child =
    idle.pop() ??
    fork(WARM_NODE, { env: variables, execArgv: [], silent: true });
  const output = { stdout: "", stderr: "" };
  const open = new Set(["stdout", "stderr"] as const);
  onTestFinished(async () => {
    if (open.size > 0 && child.connected && !child.killed) {
      child.send("stop", () => {});
      await Promise.race([result, sleep(STOP_LIMIT_MS)]);
    }
    if (open.size > 0 || child.killed) {
      child.kill("SIGKILL");
    }
  });
  const result = new Promise<{ status: number | null } & typeof output>(
    (done) => {
      child.once("close", (status) => done({ status, ...output }));
      for (const name of open) {
        child[name]?.setEncoding("utf8").on("data", (text) => {
          const status = ENDED.exec((output[name] += text))?.[1];
          if (status === undefined) {
            return;
          }
          output[name] = output[name].replace(ENDED, "");
          child[name]?.removeAllListeners("data");
          open.delete(name);
          if (open.size === 0) {
            idle.push(...(child.killed ? [] : [child]));
            child.removeAllListeners("close");
            done({ status: Number(status), ...output });
          }
        });
      }
    },
  );
  child.send({ args, cwd, env: { ...variables, ...env }, end: END });
  return { child, output, result };
}
