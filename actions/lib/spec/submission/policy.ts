import {
  type Finding,
  errorAt,
  quote,
  warningAt,
} from "#base/documents/problem.ts";
import { closestName } from "#base/documents/suggest.ts";
import {
  parseModelReference,
  sourceOf,
  sourcesIn,
} from "#model/weights/checkpoint/model-reference.ts";
import { EVALUATION_LIMITS } from "../settings/evaluation-schema.ts";
import { isWithin } from "../settings/limits.ts";
import type { Settings } from "../settings/schema.ts";
import { LIMIT_NAMES } from "../settings/stress-schema.ts";
import { DEFAULT_FLAGS, flagName } from "../settings/vllm-flags.ts";
import { replicaFieldsOf } from "./replicas.ts";
import type { SubmissionFields } from "./schema.ts";

function adviceFor(given: string, known: readonly string[]): string {
  const closest = closestName(given, known);
  return closest
    ? `did you mean ${closest}?`
    : `paddock.yaml has ${known.join(", ") || "none"}`;
}

/** Why `policy.hub_owners` forbids a source, if it does. */
export function ownerRefusal(
  source: string,
  { hub_owners: owners }: Settings["policy"],
): string | undefined {
  const repo = parseModelReference(source)?.model_repo;
  const [owner] =
    repo !== undefined && sourceOf(repo).isOnHub ? repo.split("/") : [];
  const isOwner = (name: string): boolean =>
    name.toLowerCase() === owner?.toLowerCase();
  return owner && owners && !owners.some(isOwner)
    ? `the operator's policy allows models from ${owners.join(", ")}, not from ${owner}`
    : undefined;
}

function* checkLimits<Name extends string>(
  section: string,
  names: readonly Name[],
  requested: Partial<Record<Name, number>>,
  required: Partial<Record<Name, number>>,
): Iterable<Finding> {
  for (const name of names) {
    const [own, limit] = [requested[name], required[name]];
    if (own !== undefined && !isWithin(name, own, limit ?? own)) {
      yield errorAt(
        [section, "limits", name],
        `the operator's policy has ${name}: ${limit}; set a stricter limit, or remove this line`,
      );
    }
  }
}

/** Checks a submission against the policy, clusters and reward models in paddock.yaml. */
export function* checkPolicy(
  fields: SubmissionFields,
  { clusters, policy, reward_models, gateway }: Settings,
): Iterable<Finding> {
  const { serving, stress, evaluation, reward_model } = fields;
  for (const { field, text } of sourcesIn(fields)) {
    const refusal = ownerRefusal(text, policy);
    if (refusal) {
      yield errorAt([field], `${refusal}; copy the model to an allowed owner`);
    }
  }

  const { cluster } = serving;
  if (cluster !== undefined && !Object.hasOwn(clusters, cluster)) {
    yield errorAt(
      ["serving", "cluster"],
      `there is no cluster ${quote(cluster)}; ${adviceFor(cluster, Object.keys(clusters))}`,
    );
  }

  const { replicas, scaling } = replicaFieldsOf(serving.replicas);
  const place = cluster ?? Object.keys(clusters)[0];
  if (scaling && scaling.min > replicas) {
    yield errorAt(["serving", "replicas"], "min is over max; lower it");
  }
  if (scaling && place !== gateway.cluster) {
    yield errorAt(
      ["serving", "replicas"],
      `a range follows the demand at the gateway, which Paddock does not deploy in ${place}; give a number, or ${gateway.cluster ? `set serving.cluster to ${gateway.cluster}` : "set gateway.cluster in paddock.yaml"}`,
    );
  }

  const allowed = policy.vllm_args.map(flagName);
  const seen = new Set<string>();
  for (const [key, value] of Object.entries(serving.vllm_args)) {
    const flag = flagName(key);
    const path = ["serving", "vllm_args", key];
    if (!allowed.includes(flag)) {
      const message = `the vLLM flag ${quote(flag)} is not allowed; ${adviceFor(flag, allowed)}`;
      yield { ...errorAt(path, message), atKey: true };
    } else if (seen.has(flag)) {
      const message = `the vLLM flag ${flag} is given twice; keep one of them`;
      yield { ...errorAt(path, message), atKey: true };
    }
    const expectation =
      DEFAULT_FLAGS.get(flag)?.safeParse(value).error?.issues[0]?.message;
    if (expectation !== undefined) {
      const message = `${flag} is ${quote(value)}, but must be ${expectation}`;
      yield errorAt(path, message);
    }
    seen.add(flag);
  }

  const { min_requests, max_timeout_s } = policy.stress;
  if (stress.requests < min_requests) {
    yield errorAt(
      ["stress", "requests"],
      `the operator's policy requires stress.requests of at least ${min_requests}; raise it`,
    );
  }
  if (stress.timeout_s > max_timeout_s) {
    yield errorAt(
      ["stress", "timeout_s"],
      `the operator's policy requires stress.timeout_s of at most ${max_timeout_s}; lower it`,
    );
  }
  yield* checkLimits(
    "stress",
    LIMIT_NAMES,
    stress.limits,
    policy.stress.limits,
  );
  const required = policy.evaluation.limits;
  yield* checkLimits(
    "evaluation",
    EVALUATION_LIMITS,
    evaluation?.limits ?? {},
    required,
  );
  if (evaluation?.limits.may_regress && required.may_regress === false) {
    yield errorAt(
      ["evaluation", "limits", "may_regress"],
      "the operator's policy has may_regress: false; remove this line",
    );
  }
  if (
    (evaluation?.limits.min_pass_rate ?? required.min_pass_rate) !==
      undefined &&
    !evaluation?.cases
  ) {
    yield errorAt(
      ["evaluation"],
      `${required.min_pass_rate === undefined ? "this file" : "the operator's policy"} has min_pass_rate, which needs cases; set evaluation.cases`,
    );
  }
  if (
    evaluation?.mode === "none" &&
    Object.values(required).some((limit) => limit !== true)
  ) {
    yield errorAt(
      ["evaluation"],
      "the operator's policy has limits for the evaluation, so it cannot be turned off; remove this line",
    );
  }

  const rewards = Object.keys(reward_models);
  if (rewards.length > 0 && !rewards.includes(reward_model)) {
    yield warningAt(
      ["reward_model"],
      `there is no reward model ${quote(reward_model)}, so the first candidate is used; ${adviceFor(reward_model, rewards)}`,
    );
  }
}
