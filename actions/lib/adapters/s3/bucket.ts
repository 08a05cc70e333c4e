import {
  S3Client,
  type S3ClientConfig,
  S3ServiceException,
} from "@aws-sdk/client-s3";
import {
  type PaddockError,
  PlatformError,
  TransientError,
  messageOf,
} from "#base/errors.ts";
import { type RetryPolicy, retry } from "#base/retry.ts";
import type { Limits } from "#model/weights/recipe/transfer-limits.ts";
import {
  type Address,
  USE_PATHS,
  isUnknownBucketHost,
  pathRefusalFix,
  usesPaths,
} from "./addressing.ts";

export interface S3Access extends Address {
  region: string;
  /** Default: the SDK's own search of the environment. */
  credentials?: S3ClientConfig["credentials"];
  limits: Limits;
}

export type Credentials = Awaited<
  ReturnType<S3Client["config"]["credentials"]>
>;

/** Plain data, by which a worker thread opens a bucket that the main thread has used. */
export interface BucketPlace {
  name: string;
  access: Omit<S3Access, "credentials">;
}

export type Send<T> = (
  client: S3Client,
  options: { abortSignal: AbortSignal },
) => Promise<T>;

const NOT_IMPLEMENTED = 501;
const CREDENTIALS_FIX =
  "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and their permissions, or the policy of the store's role_arn.";

function hasHeaders(
  request: unknown,
): request is { headers: Record<string, string> } {
  return (
    typeof request === "object" && request !== null && "headers" in request
  );
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof S3ServiceException
    ? error.$metadata.httpStatusCode
    : undefined;
}

/** The bucket's region, if the store refused a request that was meant for another. */
function regionIn(error: unknown): string | undefined {
  return error instanceof S3ServiceException &&
    [301, 400].includes(statusOf(error) ?? 0)
    ? error.$response?.headers["x-amz-bucket-region"]
    : undefined;
}

/** Whether an error from `Bucket.call` wraps the S3 error with this name. */
export function isS3Error(error: unknown, name: string): boolean {
  return (
    error instanceof Error &&
    error.cause instanceof Error &&
    error.cause.name === name
  );
}

/** The fix for an error that no retry can cure. Undefined for any other error. */
function knownFix(name: string, status?: number): string | undefined {
  if (name === "NoSuchBucket") {
    return "Create the bucket, or correct its name.";
  }
  if (/^(ExpiredToken|InvalidToken|TokenRefreshRequired)$/.test(name)) {
    return "Renew AWS_SESSION_TOKEN and its keys, with a session that lasts for the whole job.";
  }
  if (name === "CredentialsProviderError" || status === 401 || status === 403) {
    return CREDENTIALS_FIX;
  }
  return status === 507 ? "Free some space in the store." : undefined;
}

function explainS3(
  cause: unknown,
  subject: string,
  address: Address,
  hasAuthenticated: boolean,
): PaddockError {
  const name = cause instanceof Error ? cause.name : "";
  const status = statusOf(cause);
  const message = `Could not ${subject}: ${messageOf(cause).replace(/\.$/, "")}.`;
  // A connection reset during an upload can cause a signature error that goes away on retry.
  if (name === "SignatureDoesNotMatch" && hasAuthenticated) {
    return new TransientError(message, { fix: CREDENTIALS_FIX, cause });
  }
  const fix = pathRefusalFix(name, address) ?? knownFix(name, status);
  if (fix !== undefined) {
    return new PlatformError(message, { fix, cause });
  }
  const isTransient =
    status === undefined ||
    (status >= 500 && status !== NOT_IMPLEMENTED) ||
    [408, 429].includes(status) ||
    (status === 409 && !name.startsWith("BucketAlready")) ||
    /Digest|Checksum|RequestTimeout|IncompleteBody/.test(name);
  return new (isTransient ? TransientError : PlatformError)(message, {
    fix: isUnknownBucketHost(cause, address)
      ? USE_PATHS
      : "Check the store, AWS_ENDPOINT_URL and AWS_REGION, then try again.",
    cause,
  });
}

/** The regions that stores have named for their buckets, by endpoint and name. */
const regions = new Map<string, string>();

/** A bucket's client, with Paddock's retries in place of the SDK's. */
export class Bucket {
  readonly name: string;
  readonly place: BucketPlace;
  readonly #client: S3Client;
  #hasAuthenticated: boolean;

  constructor(
    name: string,
    { credentials, ...access }: S3Access,
    { hasAuthenticated = false } = {},
  ) {
    const { endpoint, limits } = access;
    access.region = regions.get(`${endpoint} ${name}`) ?? access.region;
    this.name = name;
    this.place = { name, access };
    this.#hasAuthenticated = hasAuthenticated;
    this.#client = new S3Client({
      endpoint,
      region: () => Promise.resolve(access.region),
      credentials,
      forcePathStyle: usesPaths(access),
      maxAttempts: 1,
      // With Expect: 100-continue, each part would cost an extra round trip and a new connection.
      expectContinueHeader: false,
      requestChecksumCalculation: "WHEN_REQUIRED",
      responseChecksumValidation: "WHEN_REQUIRED",
      requestHandler: {
        connectionTimeout: limits.stallMs,
        socketTimeout: limits.stallMs,
      },
    });
    this.#client.middlewareStack.add(
      (next, { commandName }) =>
        (args) => {
          // The signature covers the part's CRC-32 or MD5. A SHA-256 of the body would cost more than quantizing it.
          if (commandName === "UploadPartCommand" && hasHeaders(args.request)) {
            args.request.headers["x-amz-content-sha256"] = "UNSIGNED-PAYLOAD";
          }
          return next(args);
        },
      { step: "build" },
    );
  }

  #explain(error: unknown, action: string): PaddockError {
    return error instanceof PlatformError
      ? error
      : explainS3(error, action, this.place.access, this.#hasAuthenticated);
  }

  /** For a worker thread, which retries a transient failure with its request. */
  readonly credentials = (): Promise<Credentials> =>
    this.#client.config.credentials().catch((error: unknown) => {
      throw this.#explain(error, `get credentials for s3://${this.name}`);
    });

  /** Sends a request with retries. `action` describes it in errors, as in "list s3://bucket/". */
  call<T>(
    action: string,
    send: Send<T>,
    signal: AbortSignal,
    patience?: RetryPolicy,
  ): Promise<T> {
    const { access } = this.place;
    const attempt = async (): Promise<T> => {
      const { endpoint, region: asked } = access;
      try {
        const result = await send(this.#client, { abortSignal: signal });
        this.#hasAuthenticated = true;
        return result;
      } catch (error) {
        signal.throwIfAborted();
        const region = regionIn(error) ?? asked;
        if (region === asked) {
          throw this.#explain(error, action);
        }
        // The SDK's own redirect would send each request to the wrong region first.
        access.region = region;
        regions.set(`${endpoint} ${this.name}`, region);
        throw new TransientError(
          `Could not ${action}: the bucket is in ${region}, not ${asked}.`,
          { fix: "Set store.region in paddock.yaml." },
        );
      }
    };
    return retry(attempt, signal, patience);
  }
}
