// Runs this build's gateway in the cluster that gateway.cluster names, and in no other.

import { hash } from "node:crypto";
import { readFileSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { clusterOf } from "#adapters/kube/cluster-serving.ts";
import { assetPath } from "#base/assets.ts";
import { retry } from "#base/retry.ts";
import { orElse } from "#base/tolerate.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import {
  BUNDLE_FILE,
  bundleFolderOf,
  renderGateway,
} from "#serving/manifest/gateway.ts";
import { LABELS, manifestPath } from "#serving/manifest/render.ts";
import { gatewayNameOf } from "#serving/manifest/traffic.ts";
import { gatewayFault } from "#serving/rollout/rollout-state.ts";
import type { SyncRun } from "./run.ts";

const STORE_TIMEOUT_MS = 60_000;
const BUNDLED = /^(paddock\.js|prompt-worker\.js|gateway.*|chunks\/.*)$/;

/** The text of each file that the gateway needs, by its path. */
function readBundle(): string {
  const dist = dirname(assetPath("paddock.js"));
  const files = readdirSync(dist, { recursive: true, encoding: "utf8" })
    .map((path) => path.replaceAll("\\", "/"))
    .filter((path) => BUNDLED.test(path))
    .toSorted()
    .map((path) => [`dist/${path}`, readFileSync(join(dist, path), "utf8")]);
  const manifest = { type: "module", imports: { "#dist/*": "./dist/*" } };
  return JSON.stringify({
    "package.json": JSON.stringify(manifest),
    ...Object.fromEntries(files),
  });
}

/** Returns the bundle's hash. */
async function storeBundle(run: SyncRun): Promise<string> {
  const bundle = readBundle();
  const sha256 = hash("sha256", bundle);
  const folder = `${bundleFolderOf(sha256)}/`;
  const { openObjects } = run.connect(await run.state.known());
  const put = async (signal: AbortSignal): Promise<void> => {
    const store = await openObjects(signal);
    if ((await store.list(folder)).length === 0) {
      await store.write(folder + BUNDLE_FILE, bundle);
    }
  };
  await askStore(put, run.signal, STORE_TIMEOUT_MS);
  return sha256;
}

async function reconcileIn(run: SyncRun, name: string): Promise<string[]> {
  const tip = await run.state.read();
  const { settings } = tip;
  const cluster = clusterOf(settings, name);
  const path = manifestPath({ cluster: name, name: "paddock-gateway" });
  const committed = (await tip.stateText(path)) ?? null;
  const manifest =
    settings.gateway.cluster === name
      ? renderGateway(settings, cluster, await storeBundle(run))
      : null;
  const place = { cluster: name, namespace: cluster.namespace };
  const namespace = await run.connect(tip).clusters.open(place, run.signal);
  const observed = await namespace.observeGateway(
    gatewayNameOf(settings.installation),
  );
  const applies = cluster.applied_by === "paddock";
  // The manifest goes last, so that a job which is killed here leaves it to the next.
  for (const workload of applies && !manifest ? observed.workloads : []) {
    if (
      workload.metadata.labels[LABELS.installation] === settings.installation
    ) {
      await namespace.delete(workload);
    }
  }
  if (manifest !== committed) {
    const message = `${manifest ? "Deploy" : "Remove"} the gateway in ${name}`;
    await tip.commit(tip, message, new Map([[path, manifest]]));
  }
  if (manifest && applies) {
    await namespace.apply(manifest);
  }
  const fault = manifest && gatewayFault(observed);
  return fault ? [fault] : [];
}

/** Returns the problems found. */
export async function deployGateway(run: SyncRun): Promise<string[]> {
  const { settings, hasFile } = await run.state.known();
  const problems: string[] = [];
  for (const cluster of Object.keys(settings.clusters)) {
    if (
      cluster === settings.gateway.cluster ||
      hasFile(manifestPath({ cluster, name: "paddock-gateway" }))
    ) {
      const found = await orElse(
        run.signal,
        () => retry(() => reconcileIn(run, cluster), run.signal),
        (cause) => [`Could not deploy the gateway in ${cluster}. ${cause}`],
      );
      problems.push(...found);
    }
  }
  return problems;
}
