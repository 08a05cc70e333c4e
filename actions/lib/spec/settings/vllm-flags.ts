import { z } from "zod";
import { boolean, integer, number } from "#base/documents/fields.ts";

/** Flags that only Paddock may set. They include trust-remote-code, so a model's own code never runs. */
export const RESERVED_FLAGS = [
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

/** The flags that a submission may set by default, each with the schema of its value. */
export const DEFAULT_FLAGS = new Map<string, z.ZodType>([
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

/** `--max_num_seqs` and `max-num-seqs` are the same flag. */
export function flagName(given: string): string {
  return given.replace(/^-+/, "").replaceAll("_", "-");
}
