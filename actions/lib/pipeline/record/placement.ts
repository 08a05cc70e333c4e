import { compact } from "es-toolkit";
import { ATTEMPT_FOLDER } from "#model/weights/store/weights-index.ts";
import { type Service, withSpec } from "#serving/manifest/service.ts";
import { storeUrlOf } from "#serving/manifest/shared-base.ts";
import type { Preflight } from "./preflight-schema.ts";

export interface Placement {
  weights: Preflight["weights"];
  adapter?: Preflight["adapter"];
  service: Service;
}

/** The subfolder that the service reads its weights from, if any. Python engines write one per upload attempt. */
export function attemptFolderOf({ weights_url }: Service): string | undefined {
  const last = weights_url.split("/").at(-2) ?? "";
  return ATTEMPT_FOLDER.test(last) ? last : undefined;
}

/** The URL of the folder with the weights' index: `weights_url` without an attempt subfolder. */
export function weightsRootOf(service: Service): string {
  const folder = attemptFolderOf(service);
  return folder
    ? service.weights_url.slice(0, -folder.length - 1)
    : service.weights_url;
}

/** Points a service at an attempt subfolder, which only the stored index names. This renames the service. */
export function withAttemptFolder(
  service: Service,
  folder: string | undefined,
): Service {
  return folder === undefined
    ? service
    : withSpec(service, { weights_url: `${weightsRootOf(service)}${folder}/` });
}

export function adapterUrlOf(service: Service, name: string): string {
  return `${storeUrlOf(service)}${name}/`;
}

/** A shared adapter is stored as weights of its own, beside its base's. */
export function adapterPlacementOf({
  adapter,
  service,
}: Partial<Placement>): Placement | undefined {
  return (
    adapter &&
    service && {
      weights: { ...adapter, recipe: { mode: "none" } },
      service: { ...service, weights_url: adapterUrlOf(service, adapter.name) },
    }
  );
}

/** The attempt's service once for each folder that its pods read, with that folder as its `weights_url`. */
export function foldersOf(attempt: Partial<Placement>): Service[] {
  return compact([attempt.service, adapterPlacementOf(attempt)?.service]);
}
