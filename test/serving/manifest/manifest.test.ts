import { hash } from "node:crypto";
import { join } from "node:path";
import { memoize } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { parse, parseAllDocuments, stringify } from "yaml";
import { valueOrThrow } from "#base/documents/read-document.ts";
import { readWholeModel } from "#model/weights/checkpoint/checkpoint.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { preflight } from "#pipeline/stages/preflight.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import { readSetup } from "#spec/settings/read-settings.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readSubmission } from "#spec/submission/read-submission.ts";
import { startHub } from "../../support/hub.ts";
import {
  DENSE,
  GLM_4_6,
  type Model,
  type Shape,
  describeModel,
  writeModel,
} from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { POD_SETTINGS } from "../../support/pod-settings.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const NEMO: Shape = {
  layers: 40,
  hidden: 5120,
  heads: 32,
  keyValueHeads: 8,
  headSize: 128,
  feedForward: 14_336,
  vocabulary: 131_072,
};
const MISTRAL_24B: Shape = { ...NEMO, feedForward: 32_768 };
const QWEN3_235B: Shape = {
  layers: 94,
  hidden: 4096,
  heads: 64,
  keyValueHeads: 4,
  headSize: 128,
  feedForward: 0,
  vocabulary: 151_936,
  mixture: { experts: 128, width: 1536, denseLayers: 0 },
};

/** The weights are holes in sparse files, so a model of any size takes only its headers' space. */
const open = memoize(
  async (model: Model) => {
    const folder = writeModel(scratchFolder(), model, {
      shards: Math.ceil(model.tensors.length / 500),
    });
    const source = await openFolderSource(folder, new AbortController().signal);
    return {
      source: { ...source, commit: () => Promise.resolve("a".repeat(40)) },
      checkpoint: await readWholeModel(source),
    };
  },
  { getCacheKey: (model) => hash("sha1", JSON.stringify(model)) },
);

async function check(
  model: Model,
  { file = "", repo = "Org/Model", operator = {} } = {},
) {
  const settings = settingsSchema.parse(operator);
  const { submission } = valueOrThrow(
    "file",
    readSubmission(`model_repo: ${repo}\n${file}`, settings),
  );
  if (submission.submission_type !== "basic") {
    throw new Error("not a model");
  }
  return preflight(submission, await open(model), settings);
}

/** As a model's makers publish it: each projection in fp8, with one scale. */
function inFp8({ config, tensors }: Model): Model {
  return {
    config: { ...config, quantization_config: { quant_method: "fp8" } },
    tensors: tensors.flatMap((tensor) =>
      tensor.name.endsWith("_proj.weight")
        ? [
            { ...tensor, dtype: "F8_E4M3" },
            { name: `${tensor.name}_scale`, dtype: "F32", shape: [] },
          ]
        : [tensor],
    ),
  };
}

const small = describeModel(DENSE);

test("render prints the same bytes for submissions that differ only in sampling or formatter", async () => {
  const cwd = scratchFolder();
  const { env } = await startHub(writeModel(join(cwd, "repo"), small));
  writeFile(cwd, "a.yaml", "model_repo: Org/Model\n");
  writeFile(
    cwd,
    "b.yaml",
    "model_repo: Org/Model\nformatter: chatml\nmodel_name: b\ngeneration_params: {temperature: 0.5, best_of: 32, max_input_tokens: 4000, stopping_words: [a, b, c, d, e]}\n",
  );
  const first = await paddock(["render", "a.yaml"], { cwd, env });
  await expect(first.stdout).toMatchFileSnapshot(
    "../../golden/manifests/small-fp8.yaml",
  );
  expect(await paddock(["render", "b.yaml"], { cwd, env })).toEqual(first);
});

test("the manifest follows the operator's cluster and the submission's serving", async () => {
  const amd = {
    namespace: "models",
    image: "rocm/vllm:1",
    node_selector: { pool: "mi300x", spot: "no" },
    gpu: { vendor: "amd", memory_gib: 192 },
  };
  const { service } = await check(describeModel(GLM_4_6), {
    file: "serving: {cluster: amd, replicas: 2, vllm_args: {max_num_seqs: 64, --enforce-eager: yes, enable-expert-parallel: false}}",
    operator: { store: "s3://team/weights/", clusters: { main: {}, amd } },
  });
  await expect(renderManifest(service)).toMatchFileSnapshot(
    "../../golden/manifests/glm-fp8-amd.yaml",
  );
});

