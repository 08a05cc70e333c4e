import { decode } from "#base/documents/decode.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import type { S3Access } from "./bucket.ts";
import { S3Objects } from "./objects.ts";
import { Uploader } from "./upload.ts";

export function openS3Store(
  url: string,
  access: S3Access,
  signal: AbortSignal,
): WeightStore {
  const objects = new S3Objects(url, access, signal);
  const { location, bucket, prefix } = objects;
  const uploader = new Uploader(bucket, access.limits, signal);
  return {
    location,
    list: async () =>
      new Map((await objects.listTop()).map(({ key, size }) => [key, size])),
    readText: async (file) => decode(await objects.readBytes(file)),
    read: (file, start, end) =>
      objects.readBytes(file, `bytes=${start}-${end - 1}`),
    within: (folder) => openS3Store(location + folder, access, signal),
    isIntact: async (file) =>
      file.size === 0 || uploader.hasChecksum(prefix + file.name, file.crc32),
    remove: (file) => objects.remove(file),
    create: (file, size) => uploader.start({ key: prefix + file, size }),
    async putIfAbsent(file, text) {
      await objects.create(file, text);
    },
  };
}
