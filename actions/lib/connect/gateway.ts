// The gateway's stores and secrets.

import { FolderObjects } from "#adapters/local/folder-objects.ts";
import type { Secrets } from "#apps/gateway/http/access.ts";
import type { GatewayStores } from "#apps/gateway/serve.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { isBucket, openBucket, openStore } from "./adapters.ts";
import { variable } from "./environment.ts";

export function gatewaySecrets(): Secrets {
  const token = variable("PADDOCK_GATEWAY_TOKEN");
  const secret = variable("PADDOCK_GATEWAY_SECRET");
  rememberSecret(token);
  rememberSecret(secret);
  return { token, secret };
}

/** `url` is a folder or an s3:// URL. */
export function gatewayStores(url: string, settings: Settings): GatewayStores {
  return {
    openObjects: async (signal): Promise<ObjectStore> =>
      isBucket(url)
        ? openBucket({ ...settings, store: { ...settings.store, url } }, signal)
        : new FolderObjects(url),
    openWeights: (store, signal) =>
      openStore(store.url, { ...settings, store }, signal),
  };
}
