// Checks a model that came quantized. vLLM starts on missing or stale scales, and answers with nothing.

import { InputError } from "#base/errors.ts";
import { groupBy } from "#base/grouping.ts";
import { type Checkpoint, tensorsOf } from "./checkpoint.ts";
import { isFloat } from "./dtypes.ts";

/** The values of quant_method that vLLM 0.32 loads. */
const LOADABLE =
  /^(awq|gptq|auto.?(awq|gptq|round)|(fbgemm_|deepseek_v4_)?fp8|fp_quant|modelopt|humming|compressed.tensors|experts_int8|quark|moe_wna16|torchao|inc|(gpt_oss_)?mxfp[48])/i;
const CODES = /\.(weight_packed|qweight)$/;

function checkScales(checkpoint: Checkpoint, method: string): void {
  const modules = groupBy(tensorsOf(checkpoint), ({ name }) =>
    name.replace(/\.\w+$/, ""),
  );
  for (const tensors of modules.values()) {
    const weight = tensors.find(
      ({ name }) => name.endsWith(".weight") || CODES.test(name),
    );
    if (weight === undefined) {
      continue;
    }
    const needsScale = weight.dtype.startsWith("F8") || CODES.test(weight.name);
    const hasScale = (pattern: RegExp): boolean =>
      tensors.some(({ name }) => pattern.test(name));
    const fault = needsScale
      ? !hasScale(/scale\w*$/) && "has no scale"
      : isFloat(weight.dtype) &&
        hasScale(/\.weight_scale\w*$/) &&
        `is ${weight.dtype}, yet has a scale`;
    if (fault) {
      throw new InputError(
        `${checkpoint.name} is declared quantized (${method}), but its tensor ${weight.name} ${fault}.`,
        {
          fix: "Submit the 16-bit model, saved without scales, or the quantizer's own output.",
        },
      );
    }
  }
}

/** An unknown method passes unless it `needsVllm`. */
export function verifyPrior(checkpoint: Checkpoint, needsVllm = false): void {
  const { name, prior: { method } = {} } = checkpoint;
  if (method === undefined) {
    return;
  }
  if (method === "bitsandbytes" || (needsVllm && !LOADABLE.test(method))) {
    throw new InputError(
      `${name} is quantized with ${method}, which vLLM cannot load.`,
      {
        fix: "Submit the 16-bit model. For a QLoRA run, submit the adapter, with the 16-bit model as its base_model.",
      },
    );
  }
  checkScales(checkpoint, method);
}
