import { ATTEMPT_FOLDER } from "#model/weights/store/weights-index.ts";
import { type Service, nameService } from "#serving/manifest/service.ts";
import { idStem } from "#spec/submission/id.ts";
import type { Preflight } from "./preflight-schema.ts";

export interface Placement {
  weights: Preflight["weights"];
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
  modelRepo: string,
): Service {
  if (folder === undefined) {
    return service;
  }
  const { name: _, ...spec } = service;
  return nameService(idStem(modelRepo), {
    ...spec,
    weights_url: `${weightsRootOf(service)}${folder}/`,
  });
}
