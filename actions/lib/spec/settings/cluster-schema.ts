import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { POD_FIELDS } from "./pod-schema.ts";

/** The version whose flags and request fields Paddock is checked against. */
const VLLM_VERSION = "0.32.0";
const IMAGES = {
  nvidia: `vllm/vllm-openai:v${VLLM_VERSION}`,
  amd: `vllm/vllm-openai-rocm:v${VLLM_VERSION}`,
};

/** Limited to 30 characters, so that with the shortest service name it fits KServe's limit of 52. */
export const shortName = field.text(
  /^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$/,
  "a name of at most 30 lower-case letters, digits and hyphens",
);

export const httpUrl = field.text(
  /^https?:\/\/[^\s@]+$/,
  "an http or https URL",
);

export const servedModelName = field
  .text(/^.+$/, "the name of a model")
  .optional()
  .describe("The model name to send in requests to this server.");

export const image = field.text(/^\S+$/, "the name of a container image");

export const storeSchema = field.mapping(
  {
    url: field
      .text(
        /^s3:\/\/[a-z0-9][a-z0-9.-]+(\/[\w.-]+)*\/*$/,
        "an s3://bucket/prefix URL",
      )
      .default("s3://paddock-weights")
      .describe("Weights are kept under this prefix."),
    endpoint: httpUrl
      .optional()
      .describe(
        "The URL of a store other than AWS. Default: AWS_ENDPOINT_URL.",
      ),
    region: field
      .text(/^[\w-]+$/, "the name of a region")
      .optional()
      .describe("The bucket's region. Default: AWS_REGION."),
    addressing: field
      .choice(["path", "virtual-hosted"])
      .optional()
      .describe(
        "Whether the bucket's name goes in the path or in the host name. Default: path if there is an endpoint, else virtual-hosted.",
      ),
    role_arn: field
      .text(/^arn:\S{16,2044}$/, "the ARN of an IAM role")
      .optional()
      .describe(
        "The IAM role that a job assumes with its OIDC token. Default: the AWS_* variables.",
      ),
  },
  { shorthand: "url" },
);

const gpuSchema = field.mapping({
  vendor: field
    .choice(["nvidia", "amd"])
    .default("nvidia")
    .describe("Selects the GPU resource that pods request."),
  memory_gib: field.positiveNumber
    .default(80)
    .describe("The memory of one GPU."),
  cost_per_hour: field
    .number({ min: 0 })
    .optional()
    .describe("The hourly price of one GPU, in your currency."),
  per_node: field
    .integer({ min: 1, max: 64 })
    .default(8)
    .describe("The most GPUs that one pod can have."),
});

const fieldsSchema = field.mapping({
  context: field
    .text(/^.+$/, "the name of a context")
    .optional()
    .describe("The kubeconfig context. Default: the current context."),
  oidc_audience: field
    .text(
      /^\S{1,255}$/,
      "an audience of at most 255 characters, without spaces",
    )
    .optional()
    .describe(
      "Jobs sign in to the API server with an OIDC token for this audience. Default: the kubeconfig's user.",
    ),
  namespace: shortName
    .default("paddock")
    .describe("Where services are created."),
  platform: field
    .choice(["kserve", "deployment"])
    .default("kserve")
    .describe("An InferenceService, or a plain Deployment and Service."),
  applied_by: field
    .choice(["paddock", "argocd", "flux"])
    .default("paddock")
    .describe(
      "The tool that applies and prunes this cluster's manifests. With Argo CD or Flux, Paddock only waits.",
    ),
  endpoint: field
    .text(
      /^(internal|ingress|https?:\/\/(?=.*\{name\})[^\s@]*)$/,
      "internal, ingress, or a URL with {name} in it",
    )
    .default("internal")
    .describe(
      "How runners reach a service: internal, ingress (KServe's), or a URL with {name} and {namespace}.",
    ),
  image: image
    .optional()
    .describe(
      `The vLLM image. Default: ${IMAGES.nvidia}, or ${IMAGES.amd} for AMD's GPUs.`,
    ),
  store: storeSchema
    .optional()
    .describe("A bucket for this cluster only. Default: the shared store."),
  loader: field
    .choice(["initializer", "streamer"])
    .default("initializer")
    .describe(
      "initializer copies the weights to the pod's disk first. With streamer, vLLM streams them.",
    ),
  initializer_from: field
    .choice(["paddock", "kserve"])
    .optional()
    .describe(
      "Who adds the container that copies the weights. Paddock sizes it for the model. KServe uses its own image, limits and credentials. Default: paddock.",
    ),
  initializer_image: image
    .default("kserve/storage-initializer:v0.20.0")
    .describe("The image that copies the weights, unless KServe adds it."),
  adapter_disk_gib: field
    .number({ above: 0, max: 4096 })
    .default(20)
    .describe(
      "The disk that a pod keeps for shared adapters. Those that no longer fit get another service.",
    ),
  service_account: shortName
    .default("paddock-weights")
    .describe(
      "The pods' service account, which may have a cloud role that reads the store.",
    ),
  store_secret: shortName
    .default("paddock-store")
    .describe("A Secret of AWS variables, with which pods read the weights."),
  node_selector: z
    .record(z.string(), z.string("text"), "a mapping of node labels to values")
    .default({})
    .describe("Labels of the nodes that have this kind of GPU."),
  ...POD_FIELDS,
  gpu: gpuSchema.prefault({}).describe("The cluster's GPUs."),
  max_gpus: field.positiveInteger
    .optional()
    .describe("The most GPUs that services may use here. Default: no limit."),
  replace: field
    .boolean()
    .default(false)
    .describe(
      "Stops the old version before starting the new one, if there are too few GPUs for both.",
    ),
  start_timeout_s: field.positiveNumber
    .optional()
    .describe("The startup timeout. Default: based on the model's size."),
});

const checkedSchema = fieldsSchema.superRefine((cluster, context) => {
  const refuse = (name: string, message: string): void =>
    context.addIssue({ code: "custom", path: [name], message });
  if (cluster.gpu.vendor === "amd" && cluster.image === IMAGES.nvidia) {
    refuse("image", "a ROCm build of vLLM, because the GPUs are AMD's");
  }
  if (cluster.platform === "deployment" && cluster.endpoint === "ingress") {
    refuse(
      "endpoint",
      "internal or a URL with {name}, because a plain Deployment has no ingress of its own",
    );
  }
  if (
    cluster.platform === "deployment" &&
    cluster.initializer_from === "kserve"
  ) {
    refuse(
      "initializer_from",
      "paddock, because KServe does not manage a plain Deployment",
    );
  }
});

export const clusterSchema = checkedSchema.transform((cluster) => ({
  ...cluster,
  image: cluster.image ?? IMAGES[cluster.gpu.vendor],
}));

export type Cluster = z.infer<typeof clusterSchema>;
