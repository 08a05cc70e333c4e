import { compact } from "es-toolkit";
import { code, plain, table } from "#base/documents/markdown.ts";
import { formatBytes, formatParameters, plural } from "#base/format.ts";
import { pinsIn } from "#model/weights/adapter/gather.ts";
import { describeRecipe } from "#model/weights/recipe/recipe.ts";
import { parsersIn } from "#serving/manifest/parsers.ts";
import { costPerHour } from "#serving/manifest/service.ts";
import { SLOTS } from "#serving/manifest/shared-base.ts";
import { hasPodsService } from "#serving/manifest/traffic.ts";
import { SAMPLING, thinkingTokensOf } from "#serving/replies/request.ts";
import type { Score } from "#serving/score/result.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { withModelDefaults } from "#spec/submission/defaults.ts";
import { describeReplicas } from "#spec/submission/replicas.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import { ineligibleReason } from "../planner/eligibility.ts";
import { idleMinutesOf } from "../planner/idle.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import type { Forecast } from "../stages/forecast.ts";

/** The `Preflight` fields are absent until the submission has passed the check. */
export interface ModelFacts extends Partial<Preflight> {
  submission: ModelSubmission;
  score?: Score;
  weights_reused?: boolean;
  weights_copied_from?: string;
  weights_parts?: number;
}

/** A table row, with its value as Markdown. A row without a value is left out. */
export type Fact = [name: string, value: string | undefined];

function describeWeights({
  model,
  weights,
  weights_reused,
  weights_copied_from: repo,
  weights_parts: parts,
}: ModelFacts): string | undefined {
  if (model === undefined || weights === undefined) {
    return undefined;
  }
  const copied = repo ? `, copied from ${code(repo)}` : "";
  const shared = parts ? `, in ${parts} parts, of which the last is timed` : "";
  const stored = weights_reused ? ", already stored" : copied + shared;
  if (weights.recipe.mode === "none") {
    const form = model.prior_quantization
      ? `${plain(model.prior_quantization)}, unchanged`
      : "not quantized";
    return `${form}: ${formatBytes(weights.bytes)}${stored}`;
  }
  return `${describeRecipe(weights.recipe)}: ${formatBytes(model.bytes)} → ${formatBytes(weights.bytes)}${stored}`;
}

function describeIdling(minutes: number): string | undefined {
  if (minutes === 0) {
    return "once it has been measured";
  }
  return minutes < Infinity
    ? `after ${plural(minutes, "minute")} without a request`
    : undefined;
}

/** The facts that follow from the operator's settings. */
export function operatorFacts(
  { submission, service, score }: ModelFacts,
  settings: Settings,
): Fact[] {
  const cost = service && costPerHour(service, settings);
  const reason = ineligibleReason({ ...submission, score }, settings);
  return [
    ["Cluster", service && code(service.cluster)],
    ["Cost", cost === undefined ? undefined : `${cost.toFixed(2)} an hour`],
    ["Goes idle", describeIdling(idleMinutesOf(submission, settings))],
    ["Leaderboard", reason ? `ineligible: ${code(reason)}` : "eligible"],
  ];
}

/** How the version is prompted and sampled, and what an app can ask of it. */
export function replyFacts({
  submission,
  model_defaults,
  service,
}: Forecast): Fact[] {
  const { formatter, generation_params: params } = withModelDefaults(
    submission,
    model_defaults,
  );
  const { tool_parser, reasoning_parser } = parsersIn(service.vllm_args);
  const {
    max_input_tokens: input,
    max_output_tokens: output,
    stopping_words: stops,
  } = params;
  const isOwn = "preset" in formatter;
  const sampling = [...SAMPLING, "best_of" as const].flatMap((name) => {
    const isModels =
      name in model_defaults.sampling &&
      !(name in submission.generation_params);
    const value = params[name];
    return value || name === "temperature"
      ? `${code(name)} ${value}${isModels ? " (the model's)" : ""}`
      : [];
  });
  const cuts = compact([
    input && `prompts at ${input} tokens`,
    output && `replies at ${output} tokens`,
    submission.thinking &&
      thinkingTokensOf(params) &&
      `thinking at ${thinkingTokensOf(params)} tokens`,
    stops.length > 0 &&
      `replies at ${stops.map((word) => code(JSON.stringify(word))).join(", ")}`,
  ]);
  const forcedOnly = model_defaults.template?.reads_tools
    ? ""
    : ", for forced calls only: the template ignores tools";
  return [
    ["Formatter", isOwn ? "the model's own template" : "five templates"],
    ["Sampling", sampling.join(", ")],
    [
      "Cuts",
      cuts.join("; ") || "nothing. A prompt past the context is refused",
    ],
    [
      "Tool parser",
      tool_parser && isOwn
        ? code(tool_parser) + forcedOnly
        : "none, so tools are refused",
    ],
    ["Reasoning parser", reasoning_parser ? code(reasoning_parser) : "none"],
  ];
}

export function factsTable(facts: ModelFacts, more: readonly Fact[]): string {
  const { submission, model, adapter, service } = facts;
  const path = [submission.model_repo, submission.subfolder]
    .filter(Boolean)
    .join("/");
  const replicas =
    service && hasPodsService(service) ? ` × ${describeReplicas(service)}` : "";
  const rows: Fact[] = [
    [
      "Model",
      `${code(path)} at ${code(model?.commit.slice(0, 7) ?? submission.revision)}`,
    ],
    [
      "Base",
      model?.base &&
        `${code(model.base)} at ${code(pinsIn(model.commit).base?.slice(0, 7) ?? "")}`,
    ],
    ["Name", submission.model_name && code(submission.model_name)],
    ["Developer", submission.developer_uid && code(submission.developer_uid)],
    [
      "Architecture",
      model &&
        `${code(model.architecture)}, ${formatParameters(model.parameters)} parameters`,
    ],
    [adapter ? "The base's weights" : "Weights", describeWeights(facts)],
    [
      "Adapter",
      adapter &&
        `shared: rank ${adapter.rank}, ${formatBytes(adapter.bytes)}, in one of ${SLOTS} slots of rank ${service?.adapters?.rank}`,
    ],
    ["Service", service && code(service.name)],
    [
      "Sized for",
      service &&
        `${plural(service.gpus, "GPU")}${replicas}, ${service.context_tokens} tokens of context`,
    ],
    ...more,
  ];
  return table(rows.flatMap(([name, value]) => (value ? [[name, value]] : [])));
}
