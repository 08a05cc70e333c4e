import { HeadBucketCommand } from "@aws-sdk/client-s3";
import { rememberSecret } from "#base/documents/secrets.ts";
import { explain } from "#base/errors.ts";
import { type S3Access, statusOf } from "./bucket.ts";
import { S3Objects } from "./objects.ts";

/** `region` is the bucket's own. */
export interface KeyTrial {
  refusal?: string;
  region: string;
}

/** Takes a Secret's variables, and the key of an object that need not exist. Undefined if the Secret has no keys, or the store does not answer. */
export type TryKeys = (
  variables: Record<string, string>,
  key: string,
) => Promise<KeyTrial | undefined>;

/** Sends the requests that a pod's initializer would. */
export function keyTrier(
  url: string,
  access: S3Access,
  signal: AbortSignal,
): TryKeys {
  return async (variables, key) => {
    const {
      AWS_ACCESS_KEY_ID: accessKeyId,
      AWS_SECRET_ACCESS_KEY: secretAccessKey,
      AWS_SESSION_TOKEN: sessionToken,
    } = variables;
    if (!accessKeyId || !secretAccessKey) {
      return undefined;
    }
    [accessKeyId, secretAccessKey, sessionToken].forEach(rememberSecret);
    const credentials = { accessKeyId, secretAccessKey, sessionToken };
    const objects = new S3Objects(url, { ...access, credentials }, signal);
    const { bucket } = objects;
    try {
      await objects.read(key);
      await bucket.call(
        `ask for the bucket ${bucket.name} itself (HeadBucket), which needs s3:ListBucket with no condition on the prefix`,
        (s3, options) =>
          s3.send(new HeadBucketCommand({ Bucket: bucket.name }), options),
        signal,
      );
      return { region: bucket.place.access.region };
    } catch (error) {
      signal.throwIfAborted();
      const { message, cause } = explain(error);
      return statusOf(cause) === 403
        ? { refusal: message, region: access.region }
        : undefined;
    }
  };
}
