// The engines and their methods, as a submission asks for them.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";

export const ENGINES = ["native", "llm-compressor", "auto-round"] as const;
export const METHODS = ["rtn", "balanced", "gptq", "awq"] as const;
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
  method: z.enum(["rtn", "gptq", "awq", "signround"]),
  calibration: z
    .object({ sha256: z.string(), samples: z.int(), sample_tokens: z.int() })
    .optional(),
  iterations: z.int().optional(),
  zero_points: z.literal(true).optional(),
});

type EngineName = (typeof ENGINES)[number];
export type Method = (typeof METHODS)[number];
export type Engine = z.infer<typeof engineSchema>;

export interface EngineRequest {
  mode?: string;
  engine?: EngineName;
  method?: Method;
  calibration?: z.infer<typeof calibrationSchema>;
  iterations?: number;
}

function engineOf({ engine, mode }: EngineRequest): EngineName {
  return engine ?? (mode === "nvfp4" ? "llm-compressor" : "native");
}

function methodConflict(request: EngineRequest): string | undefined {
  const { mode, method, calibration } = request;
  const engine = engineOf(request);
  if (method === undefined) {
    return undefined;
  }
  if (engine === "auto-round" || mode === "none") {
    return `${mode === "none" ? "the mode none" : engine} has no methods; remove it`;
  }
  if (method === "rtn") {
    return undefined;
  }
  const needed = method === "balanced" ? "native" : "llm-compressor";
  if (mode !== "w4a16") {
    return `${method} works only with the mode w4a16; choose that mode`;
  }
  if (engine !== needed) {
    return `only the engine ${needed} has ${method}; choose it, or remove the method`;
  }
  return method === "balanced" || calibration
    ? undefined
    : `${method} needs a calibration file; add one`;
}

/** Yields each conflict between the options, as the field at fault and an error message. */
export function* engineConflicts(
  request: EngineRequest,
): Generator<[field: keyof EngineRequest, message: string]> {
  const { mode, method, calibration, iterations } = request;
  const engine = engineOf(request);
  if (request.engine !== undefined && mode === "none") {
    yield ["engine", "the mode none uses no engine; remove it"];
    return;
  }
  const conflict = methodConflict(request);
  if (conflict) {
    yield ["method", conflict];
  }
  if (mode === "nvfp4") {
    if (engine !== "llm-compressor") {
      yield ["engine", "only llm-compressor makes nvfp4; remove the engine"];
    }
  } else if (calibration && engine === "native") {
    yield [
      "calibration",
      "the native engine uses no calibration; choose the engine llm-compressor or auto-round",
    ];
  } else if ((calibration ?? engine === "auto-round") && mode !== "w4a16") {
    yield [
      "engine",
      `${calibration ? "calibration" : engine} works only with the mode w4a16; choose that mode`,
    ];
  } else if (calibration && method === "rtn") {
    yield [
      "calibration",
      "the method rtn uses no calibration; choose gptq or awq, or remove it",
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
  request: EngineRequest,
  sha256: string | undefined,
): Engine | undefined {
  const { mode, method, calibration, iterations } = request;
  const name = engineOf(request);
  if (name === "native") {
    return undefined;
  }
  if (calibration === undefined || sha256 === undefined) {
    return { name, method: "rtn" };
  }
  const { samples, sample_tokens } = calibration;
  const data = { name, calibration: { sha256, samples, sample_tokens } };
  if (mode === "nvfp4") {
    return { ...data, method: "rtn" };
  }
  return name === "auto-round"
    ? {
        ...data,
        method: "signround",
        iterations: iterations ?? DEFAULT_ITERATIONS,
        zero_points: true,
      }
    : {
        ...data,
        method: method === "awq" ? method : "gptq",
        zero_points: true,
      };
}
