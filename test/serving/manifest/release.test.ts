// A service that a release started keeps its manifest, so that its pods never restart.
import { readFileSync } from "node:fs";
import { difference } from "es-toolkit";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { valueOrThrow } from "#base/documents/read-document.ts";
import { readWholeModel } from "#model/weights/checkpoint/checkpoint.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { preflight } from "#pipeline/stages/preflight.ts";
import {
  manifestPath,
  renderManifest,
  withReplicas,
} from "#serving/manifest/render.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readSubmission } from "#spec/submission/read-submission.ts";
import {
  FIXTURE,
  withoutRequests,
  writeSourceModel,
} from "../../release/fixture.ts";
import { scratchFolder } from "../../support/paddock.ts";

interface Released {
  operator: object;
  service: { name: string };
  manifest: string;
}

const inGit = (path: string) => readFileSync(`${FIXTURE}/git/${path}`, "utf8");
const deployed = JSON.parse(inGit("records/org-model_v2.json")).service;
const RELEASED: Released[] = [
  {
    operator: parse(inGit("paddock.yaml")),
    service: deployed,
    manifest: inGit(manifestPath(deployed)),
  },
  ...parse(
    readFileSync("test/golden/manifests/release-0.1.0.yaml", "utf8"),
  ).map(({ cluster = {}, ...rest }) => ({
    operator: { clusters: { main: cluster } },
    ...rest,
  })),
];

async function serviceToday(operator: object) {
  const settings = settingsSchema.parse(operator);
  const { submission } = valueOrThrow(
    "file",
    readSubmission(
      "model_repo: Org/Model\nmax_input_tokens: 1024\nmax_output_tokens: 64",
      settings,
    ),
  );
  if (submission.submission_type !== "basic") {
    throw new Error("not a model");
  }
  const source = await openFolderSource(
    writeSourceModel(scratchFolder()),
    new AbortController().signal,
  );
  const commit = () => Promise.resolve("a".repeat(40));
  return (
    await preflight(
      submission,
      {
        source: { ...source, commit },
        checkpoint: await readWholeModel(source),
      },
      settings,
    )
  ).service;
}

test.each(RELEASED)(
  "$service.name is scaled by changing only its replicas",
  ({ manifest, service }) => {
    const documents = withReplicas(manifest, { ...service, replicas: 7 }).split(
      "---\n",
    );
    expect(documents.pop()).toContain("clusterIP: None");
    const changed = difference(
      documents.join("---\n").split("\n"),
      manifest.split("\n"),
    );
    expect(changed.map((line) => line.trim())).toEqual(
      manifest.includes("InferenceService")
        ? ["minReplicas: 7", "maxReplicas: 7"]
        : ["replicas: 7"],
    );
  },
);

test.each([
  { endpoint: "ingress" },
  { initializer_image: "mirror/initializer:1" },
  { store_secret: "keys" },
  { initializer_from: "kserve" },
])("%j gives a service another name", async (main) => {
  const [usual, other] = await Promise.all([
    serviceToday({ clusters: { main: {} } }),
    serviceToday({ clusters: { main } }),
  ]);
  expect(other.name).not.toBe(usual.name);
});

test.each([
  ["vllm/vllm-openai:v0.17.1", false],
  ["vllm/vllm-openai:v0.9.2", false],
  ["vllm/vllm-openai:v0.18.0", true],
  ["registry.example/vllm:team", true],
])(
  "a pod of %s is given time to end its replies: %s",
  async (image, hasFlag) => {
    const manifest = renderManifest(
      await serviceToday({ clusters: { main: { image } } }),
    );
    expect(manifest.includes("--shutdown-timeout=600")).toBe(hasFlag);
    expect(manifest.includes("terminationGracePeriodSeconds: 630")).toBe(
      hasFlag,
    );
  },
);

test("with KServe's own initializer, a new pod is the release's, but for its shutdown and its requests", async () => {
  const operator = parse(inGit("paddock.yaml"));
  operator.clusters.main.initializer_from = "kserve";
  const service = {
    ...(await serviceToday(operator)),
    name: deployed.name,
    shutdown_s: undefined,
  };
  expect(parse(withoutRequests(renderManifest(service))).spec).toEqual(
    parse(withoutRequests(inGit(manifestPath(deployed)))).spec,
  );
});
