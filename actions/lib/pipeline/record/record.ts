import * as z from "zod";
import { promptSchema } from "../../model/prompt/build-prompt.ts";
import { endpointSchema } from "../../serving/manifest/endpoint.ts";
import { serviceSchema } from "../../serving/manifest/service.ts";
import { scoreSchema } from "../../serving/score/result.ts";
import { stressResultSchema } from "../../serving/stress/result.ts";
import { submissionSchema } from "../../spec/submission/schema.ts";
import { resolveSubmission } from "../../spec/submission/submission.ts";
import { preflightSchema } from "./preflight-schema.ts";

export const STAGES = [
  "check",
  "upload",
  "render",
  "deploy",
  "stress",
] as const;
export type Stage = (typeof STAGES)[number];

/** A resolved submission is itself a valid file. */
const storedSubmission = submissionSchema.transform((fields, context) => {
  const submission = resolveSubmission(fields)?.submission;
  if (submission?.submission_type !== "basic") {
    context.addIssue("not the submission of a model");
    return z.NEVER;
  }
  return submission;
});

const failureSchema = z.object({
  stage: z.enum(STAGES),
  fault: z.enum(["input", "platform"]),
  message: z.string(),
  fix: z.string(),
  events: z.string().optional(),
  log: z.string().optional(),
});

/** The way of a version onto one service. */
const attemptSchema = z.object({
  submission: storedSubmission,
  /** Its place in the queue for GPUs. */
  started_at: z.iso.datetime(),
  /** Counts from 1, and rises where the platform failed it. */
  tries: z.int(),
  /** The stages that it has been through, in order. To pass `render` is to reserve GPUs. */
  stages: z.array(z.object({ stage: z.enum(STAGES), seconds: z.number() })),
  claim: z.object({ run: z.string(), expires_at: z.iso.datetime() }).optional(),
  weights: preflightSchema.shape.weights.optional(),
  service: serviceSchema.optional(),
  warnings: preflightSchema.shape.warnings,
  /** A short conversation through its formatter. */
  sample_prompt: promptSchema.optional(),
  weights_reused: z.boolean().optional(),
  /** The Hub repo that had them quantized already. */
  weights_copied_from: z.string().optional(),
  engine: endpointSchema.shape.engine.optional(),
  /** Present for as long as it holds a server. */
  endpoint: endpointSchema.optional(),
  stress: stressResultSchema.optional(),
  failure: failureSchema.optional(),
});

/** A commit that started or stopped a version. */
const changeSchema = z.object({
  effect: z.enum(["start", "stop"]),
  commit: z.string(),
  /** Null for a direct push, and absent until GitHub has been asked. */
  pull: z.object({ number: z.int(), author: z.string() }).nullable().optional(),
});

const common = z.object({
  format_version: z.literal(1),
  id: z.string(),
  /** The file that means this version. Succession follows it. */
  file: z.string(),
  fingerprint: z.string(),
  created_at: z.iso.datetime(),
  /** The run that was asked for this version, where no edit made it. */
  resubmitted_by: z.string().optional(),
  /** Present where it is no version, but a trial of `path` at a pull request's commit. */
  preview: z
    .object({
      pull: z.int(),
      head: z.string(),
      path: z.string(),
      run: z.string(),
      expires_at: z.iso.datetime(),
    })
    .optional(),
  /** Fixed by the first check. */
  model: preflightSchema.shape.model.optional(),
  ...attemptSchema.shape,
  /** Present while it is the one that serves its file, or is to come back as that. */
  deployed_at: z.iso.datetime().optional(),
  /** The way to another service, while the fields above stay those of the present one. */
  move: attemptSchema.optional(),
  /** Services that it has let go of. Their GPUs count as held until their pods are gone. */
  leaving: z.array(serviceSchema),
  /** The last try at putting its weights on the Hub. */
  publication: z
    .object({ repo: z.string(), failure: z.string().optional() })
    .optional(),
  /** Absent until it has been scored. It is never 0 for that. */
  score: scoreSchema.optional(),
  score_failure: z
    .object({ message: z.string(), tries: z.int(), at: z.iso.datetime() })
    .optional(),
  /** Its last retirement. */
  retired: z.object({ at: z.iso.datetime(), why: z.string() }).optional(),
  /** Its battles from before its last return, which gives it a new budget. Null until they have been counted. */
  battles_before: z.int().nullable().optional(),
  passed_checkpoint: z.boolean().optional(),
  changes: z.array(changeSchema),
  updated: z.object({ run: z.string(), at: z.iso.datetime() }).optional(),
});

/** What happened to one version of a submission. Only `applyEvent` changes it. */
export const recordSchema = z.discriminatedUnion("status", [
  common.extend({ status: z.literal("pending") }),
  common.extend({ status: z.literal("deployed") }),
  common.extend({ status: z.literal("failed"), failure: failureSchema }),
  common.extend({
    status: z.literal("inactive"),
    reason: z.enum(["paused", "retired", "replaced"]),
  }),
  common.extend({
    status: z.literal("torndown"),
    reason: z.enum([
      "removed",
      "replaced",
      "retired",
      "previewed",
      "expired",
      "withdrawn",
    ]),
  }),
]);

export type SubmissionRecord = z.infer<typeof recordSchema>;
export type Attempt = z.infer<typeof attemptSchema>;
export type Failure = z.infer<typeof failureSchema>;
export type Change = z.infer<typeof changeSchema>;
