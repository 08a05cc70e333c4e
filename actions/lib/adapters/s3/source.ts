import { digestOf } from "#base/digest.ts";
import { InputError } from "#base/errors.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { S3Access } from "./bucket.ts";
import { S3Objects } from "./objects.ts";
import { type ObjectPlace, readObject } from "./worker-files.ts";

/** As long as a Hub commit. */
const COMMIT_LENGTH = 40;

/** Lists a prefix once. Each read then fails unless the object is still the one that was listed. */
export async function openBucketSource(
  url: string,
  access: S3Access,
  signal: AbortSignal,
): Promise<ModelSource> {
  const objects = new S3Objects(url, access, signal);
  const { bucket, prefix } = objects;
  const listed = await objects.listTop();
  if (listed.length === 0) {
    throw new InputError(`There is nothing under ${objects.location}.`, {
      fix: "Name the prefix that holds the model's config.json or adapter_config.json, in the store that paddock.yaml or AWS_ENDPOINT_URL names.",
    });
  }
  const files = new Map(
    listed
      .filter(({ key }) => !key.endsWith("/"))
      .map(({ key: name, size, etag }) => [name, { name, size, etag }]),
  );
  const placeOf = (name: string): ObjectPlace => ({
    kind: "object",
    bucket: bucket.place,
    key: prefix + name,
    etag: files.get(name)?.etag,
  });
  return {
    name: objects.location.slice(0, -1),
    files,
    folders: listed
      .filter(({ key }) => key.endsWith("/"))
      .map(({ key: folder }) => ({
        name: folder.slice(0, -1),
        list: async () =>
          (await objects.listTop(folder)).map(({ key }) =>
            key.slice(folder.length),
          ),
      })),
    knowsCommit: true,
    commit: (used) =>
      Promise.resolve(
        digestOf(
          Object.fromEntries(
            used.map(({ name, size, etag }) => [name, [size, etag]]),
          ),
        ).slice(0, COMMIT_LENGTH),
      ),
    async read({ name }, start, length) {
      const target = new Uint8Array(length);
      if (length > 0) {
        await readObject(bucket, placeOf(name), { start, target }, { signal });
      }
      return target;
    },
    addressOf: (name) => ({
      place: placeOf(name),
      credentials: bucket.credentials,
    }),
  };
}
