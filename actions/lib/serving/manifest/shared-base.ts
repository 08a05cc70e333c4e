// What vLLM needs to serve adapters on a shared base.

import { readFileSync } from "node:fs";
import { assetPath } from "#base/assets.ts";
import { SHARED_MODULES } from "#model/weights/adapter/shared-adapter.ts";
import type { Service } from "./service.ts";

/** How many adapters vLLM runs at once. A further one would wait until all requests of one of those have ended. */
export const SLOTS = 8;
/** The slots that the gateway leaves to Paddock's own measurements. */
export const SPARE_SLOTS = 2;
/** How many adapters vLLM keeps in main memory. It reads others from the disk again. */
export const CACHED_ADAPTERS = 16;
/** The resolver makes an adapter of this name, which changes nothing. On a CPU, a request for the base itself may get another request's adapter. */
export const NO_ADAPTER = "0".repeat(32);

/** How many of a service's adapters one gateway may ask at once. Gateways do not know what the others are asking. */
export function slotsOfGateway(adapters: number, gateways: number): number {
  const all = SLOTS - SPARE_SLOTS;
  return adapters <= all ? all : Math.max(1, Math.floor(all / gateways));
}

const MODULE = "paddock_adapters";

/** The resolver as an installed package, by the path of each file in a folder on PYTHONPATH. */
export function resolverFiles(): Record<string, string> {
  return {
    [`${MODULE}.py`]: readFileSync(assetPath(`${MODULE}.py`), "utf8"),
    [`${MODULE}-1.dist-info/METADATA`]: `Name: ${MODULE}\nVersion: 1\n`,
    [`${MODULE}-1.dist-info/entry_points.txt`]: `[vllm.general_plugins]\n${MODULE} = ${MODULE}:register\n`,
  };
}

/** `store` has a folder for each adapter, and `disk` takes the copies. */
export function resolverEnvironment(
  places: Record<"resolver" | "store" | "disk", string>,
): Record<string, string> {
  return {
    PYTHONPATH: places.resolver,
    PADDOCK_ADAPTER_STORE: places.store,
    PADDOCK_ADAPTER_DISK: places.disk,
    // vLLM asks no resolver without this.
    VLLM_ALLOW_RUNTIME_LORA_UPDATING: "1",
  };
}

export function adapterArguments({ adapters }: Service): string[] {
  return adapters
    ? [
        "--enable-lora",
        `--max-loras=${SLOTS}`,
        `--max-cpu-loras=${CACHED_ADAPTERS}`,
        `--max-lora-rank=${adapters.rank}`,
        `--middleware=${MODULE}.RefuseLoading`,
        "--lora-target-modules",
        ...SHARED_MODULES,
      ]
    : [];
}

/** The URL under which the store keeps the service's weights and its adapters. */
export function storeUrlOf({ weights_url }: Service): string {
  return weights_url.replace(/[^/]+\/(attempt-[0-9a-f]{8}\/)?$/, "");
}
