// Files in a pod that come from its own annotations, so that Paddock needs no ConfigMap, nor the right to make one.

import { posix } from "node:path";
import { mapKeys } from "es-toolkit";

export interface PodFiles {
  mounts: object[];
  volumes: object[];
  annotations: Record<string, string>;
}

/** `files` are texts by their paths in the folder. */
export function podFiles(
  mount: { name: string; mountPath: string },
  files: Record<string, string>,
): PodFiles {
  const keyOf = (path: string): string => `paddock/${posix.basename(path)}`;
  const items = Object.keys(files).map((path) => ({
    path,
    fieldRef: { fieldPath: `metadata.annotations['${keyOf(path)}']` },
  }));
  return {
    mounts: items.length > 0 ? [mount] : [],
    volumes:
      items.length > 0 ? [{ name: mount.name, downwardAPI: { items } }] : [],
    annotations: mapKeys(files, (_, path) => keyOf(path)),
  };
}