test("a flag's value stays one literal argument", async () => {
  const { service } = await check(small, {
    file: 'serving: {vllm_args: {seed: "x\\n- --trust-remote-code $(STORAGE_URI)"}}',
    operator: { policy: { vllm_args: ["seed"] } },
  });
  const { args } = parse(renderManifest(service)).spec.predictor.containers[0];
  expect(args.at(-1)).toBe("--seed=x\n- --trust-remote-code $$(STORAGE_URI)");
});

test("a different service spec gets a different name", async () => {
  const files = [
    "",
    "quantization: w4a16",
    "serving: {gpus: 2}",
    "serving: {vllm_args: {dtype: half}}",
    "serving: {context: 9000}",
  ];
  const names = await Promise.all(
    files.map(async (file) => (await check(small, { file })).service.name),
  );
  expect(new Set(names).size).toBe(files.length);
  const scaled = await check(small, { file: "serving: {replicas: 2}" });
  expect(scaled.service.name).toBe(names[0]);
});

async function serviceOn(main: object, model = small, file = "") {
  return (await check(model, { file, operator: { clusters: { main } } }))
    .service;
}

/** The pod on either platform. A container's variables are a mapping. */
async function podOn(main: object, model = small, file = "") {
  const manifest = renderManifest(await serviceOn(main, model, file));
  const { metadata, spec } = parseAllDocuments(manifest)[0]?.toJS() ?? {};
  const pod = spec.predictor ?? spec.template.spec;
  const containers = [...(pod.initContainers ?? []), ...pod.containers].map(
    ({ env = [], ...container }) => ({
      ...container,
      env: Object.fromEntries(
        env.map(({ name = "", value = "" }) => [name, value]),
      ),
    }),
  );
  return { ...pod, ...(spec.template?.metadata ?? metadata), containers };
}

describe("loading the weights", () => {
  test.each(["kserve", "deployment"])(
    "on %s, the initializer has the server's memory and cores, and no GPU",
    async (platform) => {
      const { containers } = await podOn(
        { platform },
        describeModel(QWEN3_235B),
      );
      const [initializer, server] = containers;
      expect(initializer.resources).toEqual({
        requests: { cpu: "8", memory: server.resources.requests.memory },
        limits: { cpu: "64", memory: "253Gi" },
      });
      expect(initializer.env).toEqual({ S3_MAX_FILE_CONCURRENCY: "10" });
      expect(server.volumeMounts).toContainEqual(initializer.volumeMounts[0]);
    },
  );

  test("on KServe, the initializer gets what the Secret's annotations would have told it", async () => {
    const store = { endpoint: "https://store.example.com", region: "eu" };
    const { containers } = await podOn({ store, store_secret: "keys" });
    expect(containers[0]).toMatchObject({
      envFrom: [{ secretRef: { name: "keys" } }],
      env: { AWS_ENDPOINT_URL_S3: store.endpoint, AWS_DEFAULT_REGION: "eu" },
    });
  });

  test.each([
    { shape: DENSE, gpus: 1, bufferGib: 1, memory: "16Gi" },
    { shape: NEMO, gpus: 4, bufferGib: 4, memory: "64Gi" },
    // Its embedding alone takes 5 GiB.
    {
      shape: { ...NEMO, vocabulary: 2 ** 19 },
      gpus: 1,
      bufferGib: 5,
      memory: "24Gi",
    },
  ])(
    "the streamer's buffer of $bufferGib GiB fits the pod $gpus times",
    async ({ shape, gpus, bufferGib, memory }) => {
      const { containers } = await podOn(
        { loader: "streamer" },
        describeModel(shape),
        `serving: {gpus: ${gpus}}`,
      );
      expect(containers).toMatchObject([
        {
          env: { RUNAI_STREAMER_MEMORY_LIMIT: String(bufferGib * 2 ** 30) },
          resources: {
            requests: { memory: `${Number.parseInt(memory) - 4}Gi` },
            limits: { memory },
          },
        },
      ]);
    },
  );

  const KSERVE = "S3_USER_VIRTUAL_BUCKET";
  const RUNAI = "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING";
  test.each([
    ["initializer", "virtual-hosted", { [KSERVE]: "true" }, "virtual"],
    ["initializer", "path", { [KSERVE]: "false" }, "path"],
    ["streamer", "virtual-hosted", { [RUNAI]: "1" }, "virtual"],
    ["streamer", "path", { [RUNAI]: "0" }, "path"],
  ])("the %s follows %s addressing", async (loader, addressing, env, style) => {
    const pod = await podOn({ loader, store: { addressing } });
    const [reader] = pod.containers;
    const { name, downwardAPI } = pod.volumes.at(-1);
    const [{ path, fieldRef }] = downwardAPI.items;
    expect(reader.volumeMounts).toContainEqual({
      name,
      mountPath: "/etc/paddock",
    });
    expect(reader.env).toMatchObject({
      ...env,
      AWS_CONFIG_FILE: `/etc/paddock/${path}`,
    });
    expect(pod.annotations[fieldRef.fieldPath.split("'")[1]]).toBe(
      `[default]\ns3 =\n  addressing_style = ${style}\n`,
    );
  });

  test("the streamer uses paths by default only where the store has an endpoint", async () => {
    const choiceFor = async (store: object) =>
      (await podOn({ loader: "streamer", store })).containers[0].env[RUNAI];
    expect(await choiceFor({ endpoint: "http://minio:9000" })).toBe("0");
    expect(await choiceFor({})).toBeUndefined();
  });
});

