// What a model's answers depend on, beside its weights and the request.

import { omit, pick } from "es-toolkit";
import { withModelDefaults } from "#spec/submission/defaults.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Service } from "../manifest/service.ts";
import { flagArguments } from "../manifest/vllm-command.ts";
import type { Served } from "../replies/profile.ts";
import { shortDigestOf } from "./sets.ts";

/** These decide only how much work is done at once, and where. Any other flag may change the answers. */
const SCHEDULING =
  /^--(no-)?(enforce-eager|gpu-memory-utilization|max-num-seqs|max-num-batched-tokens|enable-(expert-parallel|prefix-caching|chunked-prefill))(=|$)/;

function withoutScheduling(flags: readonly string[]): string[] {
  return flags.filter((flag) => !SCHEDULING.test(flag));
}

/** A digest of the engine, its image, its context, its flags and any shared adapter. */
export function setupOf(
  { image, context_tokens, vllm_args }: Service,
  engine = "vllm",
  adapter?: { name: string },
): string {
  return shortDigestOf([
    engine,
    image,
    context_tokens,
    withoutScheduling(vllm_args),
    ...(adapter ? [adapter.name] : []),
  ]);
}

/** A digest of the formatter, and of the parameters that matter at temperature 0. */
export function promptingOf({
  submission,
  model_defaults,
}: Pick<Served, "submission" | "model_defaults">): string {
  const { formatter, generation_params: params } = withModelDefaults(
    submission,
    model_defaults,
  );
  return shortDigestOf([
    formatter,
    submission.thinking,
    omit(params, ["temperature", "top_p", "top_k", "min_p", "best_of"]),
  ]);
}

/** True if an edit from one `serving` section to the other may change the model's answers. */
export function changesAnswers(
  ...both: [ModelSubmission, ModelSubmission]
): boolean {
  const [before, after] = both.map(({ serving }) =>
    shortDigestOf([
      pick(serving, ["context", "tool_parser", "reasoning_parser"]),
      withoutScheduling(flagArguments(serving.vllm_args)),
    ]),
  );
  return before !== after;
}
