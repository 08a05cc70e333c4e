import { expect, test } from "vitest";
import { blameFor } from "#serving/rollout/blame.ts";
import { readCrashLog } from "#serving/rollout/crash-log.ts";
import { podSchema, workloadSchema } from "#serving/rollout/objects.ts";
import {
  refineWithLog,
  rolloutStateOf,
} from "#serving/rollout/rollout-state.ts";
import {
  API_SERVER,
  failedStart,
  logged,
  printed,
  traceback,
} from "../../support/vllm-logs.ts";

const CAUSE = "ValueError: No available memory for the cache blocks.";
const inApiServer = (error: string) =>
  printed(API_SERVER, traceback("engine/arg_utils.py", 9, error)).join("\n");
const handled = logged(API_SERVER, "ERROR", [
  "Error saving model info cache.",
  ...traceback("registry.py", 2, "OSError: Read-only file system"),
]).join("\n");
const ignored = `Exception ignored in: <function Client.__del__>\n${inApiServer("AttributeError: no socket")}`;
const chained = [
  "KeyError: 'blocks'",
  "",
  "During handling of the above exception, another exception occurred:",
  "",
  ...traceback("v1/core/kv_cache_utils.py", 3, CAUSE),
].join("\n");

test.each([
  ["the engine core", failedStart(CAUSE)],
  ["eight workers", failedStart(CAUSE, { workers: 8 })],
  ["the API server", inApiServer(CAUSE)],
  ["a chain of exceptions", failedStart(chained)],
  [
    "an engine core between other errors",
    `${handled}\n${failedStart(CAUSE)}${ignored}`,
  ],
  [
    "an API server between other errors",
    `${handled}\n${inApiServer(CAUSE)}\n${ignored}`,
  ],
  [
    "a coloured log with CRLF",
    failedStart(CAUSE)
      .replaceAll(/^\(.*?\)/gm, "\u001B[0;36m$&\u001B[0;0m")
      .replaceAll("\n", "\r\n"),
  ],
])("the cause is found in %s, and the shortened log keeps it", (_, text) => {
  const { cause, log } = readCrashLog(text);
  expect(cause).toBe(CAUSE);
  expect(log).toContain(CAUSE);
  expect(log.split("\n").length).toBeLessThan(25);
});

test.each([
  [
    inApiServer(
      "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig\n  Value error, Model architectures ['X'] are not supported for now.",
    ),
    /for ModelConfig: Value error, Model architectures/,
  ],
  [
    failedStart(
      "ValueError: Failed to find a kernel. Reasons: \n Marlin needs 80",
    ),
    /Reasons: Marlin needs 80\.$/,
  ],
  [
    "2026-08-21 18:37:44.120 1 storage.initializer ERROR [initializer-entrypoint:<module>():28] Storage initialization failed: No such bucket",
    /^Storage initialization failed: No such bucket\.$/,
  ],
  [
    failedStart(`OSError: hf_${"a".repeat(34)} ${"x".repeat(9000)}`),
    /^OSError: (?!hf_a).{1,490}…$/,
  ],
])("cause %# is one whole, short and safe sentence", (text, says) => {
  expect(readCrashLog(text).cause).toMatch(says);
});

test("a log with no cause is cut to its end", () => {
  const { cause, log } = readCrashLog(failedStart("Killed"));
  expect(cause).toBeUndefined();
  expect(log.split("\n")).toHaveLength(80);
});

const BUSY =
  "ValueError: Free memory on device cuda:0 (3/79 GiB) on startup is less than desired GPU memory utilization";

test.each([
  ["input", CAUSE],
  [
    "input",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB.",
  ],
  [
    "input",
    "ValueError: There is no module or parameter named 'x' in LlamaModel",
  ],
  [
    "input",
    "RuntimeError: Quantization scheme is not supported for the current GPU.",
  ],
  [
    "input",
    "vllm serve: error: argument --kv-cache-dtype: invalid choice: 'fp3'",
  ],
  ["platform", "vllm: error: unrecognized arguments: --generation-config=vllm"],
  [
    "platform",
    "RuntimeError: The NVIDIA driver on your system is too old (found version 12040).",
  ],
  ["platform", "RuntimeError: Failed to infer device type"],
  ["platform", "RuntimeError: NCCL error: unhandled system error"],
  ["platform", "ImportError: libcuda.so.1: cannot open shared object file"],
  ["platform", "OSError: [Errno 28] No space left on device"],
  [
    "platform",
    "ValueError: Could not send runai_request to libstreamer due to: b'File access error'",
  ],
  ["platform", "botocore.errorfactory.NoSuchBucket: An error occurred"],
  ["platform", BUSY],
  [undefined, "KeyError: 'rope_type'"],
])("%s is at fault for %s", (fault, error) => {
  const { cause = "" } = readCrashLog(failedStart(error));
  expect(cause).toContain(error);
  expect(blameFor(cause, { vllm_args: ["--kv-cache-dtype=fp3"] })?.fault).toBe(
    fault,
  );
});

test.each([
  { name: "kserve-container", exitCode: 1, fault: "input", leads: true },
  { name: "kserve-container", exitCode: 137, fault: "platform", leads: false },
  { name: "kserve-container", fault: "platform", leads: false },
  { name: "storage-initializer", exitCode: 1, fault: "platform", leads: true },
])(
  "a timeout is the fault of the $fault if $name last ended with $exitCode",
  ({ name, exitCode, fault, leads }) => {
    const lastState = {
      terminated: exitCode === undefined ? undefined : { exitCode },
    };
    expect(
      refineWithLog(
        { fault: "platform", message: "It was not up.", fix: "Wait." },
        { vllm_args: [] },
        { name, image: "vllm", restartCount: 1, state: {}, lastState },
        failedStart(CAUSE),
      ),
    ).toMatchObject({
      fault,
      message: `${leads ? `${CAUSE} ` : ""}It was not up.`,
    });
  },
);

test("a submission that asks for more of a GPU than is free is at fault", () => {
  const vllm_args = ["--gpu-memory-utilization=1"];
  expect(blameFor(BUSY, { vllm_args })?.fault).toBe("input");
});

test.each(["initContainerStatuses", "containerStatuses"])(
  "a container that its node cannot start is the platform's fault, with the node's message: %s",
  (list) => {
    const message =
      "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.0";
    const metadata = {
      name: "a",
      uid: "a",
      creationTimestamp: "2030-01-01T00:00:00Z",
    };
    const container = {
      name: "kserve-container",
      image: "vllm",
      restartCount: 2,
      state: { waiting: { reason: "CrashLoopBackOff" } },
      lastState: {
        terminated: { reason: "StartError", exitCode: 128, message },
      },
    };
    const rollout = rolloutStateOf(
      { platform: "deployment", replicas: 1 },
      {
        workloads: [
          { ...workloadSchema.parse({ metadata }), kind: "Deployment" },
        ],
        pods: [podSchema.parse({ metadata, status: { [list]: [container] } })],
        ended: [],
      },
    );
    expect(rollout).toMatchObject({
      state: "failed",
      fault: "platform",
      message: expect.stringContaining(message),
      fix: expect.stringContaining("580"),
    });
  },
);
