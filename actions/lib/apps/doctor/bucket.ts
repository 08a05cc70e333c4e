import { randomUUID } from "node:crypto";
import { crc32 } from "node:zlib";
import type { S3Objects } from "#adapters/s3/objects.ts";
import { FileChecksum } from "#model/weights/store/file-checksum.ts";
import type { WeightStore } from "#model/weights/store/store.ts";
import {
  failed,
  failureOf,
  ok,
  orFailure,
  warning,
  type Finding,
} from "./finding.ts";

const PROBE = "Written by paddock doctor. It is safe to delete.\n";
const CLEAN_UP_LIMIT_MS = 10_000;

/** One place, through both of the adapters that the pipeline uses. */
export interface BucketDoors {
  objects: (signal: AbortSignal) => Promise<S3Objects>;
  weights: (signal: AbortSignal) => Promise<WeightStore>;
}

async function reading(objects: S3Objects, key: string): Promise<Finding> {
  return (await objects.read(key)) === PROBE
    ? ok("An object can be written and read.")
    : failed(
        "An object that was just written does not read back the same.",
        "Use a store that is consistent after a write, with no cache before it.",
      );
}

async function overwriting(objects: S3Objects, key: string): Promise<Finding> {
  return (await objects.create(key, PROBE))
    ? failed(
        "The store ignores If-None-Match, so two runs could overwrite each other.",
        "Upgrade it, or use a store that has conditional writes.",
      )
    : ok("A conditional write spares an object that exists.");
}

async function uploading(store: WeightStore, name: string): Promise<Finding> {
  const bytes = Buffer.from(PROBE);
  const size = bytes.length;
  const checksum = new FileChecksum(size);
  checksum.add(0, size, crc32(bytes));
  const writer = await store.create(name, size);
  try {
    await writer.write(0, bytes, crc32(bytes));
    await writer.commit(checksum.hex);
  } catch (error) {
    await writer.abort().catch(() => undefined);
    throw error;
  }
  const isIntact = await store.isIntact({ name, size, crc32: checksum.hex });
  const fix = "Upgrade the store to one that supports full-object CRC-32.";
  if (isIntact === undefined) {
    return warning(
      "The store keeps no full-object CRC-32, so it cannot show that weights are intact.",
      fix,
    );
  }
  return isIntact
    ? ok("A multipart upload keeps its full-object CRC-32.")
    : failed("The store's CRC-32 of an upload is wrong.", fix);
}

/** It has a deadline of its own, because the check's may be why it is cleaning up. */
async function deleting(doors: BucketDoors, key: string): Promise<Finding> {
  const deadline = AbortSignal.timeout(CLEAN_UP_LIMIT_MS);
  const objects = await doors.objects(deadline);
  return objects.remove(key).then(
    () => ok("An object can be deleted."),
    (error: unknown) =>
      deadline.aborted
        ? failed(
            `Deleting ${objects.location}${key} got no answer.`,
            "Delete it once the store is back.",
          )
        : failureOf(error),
  );
}

export async function* checkBucket(
  doors: BucketDoors,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const objects = await doors.objects(signal);
  // A write would create it.
  if (!(await objects.hasBucket())) {
    yield warning(
      `There is no bucket ${objects.bucket.name}, so nothing was tried in it.`,
      "Create it, or correct its name. Otherwise the first upload tries to create it.",
    );
    return;
  }
  yield await orFailure(signal, async () => {
    await objects.openUploads();
    return ok("Objects and open uploads can be listed.");
  });
  const key = `paddock-doctor-${randomUUID()}`;
  try {
    await objects.write(key, PROBE);
    yield await orFailure(signal, () => reading(objects, key));
    yield await orFailure(signal, () => overwriting(objects, key));
    yield await orFailure(signal, async () =>
      uploading(await doors.weights(signal), key),
    );
  } finally {
    // A write that failed may only have lost its reply.
    yield await deleting(doors, key);
  }
}
