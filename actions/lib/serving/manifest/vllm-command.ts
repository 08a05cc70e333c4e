import { toBoolean } from "#base/documents/fields.ts";
import { flagName } from "#spec/settings/vllm-flags.ts";
import { MAX_STOP_WORDS } from "#spec/submission/schema.ts";
import type { Service } from "./service.ts";
import { adapterArguments } from "./shared-base.ts";

export const VLLM_ENVIRONMENT = {
  // By default, vLLM refuses a request with more than four stop words.
  VLLM_MAX_STOP_STRINGS: String(MAX_STOP_WORDS),
  VLLM_NO_USAGE_STATS: "1",
  HF_HUB_OFFLINE: "1",
};

/** Writes `--flag=value` as one argument, so that a value can never be parsed as a flag. */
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

/** The arguments of `vllm serve`, both in a pod and on this machine. */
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
    // Each request brings its version's sampling, so that versions can share a service.
    "--generation-config=vllm",
    ...(service.shutdown_s ? [`--shutdown-timeout=${service.shutdown_s}`] : []),
    ...service.vllm_args,
    ...adapterArguments(service),
  ];
}
