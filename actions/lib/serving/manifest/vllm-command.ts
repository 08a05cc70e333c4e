import * as z from "zod";
import {
  boolean,
  integer,
  number,
  toBoolean,
} from "../../base/documents/fields.ts";
import { MOST_STOP_WORDS } from "../../spec/submission/schema.ts";
import type { Service } from "./service.ts";

/** The flags that Paddock decides, and a submission therefore cannot. A model's own code is never run. */
export const OWN_FLAGS = [
  "model",
  "host",
  "port",
  "served-model-name",
  "tensor-parallel-size",
  "max-model-len",
  "generation-config",
  "load-format",
  "trust-remote-code",
];

/** The flags that a submission may set unless the operator says otherwise, and their values. */
export const USUAL_FLAGS = new Map<string, z.ZodType>([
  [
    "dtype",
    z.enum(
      ["auto", "bfloat16", "float", "float16", "float32", "half"],
      "auto, bfloat16, float16 or float32",
    ),
  ],
  ["enable-expert-parallel", boolean()],
  ["enforce-eager", boolean()],
  ["gpu-memory-utilization", number({ above: 0, max: 1 })],
  [
    "kv-cache-dtype",
    z.string("the name of a dtype, such as auto or fp8").regex(/^[a-z]\w+$/),
  ],
  ["max-num-batched-tokens", integer({ min: 1 })],
  ["max-num-seqs", integer({ min: 1 })],
]);

export const VLLM_ENVIRONMENT = {
  // vLLM refuses more than four by default.
  VLLM_MAX_STOP_STRINGS: String(MOST_STOP_WORDS),
  VLLM_NO_USAGE_STATS: "1",
  HF_HUB_OFFLINE: "1",
};

/** `--max_num_seqs` and `max-num-seqs` are one flag. */
export function flagName(given: string): string {
  return given.replace(/^-+/, "").replaceAll("_", "-");
}

/** A value is joined to its flag, so that it can never be read as a flag of its own. */
export function flagArguments(flags: Record<string, string>): string[] {
  const list = Object.entries(flags).map(([key, value]) => {
    const isOn = toBoolean(value);
    if (typeof isOn === "boolean") {
      return `--${isOn ? "" : "no-"}${flagName(key)}`;
    }
    return `--${flagName(key)}=${value}`;
  });
  return list.toSorted();
}

/** What follows `vllm serve`, in a pod and on this machine alike. */
export function vllmArguments(
  service: Service,
  place: { folder: string; host: string; port: number },
): string[] {
  return [
    place.folder,
    `--host=${place.host}`,
    `--port=${place.port}`,
    `--served-model-name=${service.name}`,
    `--tensor-parallel-size=${service.gpus}`,
    `--max-model-len=${service.context_tokens}`,
    // Otherwise the model's generation_config.json adds sampling that no submission asked for.
    "--generation-config=vllm",
    ...service.vllm_args,
  ];
}