describe("a cluster's pod settings", () => {
  test("AMD's GPUs get vLLM's ROCm image", async () => {
    expect((await serviceOn({ gpu: { vendor: "amd" } })).image).toBe(
      "vllm/vllm-openai-rocm:v0.32.0",
    );
  });

  test("each one renames the service, unless it is empty", async () => {
    const changes = Object.entries({
      ...POD_SETTINGS,
      store: { addressing: "path" },
    });
    const names = await Promise.all(
      changes.map(
        async ([key, value]) => (await serviceOn({ [key]: value })).name,
      ),
    );
    const { name } = await serviceOn({});
    expect(new Set([name, ...names]).size).toBe(changes.length + 1);
    const empty = {
      tolerations: [],
      affinity: {},
      image_pull_secrets: [],
      labels: {},
      annotations: {},
    };
    expect((await serviceOn(empty)).name).toBe(name);
  });

  test("they render from paddock.yaml's text, with their types", async () => {
    const text = stringify({ clusters: { main: POD_SETTINGS } });
    const { settings } = valueOrThrow("paddock.yaml", readSetup(text));
    await expect(
      renderManifest(await serviceOn(settings.clusters["main"] ?? {})),
    ).toMatchFileSnapshot("../../golden/manifests/pod-settings.yaml");
  });

  test.each([
    [
      "tolerations: [{key: a, efect: NoSchedule}]",
      'unknown key "efect"; did you mean effect?',
    ],
    ["tolerations: [{value: a}]", "must be one with a key"],
    ["tolerations: [{key: a, tolerationSeconds: 5}]", "the effect NoExecute"],
    ["affinity: {nodeAfinity: {}}", "did you mean nodeAffinity?"],
    [
      "affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a, labelSelector: {matchExpressions: [{key: a, operator: In}]}}]}}",
      "must be one with values",
    ],
    [
      "labels: {paddock/service: mine}",
      "Paddock and KServe do not set themselves",
    ],
    [
      "labels: {networking.kserve.io/visibility: exposed}",
      "do not set themselves",
    ],
    [
      "annotations: {serving.kserve.io/deploymentMode: Knative}",
      "do not set themselves",
    ],
    ["labels: {team: two words}", "at most 63 letters"],
    [`annotations: {a: ${"x".repeat(4097)}}`, "at most 4096 characters"],
    [`image_pull_secrets: [${"a, ".repeat(33)}]`, "at most 32 items"],
    ["runtime_class: NVIDIA", "lower-case letters"],
    ["platform: deployment, initializer_from: kserve", "must be paddock"],
    ["gpu: {vendor: amd}, image: vllm/vllm-openai:v0.32.0", "a ROCm build"],
  ])("mistake %# is refused when the file is read", (setting, says) => {
    expect(readSetup(`clusters: {main: {${setting}}}`).errors).toMatchObject([
      { message: expect.stringContaining(says) },
    ]);
  });
});

