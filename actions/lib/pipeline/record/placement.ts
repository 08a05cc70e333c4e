import { ATTEMPT_FOLDER } from "#model/weights/store/weights-index.ts";
import { type Service, nameService } from "#serving/manifest/service.ts";
import { idStem } from "#spec/submission/id.ts";
import type { Preflight } from "./preflight-schema.ts";

export interface Placement {
  weights: Preflight["weights"];
  service: Service;
}

/** The folder of the attempt that a service reads, where its weights have one. */
export function attemptFolderOf({ weights_url }: Service): string | undefined {
  const last = weights_url.split("/").at(-2) ?? "";
  return ATTEMPT_FOLDER.test(last) ? last : undefined;
}

/** The URL of a service's weights, where their index lies. */
export function placeOf(service: Service): string {
  const folder = attemptFolderOf(service);
  return folder
    ? service.weights_url.slice(0, -folder.length - 1)
    : service.weights_url;
}

/** Only the stored index tells which attempt of a Python engine a service is to read. */
export function readingFolder(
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
    weights_url: `${placeOf(service)}${folder}/`,
  });
}
