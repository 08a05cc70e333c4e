import { copyFile, cp, mkdir, rm } from "node:fs/promises";
import { basename } from "node:path";
import { main as compile } from "assemblyscript/asc";
import binaryen from "assemblyscript/binaryen";
import { Transform } from "assemblyscript/transform";
import { build } from "esbuild";
import { TEMPLATE_FILES } from "#apps/init/template-files.ts";

const KERNELS = "actions/lib/model/weights/kernels/wasm";
const ACTIONS = [
  "check",
  "plan",
  "reconcile",
  "upload",
  "publish",
  "deploy",
  "finish",
  "score",
  "leaderboard",
];
const COPIED = [
  "actions/lib/apps/gateway/page/gateway.html",
  "actions/lib/apps/gateway/page/gateway.css",
  "actions/lib/serving/manifest/paddock_adapters.py",
  "actions/lib/serving/stress/conversations.jsonl",
  "actions/lib/serving/evaluation/texts.jsonl",
  "actions/lib/serving/evaluation/judged-conversations.jsonl",
  "actions/lib/serving/score/boundary-conversations.jsonl",
  "actions/lib/adapters/local/cpu-engine.txt",
  "actions/lib/adapters/local/logprobs.py",
  "actions/lib/model/weights/engines/driver.py",
  "actions/lib/model/weights/engines/quantizers.txt",
];

/** Inlining everything lets the optimizer specialize each kernel for each source format. */
class InlineEverything extends Transform {
  override afterCompile(module: binaryen.Module): void {
    binaryen.setAlwaysInlineMaxSize(100_000);
    module.runPasses(["inlining"]);
  }
}

async function compileKernels(): Promise<void> {
  const { error } = await compile(
    [
      `${KERNELS}/index.ts`,
      "--config",
      `${KERNELS}/asconfig.json`,
      "--outFile",
      "dist/kernels.wasm",
    ],
    { stderr: process.stderr, transforms: [new InlineEverything()] },
  );
  if (error) {
    throw error;
  }
}

async function bundle(): Promise<void> {
  await build({
    entryPoints: {
      paddock: "scripts/paddock/main.ts",
      ...Object.fromEntries(
        ACTIONS.map((name) => [`actions/${name}`, `actions/${name}/main.ts`]),
      ),
      "transfer-worker": "actions/lib/connect/transfer-worker.ts",
      "prompt-worker": "actions/lib/apps/gateway/prompts/prompt-worker.ts",
    },
    outdir: "dist",
    chunkNames: "chunks/[name]-[hash]",
    bundle: true,
    splitting: true,
    format: "esm",
    platform: "node",
    target: "node20.19",
    // From a dependency's ES modules, unused code is left out. Each process and each worker thread parses the rest.
    mainFields: ["module", "main"],
    conditions: ["module"],
    // The Kubernetes client's fallback for Node's own URL class prints a deprecation warning when it loads.
    alias: { "whatwg-url": "node:url" },
    // Bundled CommonJS dependencies still require Node's own modules.
    banner: {
      js: 'import { createRequire as createBundleRequire } from "node:module"; const require = createBundleRequire(import.meta.url);',
    },
    logLevel: "warning",
  });
}

async function bundlePage(): Promise<void> {
  await build({
    entryPoints: ["actions/lib/apps/gateway/page/main.ts"],
    outfile: "dist/gateway-page.js",
    bundle: true,
    format: "esm",
    minify: true,
    target: "es2022",
    logLevel: "warning",
  });
}

/** A pod gets this one file through an annotation. */
async function buildGatewayStarter(): Promise<void> {
  await build({
    entryPoints: ["actions/lib/serving/manifest/start-gateway.mts"],
    outfile: "dist/start-gateway.mjs",
  });
}

await rm("dist", { recursive: true, force: true });
await mkdir("dist");
await Promise.all([
  bundle(),
  bundlePage(),
  buildGatewayStarter(),
  compileKernels(),
  ...TEMPLATE_FILES.map((path) => cp(path, `dist/template/${path}`)),
  ...COPIED.map((path) => copyFile(path, `dist/${basename(path)}`)),
]);
