import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { MODES } from "#model/weights/recipe/recipe.ts";
import { transferSchema } from "#model/weights/recipe/transfer-limits.ts";
import {
  leaderboardSettingsSchema,
  retirementSettingsSchema,
} from "./arena-schema.ts";
import {
  clusterSchema,
  httpUrl,
  shortName,
  storeSchema,
} from "./cluster-schema.ts";
import {
  evaluationLimitsSchema,
  evaluationSettingsSchema,
} from "./evaluation-schema.ts";
import { gatewaySchema } from "./gateway-schema.ts";
import { IDLE_POLICY_FIELDS } from "./idle-schema.ts";
import { rewardModelSchema } from "./reward-schema.ts";
import { scoreSettingsSchema } from "./score-schema.ts";
import { limitsSchema } from "./stress-schema.ts";
import { DEFAULT_FLAGS, RESERVED_FLAGS, flagName } from "./vllm-flags.ts";

const allowedFlag = z
  .string(`a flag of vllm serve other than ${RESERVED_FLAGS.join(", ")}`)
  .refine(
    (flag) =>
      /^[a-z][a-z0-9-]*$/.test(flagName(flag)) &&
      !RESERVED_FLAGS.includes(flagName(flag)),
  );

const hubOwner = field.text(
  /^[\w.-]+$/,
  "a user or an organization on the Hub",
);

const policySchema = field.mapping({
  hub_owners: field
    .list(z.array(hubOwner, "a list of owners").min(1))
    .optional()
    .describe("Hub owners whose models may be submitted. Default: any."),
  sources: field
    .list(
      z
        .array(
          field.text(/^s3:\/\/[^/\s]/, "a prefix, such as s3://bucket/runs/"),
          "a list of at most 100 prefixes",
        )
        .max(100),
    )
    .default([])
    .describe(
      "Up to 100 prefixes of buckets from which a merged file may take a model, a base or a tokenizer.",
    ),
  max_gpus_per_submission: field.positiveInteger
    .optional()
    .describe("The GPU limit over all replicas. Default: no limit."),
  max_gpus: field.positiveInteger
    .optional()
    .describe(
      "The GPU limit over all clusters. A version that would exceed it waits. Default: no limit.",
    ),
  max_age_days: field.positiveNumber
    .optional()
    .describe(
      "Retires a version that has been deployed this long, unless it is pinned.",
    ),
  ...IDLE_POLICY_FIELDS,
  min_family_friendly_score: field.fraction
    .optional()
    .describe(
      "A version with a lower score is unranked, and is retired unless it is pinned.",
    ),
  vllm_args: field
    .list(z.array(allowedFlag, "a list of flags"))
    .default([...DEFAULT_FLAGS.keys()])
    .describe("The vLLM flags that a submission may set."),
  stress: field
    .mapping({
      min_requests: field.positiveInteger
        .default(1)
        .describe("The lowest stress.requests that a submission may set."),
      max_timeout_s: field.positiveNumber
        .default(600)
        .describe("The highest stress.timeout_s that a submission may set."),
      loads_live_services: field
        .boolean()
        .default(false)
        .describe(
          "Whether the load sweep may saturate a service that a deployed version shares.",
        ),
      limits: limitsSchema
        .prefault({})
        .describe("Gate limits that apply to every submission."),
    })
    .prefault({})
    .describe("The minimum requirements for every stress check."),
  evaluation: field
    .mapping({
      limits: evaluationLimitsSchema
        .prefault({})
        .describe("Gate limits that apply to every submission."),
    })
    .prefault({})
    .describe("The minimum requirements for every evaluation."),
});

const labels = field.list(
  z
    .array(field.text(/^[\w.:-]+$/, "a runner's label"), "a list of labels")
    .min(1),
);

const runnersSchema = field.mapping({
  upload: labels
    .default(["self-hosted", "gpu"])
    .describe("Labels of the runners that quantize and upload."),
  cluster: labels
    .default(["self-hosted", "paddock"])
    .describe(
      "Labels of the runners that can reach the clusters and services. They need no GPU.",
    ),
});

const pipelineSchema = field.mapping({
  state_branch: field
    .text(/^(?!.*\.\.)\w[\w./-]*$/, "the name of a branch")
    .optional()
    .describe(
      "Where records and manifests are committed. Default: the default branch.",
    ),
  max_parallel: field
    .integer({ min: 1, max: 256 })
    .default(4)
    .describe(
      "How many models one run works on at a time, and how many services a redeploy of many moves at a time.",
    ),
  poll_s: field.positiveNumber
    .default(10)
    .describe(
      "How often a job checks for a revert. Its other polling intervals and its heartbeats are derived from this.",
    ),
  claim_minutes: field.positiveNumber
    .default(360)
    .describe("How long a stage may take before another run takes it over."),
  tries: field.positiveInteger
    .default(3)
    .describe("The total number of tries when the platform causes a failure."),
  retry_minutes: field
    .number({ min: 0 })
    .default(5)
    .describe("The minimum wait before retrying a platform failure."),
  bot_login: field
    .text(/^\S+$/, "a GitHub login")
    .default("github-actions[bot]")
    .describe(
      "The GitHub account that posts Paddock's comments. Change it if the workflows use another token.",
    ),
});

