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
import { gatewaySchema } from "./gateway-schema.ts";
import { rewardModelSchema } from "./reward-schema.ts";
import { scoreSettingsSchema } from "./score-schema.ts";
import { limitsSchema } from "./stress-schema.ts";
import { OWN_FLAGS, USUAL_FLAGS, flagName } from "./vllm-flags.ts";

const allowedFlag = z
  .string(`a flag of vllm serve other than ${OWN_FLAGS.join(", ")}`)
  .refine(
    (flag) =>
      /^[a-z][a-z0-9-]*$/.test(flagName(flag)) &&
      !OWN_FLAGS.includes(flagName(flag)),
  );

const hubOwner = field.text(
  /^[\w.-]+$/,
  "a user or an organization on the Hub",
);

const policySchema = field.mapping({
  hub_owners: field
    .list(z.array(hubOwner, "a list of owners").min(1))
    .optional()
    .describe("Whose Hub repos may be submitted. Default: anyone's."),
  max_gpus_per_submission: field.positiveInteger
    .optional()
    .describe("Over all its replicas. Default: no limit."),
  max_gpus: field.positiveInteger
    .optional()
    .describe("Over all clusters. What exceeds it waits. Default: no limit."),
  max_age_days: field.positiveNumber
    .optional()
    .describe(
      "Retires a version that has been deployed this long, unless it is pinned.",
    ),
  min_family_friendly_score: field.fraction
    .optional()
    .describe(
      "A version that scores less is ineligible, and is retired unless it is pinned.",
    ),
  vllm_args: field
    .list(z.array(allowedFlag, "a list of flags"))
    .default([...USUAL_FLAGS.keys()])
    .describe("The flags that a submission may set."),
  stress: field
    .mapping({
      min_requests: field.positiveInteger
        .default(1)
        .describe("The shortest round that a submission may ask for."),
      max_timeout_s: field.positiveNumber
        .default(600)
        .describe("The longest timeout that it may ask for."),
      loads_live_services: field
        .boolean()
        .default(true)
        .describe(
          "Whether the sweep may saturate a service that a deployed version shares.",
        ),
      limits: limitsSchema
        .prefault({})
        .describe("The gate of every submission."),
    })
    .prefault({})
    .describe("The loosest stress check."),
});

const labels = field.list(
  z
    .array(field.text(/^[\w.:-]+$/, "a runner's label"), "a list of labels")
    .min(1),
);

const runnersSchema = field.mapping({
  upload: labels
    .default(["self-hosted", "gpu"])
    .describe("Quantize and upload."),
  cluster: labels
    .default(["self-hosted", "paddock"])
    .describe("Reach the clusters and the services. They need no GPU."),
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
    .describe("Models that one run works on at a time."),
  poll_s: field.positiveNumber
    .default(10)
    .describe(
      "How often a job looks for a revert. Its other waits and its heartbeat go by this too.",
    ),
  claim_minutes: field.positiveNumber
    .default(360)
    .describe("How long a stage may take before another run takes it over."),
  tries: field.positiveInteger
    .default(3)
    .describe("Tries in all, where the platform is at fault."),
  retry_minutes: field
    .number({ min: 0 })
    .default(5)
    .describe("The least pause between those tries."),
  bot_login: field
    .text(/^\S+$/, "a GitHub login")
    .default("github-actions[bot]")
    .describe(
      "Whose comments are Paddock's. Change it with the workflows' token.",
    ),
});

export const settingsSchema = field.mapping({
  installation: shortName
    .default("default")
    .describe(
      "Labels what Paddock may prune. Repositories that share a namespace need different names.",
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
          "Its -FP8 and -W4A16 repos are copied where their origin matches.",
        ),
      publish: field
        .boolean()
        .default(false)
        .describe("Publishes quantized weights in that organization."),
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
    .describe("Where models come from, and quantized ones go."),
  transfer: transferSchema
    .prefault({})
    .describe("How weights move from the Hub to the store."),
  quantization: field
    .choice(MODES)
    .default("fp8")
    .describe("The mode of submissions that name none."),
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
      "Where services run, by name. The first is the default. Nothing is deployed until one is named.",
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
      "What ranks candidates, by the name that submissions give. Without one, the first is used.",
    ),
  score: scoreSettingsSchema
    .prefault({})
    .describe("The family-friendly score."),
  leaderboard: leaderboardSettingsSchema
    .prefault({})
    .describe("What is ranked."),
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
        .describe("A preview that has no result by then is torn down."),
    })
    .prefault({})
    .describe("Trials before the merge."),
  gc: field
    .mapping({
      grace_days: field
        .number({ min: 0, max: 36_500 })
        .default(7)
        .describe(
          "How long weights and open uploads stay after their last use.",
        ),
    })
    .prefault({})
    .describe("Deleting weights that nothing needs."),
  gateway: gatewaySchema,
  runners: runnersSchema
    .prefault({})
    .describe("The labels of the runners for each kind of job."),
  pipeline: pipelineSchema.prefault({}).describe("How runs go."),
});

export type Settings = z.infer<typeof settingsSchema>;
