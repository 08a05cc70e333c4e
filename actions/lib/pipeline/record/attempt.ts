// One attempt to run a version on a service: what is known of it, and its task.
import { z } from "zod";
import { promptSchema } from "#model/prompt/build-prompt.ts";
import { modelDefaultsSchema } from "#model/prompt/model-defaults.ts";
import { evaluationResultSchema } from "#serving/evaluation/result.ts";
import { changesAnswers } from "#serving/evaluation/setup.ts";
import { type Endpoint, endpointSchema } from "#serving/manifest/endpoint.ts";
import { serviceSchema } from "#serving/manifest/service.ts";
import { stressResultSchema } from "#serving/stress/result.ts";
import { submissionSchema } from "#spec/submission/schema.ts";
import {
  type ModelSubmission,
  resolveSubmission,
} from "#spec/submission/submission.ts";
import { preflightSchema } from "./preflight-schema.ts";
import { sourceSchema } from "./source.ts";
import { STAGE_NAMES, type Stage } from "./stages.ts";

/** A resolved submission is also a valid submission file, so the same schema parses it. */
const storedSubmission = submissionSchema.transform((fields, context) => {
  const submission = resolveSubmission(fields)?.submission;
  if (submission?.submission_type !== "basic") {
    context.addIssue("not the submission of a model");
    return z.NEVER;
  }
  return submission;
});

const failureSchema = z.object({
  stage: z.enum(STAGE_NAMES),
  fault: z.enum(["input", "platform"]),
  message: z.string(),
  fix: z.string(),
  events: z.string().optional(),
  log: z.string().optional(),
});

/** What the stages produce. */
const resultsSchema = z.object({
  /** Kept when the version starts afresh, because it pins the version's recipe. */
  weights: preflightSchema.shape.weights.optional(),
  adapter: preflightSchema.shape.adapter,
  service: serviceSchema.optional(),
  warnings: preflightSchema.shape.warnings,
  /** What the model gives where the submission leaves a value out. */
  model_defaults: modelDefaultsSchema.optional(),
  /** A short conversation, as the submission's formatter writes it. */
  sample_prompt: promptSchema.optional(),
  weights_reused: z.boolean().optional(),
  /** The Hub repo or the store that already had these weights. */
  weights_copied_from: z.string().optional(),
  /** How many runners shared the upload. The stage's seconds are then those of the last to finish. */
  weights_parts: z.int().optional(),
  engine: endpointSchema.shape.engine.optional(),
  /** Set while the attempt has a running server. */
  endpoint: endpointSchema.optional(),
  stress: stressResultSchema.optional(),
  source: sourceSchema.optional(),
  evaluation: evaluationResultSchema.optional(),
});

export const attemptSchema = z.object({
  submission: storedSubmission,
  /** Decides the attempt's place in the queue for GPUs. */
  started_at: z.iso.datetime(),
  /** Counts from 1, and rises with each retry after a platform fault. */
  tries: z.int(),
  /** The stages that are left. The first is the attempt's task, which `tries`, `claim` and `failure` are about. */
  todo: z.array(z.enum(STAGE_NAMES)),
  /** Set once the service has been scaled in place: how many replicas the stress check had. */
  measured_replicas: z.int().optional(),
  /** Set on a move during which `evaluation` was edited. The version is evaluated once it has moved. */
  is_evaluation_due: z.boolean().optional(),
  /** How long each stage took when it last ran. */
  stages: z.array(
    z.object({ stage: z.enum(STAGE_NAMES), seconds: z.number() }),
  ),
  /** The run that is working on the attempt. */
  claim: z.object({ run: z.string(), expires_at: z.iso.datetime() }).optional(),
  ...resultsSchema.shape,
  failure: failureSchema.optional(),
});

export type Attempt = z.infer<typeof attemptSchema>;
export type StageResults = z.infer<typeof resultsSchema>;
export type Failure = z.infer<typeof failureSchema>;

/** A version is evaluated only until it has passed once, so no judge can hold up a move, unless that may change its answers. */
export function newAttempt(
  submission: ModelSubmission,
  started_at: string,
  earlier?: Pick<
    Attempt,
    "todo" | "evaluation" | "submission" | "is_evaluation_due"
  >,
): Attempt {
  const evaluates =
    !earlier ||
    earlier.todo.includes("evaluate") ||
    changesAnswers(earlier.submission, submission);
  return {
    submission,
    started_at,
    tries: 1,
    todo: STAGE_NAMES.filter((stage) => evaluates || stage !== "evaluate"),
    is_evaluation_due: earlier?.is_evaluation_due,
    stages: [],
    warnings: [],
    evaluation: evaluates ? undefined : earlier?.evaluation,
  };
}

/** Where an attempt is asked on a running service. vLLM knows a shared adapter by its own name. */
export function endpointOf(
  { adapter }: Pick<Attempt, "adapter">,
  endpoint: Endpoint | undefined,
): Endpoint | undefined {
  return adapter && endpoint ? { ...endpoint, model: adapter.name } : endpoint;
}

export function hasPassed({ todo }: Attempt, stage: Stage): boolean {
  return !todo.includes(stage);
}

/** True if the attempt changes, or has changed, only the number of replicas. */
export function isScaled(attempt: Attempt | undefined): boolean {
  return attempt?.measured_replicas !== undefined;
}
