// Which method a model's w4a16 gets, and when another would serve it better.

import { omit, sumBy } from "es-toolkit";
import { formatAmount } from "#base/format.ts";
import { familyOf } from "../checkpoint/architectures.ts";
import { type Checkpoint, tensorsOf } from "../checkpoint/checkpoint.ts";
import { architectureOf } from "../checkpoint/model-config.ts";
import { isAmongExperts } from "../checkpoint/tensor-names.ts";
import type { Calibration } from "./calibration.ts";
import type { Engine } from "./engine-options.ts";
import type { QuantizationRequest, Recipe } from "./recipe.ts";

/** With fewer tokens of calibration, a method does worse than balanced. docs/performance.md has the measurements. */
const LEAST_TOKENS: Record<Engine["method"], number> = {
  rtn: Infinity,
  gptq: 32_768,
  signround: 8192,
  awq: 0,
};
const CHARACTERS_PER_TOKEN = 4;

/** transformers cannot load experts with zero points, and nor can some of vLLM's kernels. */
function hasExperts(checkpoint: Checkpoint): boolean {
  return tensorsOf(checkpoint).some(({ name }) => isAmongExperts(name));
}

/** Whether w4a16 is balanced by default. A family has folds only if a test proves them. */
function suitsBalanced(checkpoint: Checkpoint): boolean {
  return (
    familyOf(checkpoint.config)?.folds !== undefined && !hasExperts(checkpoint)
  );
}

export function chooseMethod(
  checkpoint: Checkpoint,
  { method, engine }: QuantizationRequest,
): { method?: "balanced"; engine?: Engine; warnings: string[] } {
  if (engine) {
    const fitting = hasExperts(checkpoint)
      ? omit(engine, ["zero_points"])
      : engine;
    return { engine: fitting, warnings: [] };
  }
  const suits = suitsBalanced(checkpoint);
  if (!(method ? method === "balanced" : suits)) {
    return { warnings: [] };
  }
  const warning = `The method balanced is untested on ${architectureOf(checkpoint.config)}. Few or none of its columns are rescaled, and not every engine loads experts with zero points.`;
  return { method: "balanced", warnings: suits ? [] : [warning] };
}

function tokensIn({ entries }: Calibration): number {
  const characters = sumBy(entries, (entry) =>
    "text" in entry
      ? entry.text.length
      : sumBy(entry.messages, ({ content }) => content.length),
  );
  return Math.round(characters / CHARACTERS_PER_TOKEN);
}

/** Warns where a Python engine is likely to do more damage than the default method. */
export function engineWarnings(
  checkpoint: Checkpoint,
  { mode, engine }: Recipe,
  calibration: Calibration | undefined,
): string[] {
  if (mode !== "w4a16" || !engine || !suitsBalanced(checkpoint)) {
    return [];
  }
  const { samples = 0, sample_tokens = 0 } = engine.calibration ?? {};
  const tokens = Math.min(
    samples * sample_tokens,
    calibration ? tokensIn(calibration) : 0,
  );
  const least = LEAST_TOKENS[engine.method];
  const advice = calibration
    ? `Give it at least ${formatAmount(least)} tokens, or remove the engine and the calibration.`
    : "Remove the engine.";
  const data = calibration ? `about ${formatAmount(tokens)} tokens of` : "no";
  return tokens < least
    ? [
        `With ${data} calibration, ${engine.name} is likely to do more damage than the default method, balanced. ${advice}`,
      ]
    : [];
}
