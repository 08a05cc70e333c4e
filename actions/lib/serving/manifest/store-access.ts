// How the container that reads the weights reaches the store.

import { type PodFiles, podFiles } from "./pod-files.ts";
import type { Service } from "./service.ts";

/** boto3 takes its addressing style only from a file. */
const CONFIG_MOUNT = { name: "aws-config", mountPath: "/etc/paddock" };
const CONFIG_FILE = "aws-config";

type Reader = Pick<
  Service,
  "initializer" | "streamer" | "addressing" | "store_secret"
>;

interface StoreAccess extends PodFiles {
  environment: Record<string, string | undefined>;
  envFrom: object[];
}

function loaderEnvironment({
  initializer,
  streamer,
  addressing,
}: Reader): StoreAccess["environment"] {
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

export function storeAccessOf(service: Reader): StoreAccess {
  const { store_secret: name, addressing } = service;
  const style = addressing === "path" ? "path" : "virtual";
  const config = `[default]\ns3 =\n  addressing_style = ${style}\n`;
  return {
    environment: {
      ...loaderEnvironment(service),
      AWS_CONFIG_FILE: addressing && `${CONFIG_MOUNT.mountPath}/${CONFIG_FILE}`,
    },
    // The Secret is optional, because a pod may get store access from its service account.
    envFrom: [{ secretRef: { name, optional: true } }],
    ...podFiles(CONFIG_MOUNT, addressing ? { [CONFIG_FILE]: config } : {}),
  };
}