export const settingsSchema = field
  .mapping({
    installation: shortName
      .default("default")
      .describe(
        "A label on the Kubernetes objects that Paddock may prune. Repositories that share a namespace need different names.",
      ),
    store: storeSchema
      .prefault({})
      .describe("Where weights are kept: a URL, or a mapping."),
    hub: field
      .mapping({
        endpoint: httpUrl
          .default("https://huggingface.co")
          .describe("The Hub or a mirror, unless HF_ENDPOINT names another."),
        organization: hubOwner
          .optional()
          .describe(
            "A Hub organization. Its repos of quantized models, such as <model>-FP8, are copied instead of quantizing again, if their origin matches.",
          ),
        publish: field
          .boolean()
          .default(false)
          .describe("Publishes quantized weights to hub.organization."),
        private: field
          .boolean()
          .default(true)
          .describe("Whether published repos are private."),
      })
      .refine(({ publish, organization }) => !publish || organization, {
        path: ["organization"],
        message: "the organization to publish in, because publish is true",
      })
      .prefault({})
      .describe("Where models are downloaded from and published to."),
    transfer: transferSchema
      .prefault({})
      .describe("How weights move from the Hub to the store."),
    quantization: field
      .choice(MODES)
      .default("fp8")
      .describe("The quantization mode for submissions that do not set one."),
    clusters: z
      .record(
        shortName,
        clusterSchema,
        "a mapping of names to at least one cluster",
      )
      .refine(
        (clusters) => Object.keys(clusters).length > 0,
        "a mapping of names to at least one cluster",
      )
      .prefault({ default: {} })
      .describe(
        "The clusters, by name. The first is the default. Nothing is deployed until at least one is listed.",
      ),
    policy: policySchema.prefault({}).describe("What submissions may ask for."),
    reward_models: z
      .record(
        field.text(/^[\w.-]+$/, "a name of letters, digits and hyphens"),
        rewardModelSchema,
        "a mapping of names to reward models",
      )
      .default({})
      .describe(
        "The models that rank candidates, by the name in a submission's reward_model. Without a match, the first candidate is used.",
      ),
    evaluation: evaluationSettingsSchema
      .prefault({})
      .describe("How versions are compared before they take traffic."),
    score: scoreSettingsSchema
      .prefault({})
      .describe("The family-friendly score."),
    leaderboard: leaderboardSettingsSchema
      .prefault({})
      .describe("Which submissions are ranked, and how ratings are shown."),
    retirement: retirementSettingsSchema
      .prefault({})
      .describe("When a model that loses its battles gives up its GPUs."),
    preview: field
      .mapping({
        required: field
          .boolean()
          .default(false)
          .describe(
            "Gives every pull request the status paddock/preview, so that a branch rule can require it.",
          ),
        minutes: field
          .number({ above: 0, max: 10_080 })
          .default(180)
          .describe("A preview with no result after this long is torn down."),
      })
      .prefault({})
      .describe("Trial deployments of a pull request before it is merged."),
    gc: field
      .mapping({
        grace_days: field
          .number({ min: 0, max: 36_500 })
          .default(7)
          .describe(
            "How long weights and unfinished uploads are kept after their last use.",
          ),
      })
      .prefault({})
      .describe("Garbage collection of unused weights."),
    gateway: gatewaySchema,
    runners: runnersSchema
      .prefault({})
      .describe("The labels of the runners for each kind of job."),
    pipeline: pipelineSchema
      .prefault({})
      .describe("State, retries and timing of runs."),
  })
  .superRefine((settings, context) => {
    const { evaluation, policy, reward_models, gateway, clusters } = settings;
    const { judge } = evaluation;
    const refuse = (path: string[], message: string): void =>
      context.addIssue({ code: "custom", path, message });
    if (gateway.cluster && !Object.hasOwn(clusters, gateway.cluster)) {
      refuse(["gateway", "cluster"], "a name in clusters");
    }
    const name = judge?.reward_model;
    if (name !== undefined && !Object.hasOwn(reward_models, name)) {
      refuse(
        ["evaluation", "judge", "reward_model"],
        "a name in reward_models",
      );
    }
    if (!judge && policy.evaluation.limits.min_win_rate !== undefined) {
      refuse(
        ["policy", "evaluation", "limits", "min_win_rate"],
        "left out until evaluation.judge is set",
      );
    }
  });

export type Settings = z.infer<typeof settingsSchema>;
