import { InvalidArgumentError } from "commander";
import type { SyncOptions } from "#apps/sync/jobs.ts";
import {
  type EngineRequest,
  calibrationSchema,
} from "#model/weights/recipe/engine-options.ts";
import { REQUESTS, type Request } from "#pipeline/planner/request.ts";
import { baseUrlOf } from "#serving/manifest/endpoint.ts";
import type { CommonOptions } from "./frame.ts";

export interface RemoteOptions extends CommonOptions {
  remote: string;
}

export interface SyncFlags
  extends RemoteOptions, Partial<Record<Request["type"], string[]>> {
  confirm?: boolean;
}

export function syncOptionsOf(options: SyncFlags): SyncOptions {
  const type = REQUESTS.find((name) => options[name]);
  return {
    request: type && { type, targets: options[type] ?? [] },
    confirmed: options.confirm,
  };
}

export interface EngineOptions extends Omit<EngineRequest, "calibration"> {
  calibration?: string;
  samples?: number;
  sampleTokens?: number;
}

export function engineRequestOf(options: EngineOptions): EngineRequest {
  const { calibration: file, samples, sampleTokens } = options;
  const defaults = calibrationSchema.parse("any");
  return {
    ...options,
    calibration:
      file === undefined
        ? undefined
        : {
            file,
            samples: samples ?? defaults.samples,
            sample_tokens: sampleTokens ?? defaults.sample_tokens,
          },
  };
}

/** Returns a parser that accepts one of `values`, ignoring case and treating _ as -. */
export function oneOf<T extends string | number>(
  values: readonly T[],
): (text: string) => T {
  return (text) => {
    const value = values.find(
      (choice) => String(choice) === text.toLowerCase().replaceAll("_", "-"),
    );
    if (value === undefined) {
      throw new InvalidArgumentError(`Use one of ${values.join(", ")}.`);
    }
    return value;
  };
}

export function parseCount(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) {
    throw new InvalidArgumentError("Use a whole number of at least 1.");
  }
  return Number(text);
}

export function parsePort(text: string): number {
  if (!/^\d+$/.test(text) || Number(text) > 65_535) {
    throw new InvalidArgumentError("Use a whole number from 0 to 65535.");
  }
  return Number(text);
}

export function parseAmount(text: string): number {
  if (!/^\d{1,5}(\.\d+)?$/.test(text)) {
    throw new InvalidArgumentError("Use a number, such as 7 or 0.5.");
  }
  return Number(text);
}

export function parseRelease(text: string): string {
  if (!/^[\w.-]+\/[\w.-]+@[\w./-]+$/.test(text)) {
    throw new InvalidArgumentError(
      "Use owner/repository@ref, such as my-team/paddock@v0.1.0.",
    );
  }
  return text;
}

/** Accepts and strips a trailing slash or /v1. */
export function parseBaseUrl(text: string): string {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) {
    throw new InvalidArgumentError("Use a URL such as http://127.0.0.1:8000.");
  }
  const { origin, pathname } = new URL(text);
  return baseUrlOf(origin + pathname);
}
