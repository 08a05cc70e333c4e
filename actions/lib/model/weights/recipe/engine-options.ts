// The Python engines, and their options in a submission.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";

export const ENGINES = ["native", "llm-compressor", "auto-round"] as const;
export const METHODS = ["rtn", "gptq", "awq"] as const;
const DEFAULT_ITERATIONS = 200;

export const calibrationSchema = field.mapping(
  {
    file: field
      .path()
      .describe("JSON Lines, each with a text or with chat messages."),
    samples: field
      .integer({ min: 1, max: 4096 })
      .default(256)
      .describe("The maximum number of samples to take from the file."),
    sample_tokens: field
      .integer({ min: 16, max: 32_768 })
      .default(1024)
      .describe("The length of a sample, in tokens."),
  },
  { shorthand: "file" },
);

/** A Python engine's part of a recipe. */
export const engineSchema = z.object({
  name: z.enum(["llm-compressor", "auto-round"]),
  method: z.enum([...METHODS, "signround"]),
  calibration: z
    .object({ sha256: z.string(), samples: z.int(), sample_tokens: z.int() })
    .optional(),
  iterations: z.int().optional(),
});

export type Engine = z.infer<typeof engineSchema>;

export interface EngineRequest {
  mode?: string;
  engine?: (typeof ENGINES)[number];
  method?: (typeof METHODS)[number];
  calibration?: z.infer<typeof calibrationSchema>;
  iterations?: number;
}

/** Yields each conflict between the options, as the field at fault and an error message. */
export function* engineConflicts(
  request: EngineRequest,
): Generator<[field: keyof EngineRequest, message: string]> {
  const { mode, engine = "native", method, calibration, iterations } = request;
  if (request.engine !== undefined && mode === "none") {
    yield ["engine", "the mode none uses no engine; remove it"];
    return;
  }
  if (method !== undefined && engine !== "llm-compressor") {
    yield [
      "method",
      "only the engine llm-compressor has methods; choose it, or remove the method",
    ];
  } else if (method === "rtn" && calibration) {
    yield [
      "calibration",
      "the method rtn uses no calibration; choose gptq or awq, or remove it",
    ];
  } else if (method !== undefined && method !== "rtn" && !calibration) {
    yield ["method", `${method} needs a calibration file; add one`];
  }
  if (calibration && engine === "native") {
    yield [
      "calibration",
      "the native engine uses no calibration; choose the engine llm-compressor or auto-round",
    ];
  } else if ((calibration ?? engine === "auto-round") && mode !== "w4a16") {
    yield [
      "engine",
      `${calibration ? "calibration" : engine} works only with the mode w4a16; choose that mode`,
    ];
  }
  if (iterations !== undefined && (engine !== "auto-round" || !calibration)) {
    yield [
      "iterations",
      "only auto-round with a calibration file has iterations; remove them",
    ];
  }
}

/** Returns undefined for the native engine. `sha256` is the hash of the calibration file's entries. */
export function resolveEngine(
  { engine: name = "native", method, calibration, iterations }: EngineRequest,
  sha256: string | undefined,
): Engine | undefined {
  if (name === "native") {
    return undefined;
  }
  if (calibration === undefined || sha256 === undefined) {
    return { name, method: "rtn" };
  }
  const { samples, sample_tokens } = calibration;
  const data = { name, calibration: { sha256, samples, sample_tokens } };
  return name === "auto-round"
    ? {
        ...data,
        method: "signround",
        iterations: iterations ?? DEFAULT_ITERATIONS,
      }
    : { ...data, method: method ?? "gptq" };
}
