import { join } from "node:path";
import { assert, describe, expect, inject, onTestFinished, test } from "vitest";
import { parseAllDocuments, stringify } from "yaml";
import { ChildProcess } from "#base/io/child-process.ts";
import { connect, kubeconfigFor } from "../support/cluster/api.ts";
import { addNode } from "../support/cluster/platform.ts";
import { serve } from "../support/http.ts";
import { describeModel, writeModel } from "../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { FROM_CONDA, findProgram } from "../support/programs.ts";
import { writeTokenizer } from "../support/tokenizer.ts";
import { eventually } from "../support/world.ts";

const SMOLLM2 = {
  layers: 30,
  hidden: 576,
  heads: 9,
  keyValueHeads: 3,
  headSize: 64,
  feedForward: 1536,
  vocabulary: 49_152,
};
const PODS = "/api/v1/namespaces/default/pods";
const TAINT = { key: "team", value: "ml", effect: "NoSchedule" };
const access = inject("controlPlane");
const program = findProgram("kube-scheduler", FROM_CONDA);

/** Each node's name, what sets it apart, the cluster's settings, and what the scheduler and doctor say. Nothing is said of a pod that is placed. */
const NODES: [
  string,
  { resources?: object; taints?: object[]; labels?: object },
  object,
  string?,
  string?,
][] = [
  ["four-cores", {}, {}],
  [
    "two-cores",
    { resources: { cpu: "1930m" } },
    {},
    "Insufficient cpu",
    "failed .* 1.93 of cpu, and the pod needs 2",
  ],
  [
    "eight-gb",
    { resources: { memory: "7000Mi" } },
    {},
    "Insufficient memory",
    "failed .* 6.84 GiB of memory, and the pod needs 10 GiB",
  ],
  [
    "overridden",
    { resources: { cpu: "1930m", memory: "7000Mi" } },
    { resources: { cpu: 1.5, memory_gib: 6 } },
  ],
  [
    "tiny-disk",
    { resources: { "ephemeral-storage": "8Gi" } },
    {},
    "Insufficient ephemeral-storage",
    "failed .* 8 GiB of ephemeral-storage",
  ],
  [
    "default-disk",
    { resources: { "ephemeral-storage": "18242267924" } },
    {},
    undefined,
    "warning .* 17 GiB of ephemeral-storage",
  ],
  [
    "tainted",
    { taints: [TAINT] },
    {},
    "untolerated taint",
    "failed .* the taint team=ml:NoSchedule",
  ],
  [
    "tolerated",
    {
      taints: [
        TAINT,
        { key: "nvidia.com/gpu", value: "present", effect: "NoSchedule" },
      ],
    },
    { tolerations: [TAINT] },
  ],
  [
    "l40s",
    { labels: { "nvidia.com/gpu.memory": "46068" } },
    { gpu: { memory_gib: 48, per_node: 1 } },
    undefined,
    "warning .*only 44.9 GiB",
  ],
  [
    "h100",
    { labels: { "nvidia.com/gpu.memory": "81559" } },
    { gpu: { memory_gib: 80, per_node: 1 } },
  ],
];

describe.skipIf(!access || !program)("with the real scheduler", () => {
  test("SmolLM2's pod is placed on four cores and 16 GB, and doctor names what another node lacks", async () => {
    assert(access && program);
    const api = connect(access);
    onTestFinished(() => api.close());
    const cwd = scratchFolder();
    const KUBECONFIG = writeFile(cwd, "kubeconfig", kubeconfigFor(access));
    // Under a name of its own, it leaves the other tests' pods alone.
    const config = stringify({
      apiVersion: "kubescheduler.config.k8s.io/v1",
      kind: "KubeSchedulerConfiguration",
      clientConnection: { kubeconfig: KUBECONFIG },
      leaderElection: { leaderElect: false },
      profiles: [{ schedulerName: "real" }],
    });
    const scheduler = new ChildProcess({
      program,
      args: [
        `--config=${writeFile(cwd, "scheduler.yaml", config)}`,
        "--secure-port=0",
      ],
    });
    onTestFinished(() => scheduler.stop());

    const nowhere = await serve((_, response) => response.writeHead(403).end());
    const clusters = Object.fromEntries(
      NODES.map(([pool, , own]) => [
        pool,
        {
          platform: "deployment",
          node_selector: { pool },
          gpu: { per_node: 1 },
          ...own,
        },
      ]),
    );
    writeFile(
      cwd,
      "paddock.yaml",
      stringify({
        clusters,
        hub: { endpoint: nowhere },
        store: { endpoint: nowhere },
      }),
    );
    writeTokenizer(writeModel(join(cwd, "model"), describeModel(SMOLLM2)));
    for (const [name, { resources, taints, labels }] of NODES) {
      await addNode(api, name, {
        labels: { pool: name, ...labels },
        resources,
        taints,
      });
      onTestFinished(() => api.remove(`/api/v1/nodes/${name}`));
      writeFile(
        cwd,
        "file.yaml",
        `model_repo: ./model\nserving: {cluster: ${name}}`,
      );
      const { stdout } = await paddock(["render", "file.yaml"], { cwd });
      const { spec } = parseAllDocuments(stdout)[0]?.toJS().spec.template ?? {};
      await api.create(PODS, {
        metadata: { name },
        spec: { ...spec, schedulerName: "real" },
      });
      onTestFinished(() => api.remove(`${PODS}/${name}?gracePeriodSeconds=0`));
    }

    const { stdout } = await paddock(["doctor", "--json"], {
      cwd,
      env: {
        KUBECONFIG,
        HF_ENDPOINT: "",
        AWS_ACCESS_KEY_ID: "dummy",
        AWS_SECRET_ACCESS_KEY: "dummy",
      },
    });
    const findings: Record<string, string>[] = JSON.parse(stdout);
    for (const [name, , , refusal, trouble] of NODES) {
      await eventually(async () => {
        const { spec, status } = await api.get(`${PODS}/${name}`);
        return spec.nodeName ?? status.conditions?.[0].message ?? "";
      }).toMatch(refusal ?? new RegExp(`^${name}$`));
      const troubles = findings
        .filter(
          ({ part, status, message = "" }) =>
            part === `Cluster ${name}` &&
            status !== "ok" &&
            /GPU/.test(message),
        )
        .map(({ status, message }) => `${status} ${message}`);
      expect(`${name}: ${troubles.join("\n")}`).toMatch(
        new RegExp(`^${name}: ${trouble ? `${trouble}.*` : ""}$`),
      );
    }
  });
});
