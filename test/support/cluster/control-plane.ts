import { generateKeyPairSync, randomUUID } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import getPort from "get-port";
import { ChildProcess } from "#base/io/child-process.ts";
import { type Issuer, authenticationFor, startIssuer } from "../issuer.ts";
import { FROM_CONDA, findProgram } from "../programs.ts";
import {
  type Api,
  type Login,
  connect,
  kubeconfigFor,
  tolerate,
} from "./api.ts";

const START_TIMEOUT_MS = 120_000;

/** Plain JSON, so that it can be handed to other processes. The token is an administrator's. */
export interface Access extends Login {
  /** The key of the first certificate in `ca`. Node cannot make one, so the kubelet borrows it. */
  servingKey: string;
  /** The stand-in for GitHub's OIDC issuer, which the API server trusts. */
  issuer: Issuer;
}

type Programs = NonNullable<ReturnType<typeof findControlPlane>>;

export function findControlPlane() {
  const [etcd, apiServer, controllerManager] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
  ].map((name) => findProgram(name, FROM_CONDA));
  return etcd && apiServer && controllerManager
    ? { etcd, apiServer, controllerManager }
    : undefined;
}

/** Runs in a global setup, so neither this file nor its imports may load vitest. One that `scales` has the HPA, and KEDA's CRD. */
export async function startControlPlane(programs: Programs, scales = false) {
  const folder = mkdtempSync(join(tmpdir(), "paddock-control-plane-"));
  const running = new Map<string, ChildProcess>();
  const { issuer, stop: stopIssuer } = await startIssuer(folder);
  let api: Api | undefined;

  function start(program: string, flags: Record<string, unknown>) {
    const args = Object.entries(flags).map((flag) => `--${flag.join("=")}`);
    running.set(program, new ChildProcess({ program, args }));
  }

  function write(name: string, content: string) {
    writeFileSync(join(folder, name), content);
    return join(folder, name);
  }

  async function stop() {
    await api?.close();
    // The API server hangs in its shutdown if etcd goes first.
    for (const child of [...running.values()].toReversed()) {
      await child.stop();
    }
    stopIssuer();
    rmSync(folder, { recursive: true, force: true });
  }

  try {
    const etcdUrl = `http://127.0.0.1:${await freePort()}`;
    const peerUrl = `http://127.0.0.1:${await freePort()}`;
    start(programs.etcd, {
      "data-dir": join(folder, "etcd"),
      "listen-client-urls": etcdUrl,
      "advertise-client-urls": etcdUrl,
      "listen-peer-urls": peerUrl,
      "initial-advertise-peer-urls": peerUrl,
      "initial-cluster": `default=${peerUrl}`,
      "unsafe-no-fsync": true,
    });

    const port = await freePort();
    const token = randomUUID();
    const signingKey = write("signing.key", makeSigningKey());
    start(programs.apiServer, {
      "etcd-servers": etcdUrl,
      "bind-address": "127.0.0.1",
      "secure-port": port,
      "cert-dir": folder,
      // The default address needs a default route, and the reconciler refuses loopback.
      "advertise-address": "127.0.0.1",
      "endpoint-reconciler-type": "none",
      "service-cluster-ip-range": "10.0.0.0/16",
      "authorization-mode": "RBAC",
      "token-auth-file": write("tokens", `${token},admin,admin,system:masters`),
      "authentication-config": write("oidc.yaml", authenticationFor(issuer)),
      "service-account-issuer": "https://127.0.0.1",
      "service-account-key-file": signingKey,
      "service-account-signing-key-file": signingKey,
      // No controller makes the default account that this plugin demands.
      "disable-admission-plugins": "ServiceAccount",
      // The cache needs progress notifications that conda-forge's etcd lacks.
      "watch-cache": false,
      "kubelet-preferred-address-types": "InternalIP",
    });

    // The server writes its key after its certificate.
    const read = (name: string) => readFileSync(join(folder, name), "utf8");
    await waitFor("a certificate", running, () => read("apiserver.key"));
    const access: Access = {
      server: `https://127.0.0.1:${port}`,
      token,
      ca: read("apiserver.crt"),
      servingKey: read("apiserver.key"),
      issuer,
    };
    const admin = (api = connect(access));
    await waitFor("the API server", running, () => admin.text("/readyz"));

    await admin.apply(
      `${CRDS}/inferenceservices.serving.kserve.io`,
      readCrd("PADDOCK_TEST_KSERVE_CRD", "minimal-crd.yaml"),
      "test-admin",
    );
    if (scales) {
      const crd = readCrd("PADDOCK_TEST_KEDA_CRD", "minimal-keda-crd.yaml");
      await admin.apply(`${CRDS}/scaledobjects.keda.sh`, crd, "test-admin");
    }
    // The garbage collector looks for new kinds only every 30 seconds after its start.
    await waitFor("the CRD", running, () => isCrdDiscoverable(admin));
    start(programs.controllerManager, {
      kubeconfig: write("kubeconfig", kubeconfigFor(access)),
      controllers: `deployment,replicaset,garbagecollector${scales ? ",horizontalpodautoscaling,endpoint,endpointslice" : ""}`,
      "horizontal-pod-autoscaler-sync-period": "1s",
      "horizontal-pod-autoscaler-downscale-stabilization": "4s",
      // Any other value listens on every interface.
      "secure-port": 0,
      "leader-elect": false,
      "kube-api-qps": 1000,
      "kube-api-burst": 2000,
    });
    const orphan = await createOrphan(admin);
    await waitFor(
      "the garbage collector",
      running,
      async () => (await tolerate([404], admin.get(orphan))) === undefined,
    );
    return { access, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}

function freePort() {
  return getPort({ host: "127.0.0.1" });
}

function makeSigningKey() {
  return generateKeyPairSync("ec", { namedCurve: "P-256" })
    .privateKey.export({ type: "sec1", format: "pem" })
    .toString();
}

async function waitFor(
  subject: string,
  running: Map<string, ChildProcess>,
  isReady: () => unknown,
) {
  const deadline = Date.now() + START_TIMEOUT_MS;
  const allRun = () => [...running.values()].every(({ outcome }) => !outcome);
  let cause: unknown;
  while (Date.now() < deadline && allRun()) {
    try {
      if (await isReady()) {
        return;
      }
    } catch (error) {
      cause = error;
    }
    await sleep(100);
  }
  const logs = [...running].map(
    ([program, child]) =>
      `${program} ${child.outcome?.description ?? "is running"}:\n${child.lastLines(10)}`,
  );
  throw new Error([`Gave up waiting for ${subject}.`, ...logs].join("\n\n"), {
    cause,
  });
}

const CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

function readCrd(variable: string, standIn: string) {
  const file = process.env[variable];
  return file
    ? gunzipSync(readFileSync(file)).toString()
    : readFileSync(new URL(standIn, import.meta.url), "utf8");
}

async function isCrdDiscoverable(api: Api) {
  const groups = await api.text("/apis", {
    accept:
      "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
  });
  return groups.includes('"inferenceservices"');
}

/** The controller manager has no port to ask, so it shows that it is ready by removing this. */
async function createOrphan(api: Api) {
  const configMaps = "/api/v1/namespaces/kube-system/configmaps";
  const owner = {
    apiVersion: "serving.kserve.io/v1beta1",
    kind: "InferenceService",
    name: "absent",
    uid: randomUUID(),
  };
  await api.create(configMaps, {
    metadata: { name: "orphan", ownerReferences: [owner] },
  });
  return `${configMaps}/orphan`;
}
