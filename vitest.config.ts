import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

const SHARED_WORKERS = {
  // These tests wait for much of their time. Vitest would cut a percentage at 100.
  maxWorkers: 2 * availableParallelism(),
  // A worker keeps its modules and its warm processes from one file to the next.
  isolate: false,
};

export default defineConfig({
  test: {
    globalSetup: "test/support/build.ts",
    // Tests mostly wait for processes of their own, so a core kept back would lie idle.
    maxWorkers: "100%",
    env: { AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: "true" },
    projects: [
      {
        test: {
          name: "fast",
          ...SHARED_WORKERS,
          include: ["test/**/*.test.ts"],
          exclude: ["test/{gitops,browser,act,vllm,traffic,slow,bench}/**"],
          testTimeout: 60_000,
          hookTimeout: 60_000,
        },
      },
      {
        test: {
          name: "gitops",
          ...SHARED_WORKERS,
          sequence: { groupOrder: 1 },
          include: ["test/gitops/*.test.ts"],
          globalSetup: "test/support/servers.ts",
          testTimeout: 300_000,
          hookTimeout: 120_000,
        },
      },
      {
        test: {
          name: "browser",
          include: ["test/browser/*.test.ts"],
          testTimeout: 60_000,
          hookTimeout: 60_000,
        },
      },
      {
        test: {
          name: "act",
          include: ["test/act/*.test.ts"],
          globalSetup: "test/support/servers.ts",
          testTimeout: 600_000,
          hookTimeout: 120_000,
        },
      },
      {
        test: {
          name: "vllm",
          include: ["test/vllm/*.test.ts"],
          globalSetup: "test/support/servers.ts",
          testTimeout: 900_000,
          hookTimeout: 120_000,
        },
      },
      {
        test: {
          name: "traffic",
          include: ["test/traffic/*.test.ts"],
          globalSetup: "test/support/servers.ts",
          testTimeout: 900_000,
          hookTimeout: 120_000,
        },
      },
      {
        test: {
          name: "bench",
          include: ["test/bench/*.test.ts"],
          globalSetup: "test/support/servers.ts",
          testTimeout: 1_800_000,
          hookTimeout: 600_000,
        },
      },
      {
        test: {
          name: "slow",
          globalSetup: "test/support/servers.ts",
          include: ["test/slow/*.test.ts"],
          // Files run side by side, and torch's threads would spin while they wait for each other.
          env: { OMP_NUM_THREADS: "1" },
          testTimeout: 1_800_000,
          hookTimeout: 1_800_000,
        },
      },
    ],
  },
});