test.each([
  { repo: "01-ai/Yi_1.5", namespace: "paddock" },
  {
    repo: "ChaiML/gspo-glm47-kimi-rm-megablend-data-step400",
    namespace: "n".repeat(30),
  },
])("the name of $repo suits KServe", async ({ repo, namespace }) => {
  const { service } = await check(small, {
    repo,
    operator: { clusters: { main: { namespace } } },
  });
  expect(service.name).toMatch(/^[a-z][a-z0-9]*(-[a-z0-9]+)*$/);
  expect(service.name.length + namespace.length).toBeLessThanOrEqual(52);
});

describe("sizing", () => {
  test.each([
    {
      name: "Mistral Nemo",
      shape: NEMO,
      file: "",
      parameters: 12_247_782_400,
      gpus: 1,
      recipe: { mode: "fp8" },
    },
    {
      name: "Mistral 24B",
      shape: MISTRAL_24B,
      file: "quantization: none",
      parameters: 23_572_403_200,
      gpus: 1,
      recipe: { mode: "none" },
    },
    {
      name: "Qwen3 235B",
      shape: QWEN3_235B,
      file: "",
      parameters: 235_093_634_560,
      gpus: 4,
      recipe: { mode: "fp8" },
    },
    {
      name: "GLM-4.6",
      shape: GLM_4_6,
      file: "quantization: w4a16",
      parameters: 352_797_829_024,
      gpus: 4,
      recipe: { mode: "w4a16", group_size: 128 },
    },
    {
      name: "GLM-4.6",
      shape: GLM_4_6,
      file: "quantization: w4a16\nserving: {gpus: 8}",
      parameters: 352_797_829_024,
      gpus: 8,
      recipe: { mode: "w4a16", group_size: 64 },
    },
  ])(
    "$name as $recipe.mode has $gpus GPUs",
    async ({ shape, file, parameters, gpus, recipe }) => {
      expect(await check(describeModel(shape), { file })).toMatchObject({
        model: { parameters },
        service: { gpus },
        weights: { recipe },
      });
    },
  );

  test.each([
    {
      name: "a 24B in fp8",
      model: describeModel(MISTRAL_24B),
      file: "",
      gpus: 1,
      says: /23\.6B parameters[^]*fp8: 47\.1 GB → 24\.9 GB/,
    },
    {
      name: "GLM-4.6 in w4a16",
      model: describeModel(GLM_4_6),
      file: "quantization: w4a16",
      gpus: 4,
      says: /353B parameters[^]*w4a16.*: 706 GB → 184 GB/,
    },
    {
      name: "an already quantized 24B",
      model: inFp8(describeModel(MISTRAL_24B)),
      file: "",
      gpus: 1,
      says: /23\.6B parameters[^]*fp8, unchanged: 24\.9 GB/,
    },
  ])(
    "check and render size $name from its headers",
    async ({ model, file, gpus, says }) => {
      const cwd = scratchFolder();
      const { env } = await startHub(
        writeTokenizer(writeModel(join(cwd, "repo"), model, { shards: 12 })),
        { hashes: false },
      );
      writeFile(cwd, "a.yaml", `model_repo: Org/Model\n${file}`);
      const { stdout } = await paddock(["check", "a.yaml"], { cwd, env });
      const manifest = (await paddock(["render", "a.yaml"], { cwd, env }))
        .stdout;
      expect(stdout).toMatch(says);
      expect(stdout).toContain(manifest);
      expect(parse(manifest).spec.predictor.containers[0]).toMatchObject({
        args: expect.arrayContaining([`--tensor-parallel-size=${gpus}`]),
        resources: { limits: { "nvidia.com/gpu": String(gpus) } },
      });
    },
  );

  test("a model needs more GPUs when they are smaller", async () => {
    const operator = { clusters: { main: { gpu: { memory_gib: 24 } } } };
    expect(
      (await check(describeModel(MISTRAL_24B), { operator })).service.gpus,
    ).toBe(2);
  });

  test("the context length is rounded up, but never longer than the model's", async () => {
    const contextOf = async (context: number, file = "") =>
      (await check(describeModel({ ...DENSE, context }), { file })).service
        .context_tokens;
    const limits = (input: number) =>
      `max_input_tokens: ${input}\nmax_output_tokens: 64`;
    expect([
      await contextOf(131_072, limits(1024)),
      await contextOf(2048, limits(1024)),
      await contextOf(131_072, limits(8192)),
    ]).toEqual([8192, 2048, 16_384]);
  });

  test("experts that stay whole may keep their blocks", async () => {
    const model = describeModel({
      ...DENSE,
      mixture: { experts: 2, width: 128, denseLayers: 0 },
      keyValueHeads: 2,
    });
    const file = "quantization: fp8-block\nserving:\n  gpus: 2\n";
    await expect(check(model, { file })).rejects.toThrow(
      "Blocks of 128 do not divide",
    );
    expect(
      (
        await check(model, {
          file: `${file}  vllm_args: {enable-expert-parallel: true}`,
        })
      ).warnings,
    ).toEqual([]);
  });

  const packed = (tensors: Model["tensors"]) =>
    tensors.flatMap((tensor) => {
      const [rows = 0, columns = 0] = tensor.shape;
      const named = (end: string) => tensor.name.replace(/weight$/, end);
      return tensor.name.includes("_proj")
        ? [
            {
              name: named("qweight"),
              dtype: "I32",
              shape: [columns / 8, rows],
            },
            {
              name: named("scales"),
              dtype: "F16",
              shape: [columns / 128, rows],
            },
          ]
        : tensor;
    });

  test.each([{ group_size: 128 }, { weight_block_size: [128, 128] }])(
    "a source quantized with %j is not cut through a group",
    async (given) => {
      const model = {
        tensors: packed(small.tensors),
        config: {
          ...small.config,
          quantization_config: { quant_method: "gptq", ...given },
        },
      };
      await expect(
        check(model, { file: "serving: {gpus: 2}" }),
      ).rejects.toThrow(
        "groups of 128, which do not divide its width of 384 over 2 GPUs",
      );
    },
  );

  test("a tied head and a prediction layer are not counted", async () => {
    const { config, tensors } = describeModel({ ...DENSE, layers: 2 });
    const { model } = await check({
      config: {
        ...config,
        num_hidden_layers: 1,
        num_nextn_predict_layers: 1,
        tie_word_embeddings: true,
      },
      tensors,
    });
    expect(model.parameters).toBe(594_688 - 264 * 256);
  });

  test("a quantized source is sized as it is, with no warning unless a mode was asked for", async () => {
    const tensors = packed(small.tensors);
    const model = {
      config: {
        ...small.config,
        quantization_config: { quant_method: "auto-round", bits: 4 },
      },
      tensors,
    };
    expect(await check(model)).toMatchObject({
      model: { parameters: 594_688, prior_quantization: "auto-round" },
      weights: { recipe: { mode: "none" } },
      warnings: [],
    });
    expect(
      (await check(model, { file: "quantization: fp8" })).warnings,
    ).toEqual([expect.stringContaining("already quantized")]);
  });

  test.each([
    {
      shape: GLM_4_6,
      file: "quantization: none",
      says: /does not fit 8 GPUs of 80 GiB/,
    },
    {
      shape: GLM_4_6,
      file: "quantization: fp8-block",
      says: /Blocks of 128 do not divide .* over 8 GPUs/,
    },
    {
      shape: GLM_4_6,
      file: "quantization: {mode: w4a16, group_size: 128}\nserving: {gpus: 8}",
      says: /Groups of 128 .*down_proj.* over 8 GPUs/,
    },
    {
      shape: NEMO,
      file: "serving: {gpus: 3}",
      says: /cannot share the 32 attention heads/,
    },
    { shape: NEMO, file: "serving: {gpus: 16}", says: /a node has 8/ },
    {
      shape: NEMO,
      file: "max_input_tokens: 32768\nmax_output_tokens: 64",
      says: /need 32832 tokens, but .* has a context of 32768/,
    },
  ])("refuses $file", async ({ shape, file, says }) => {
    await expect(check(describeModel(shape), { file })).rejects.toMatchObject({
      fault: "input",
      message: expect.stringMatching(says),
    });
  });
});
