// How the container that reads the weights reaches the store.

import type { Service } from "./service.ts";

/** boto3 takes its addressing style only from a file. The pod mounts this annotation as that file. */
const CONFIG_ANNOTATION = "paddock/aws-config";
const CONFIG_MOUNT = { name: "aws-config", mountPath: "/etc/paddock" };
const CONFIG_FILE = "aws-config";

interface StoreAccess {
  environment: Record<string, string | undefined>;
  envFrom: object[];
  mounts: object[];
  volumes: object[];
  annotations: Record<string, string>;
}

function loaderEnvironment({
  initializer,
  streamer,
  addressing,
}: Service): StoreAccess["environment"] {
  if (streamer) {
    return {
      RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING:
        streamer.addressing && (streamer.addressing === "path" ? "0" : "1"),
    };
  }
  return {
    // Unlike AWS_ENDPOINT_URL, this name lets an endpoint in the Secret win.
    AWS_ENDPOINT_URL_S3: initializer?.endpoint,
    AWS_DEFAULT_REGION: initializer?.region,
    // KServe does spell it USER.
    S3_USER_VIRTUAL_BUCKET: addressing && String(addressing !== "path"),
  };
}

export function storeAccessOf(service: Service): StoreAccess {
  const name = service.store_secret;
  const environment = loaderEnvironment(service);
  // The Secret is optional, because a pod may get store access from its service account.
  const envFrom = [{ secretRef: { name, optional: true } }];
  if (service.addressing === undefined) {
    return { environment, envFrom, mounts: [], volumes: [], annotations: {} };
  }
  const style = service.addressing === "path" ? "path" : "virtual";
  const fieldRef = {
    fieldPath: `metadata.annotations['${CONFIG_ANNOTATION}']`,
  };
  return {
    environment: {
      ...environment,
      AWS_CONFIG_FILE: `${CONFIG_MOUNT.mountPath}/${CONFIG_FILE}`,
    },
    envFrom,
    mounts: [CONFIG_MOUNT],
    volumes: [
      {
        name: CONFIG_MOUNT.name,
        downwardAPI: { items: [{ path: CONFIG_FILE, fieldRef }] },
      },
    ],
    annotations: {
      [CONFIG_ANNOTATION]: `[default]\ns3 =\n  addressing_style = ${style}\n`,
    },
  };
}
