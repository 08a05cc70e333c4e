import { S3Client, S3ServiceException } from "@aws-sdk/client-s3";
import * as z from "zod";
import {
  PlatformError,
  TransientError,
  messageOf,
  type PaddockError,
} from "#base/errors.ts";
import { retry, type Patience } from "#base/retry.ts";
import type { Limits } from "#model/weights/recipe/transfer-limits.ts";

export interface S3Access {
  /** Absent for AWS itself. */
  endpoint?: string;
  region: string;
  limits: Limits;
}

export type Send<T> = (
  client: S3Client,
  options: { abortSignal: AbortSignal },
) => Promise<T>;

/** A custom type is passed through, so that these are the request's own headers. */
const requestSchema = z.object({ headers: z.custom<object>() });
const CREDENTIALS_FIX =
  "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do.";

export function statusOf(error: unknown): number | undefined {
  return error instanceof S3ServiceException
    ? error.$metadata.httpStatusCode
    : undefined;
}

/** Whether `Bucket.call` threw this because of the store's error of that name. */
export function isS3Error(error: unknown, name: string): boolean {
  return (
    error instanceof Error &&
    error.cause instanceof Error &&
    error.cause.name === name
  );
}

function explainS3(
  cause: unknown,
  subject: string,
  hasLoggedIn: boolean,
): PaddockError {
  const name = cause instanceof Error ? cause.name : "";
  const status = statusOf(cause);
  const message = `Could not ${subject}: ${messageOf(cause).replace(/\.$/, "")}.`;
  if (name === "NoSuchBucket") {
    return new PlatformError(message, {
      fix: "Create the bucket, or correct its name.",
      cause,
    });
  }
  // A reset in mid-part can be followed by a signature error that a new request does not get.
  if (name === "SignatureDoesNotMatch" && hasLoggedIn) {
    return new TransientError(message, { fix: CREDENTIALS_FIX, cause });
  }
  if (/^(ExpiredToken|InvalidToken|TokenRefreshRequired)$/.test(name)) {
    return new PlatformError(message, {
      fix: "Renew AWS_SESSION_TOKEN and its keys, for a session that outlasts the work.",
      cause,
    });
  }
  if (name === "CredentialsProviderError" || status === 401 || status === 403) {
    return new PlatformError(message, { fix: CREDENTIALS_FIX, cause });
  }
  if (status === 507) {
    return new PlatformError(message, {
      fix: "Free some space in the store.",
      cause,
    });
  }
  const isPassing =
    status === undefined ||
    status >= 500 ||
    [408, 429].includes(status) ||
    (status === 409 && !name.startsWith("BucketAlready")) ||
    /Digest|Checksum|RequestTimeout|IncompleteBody/.test(name);
  const fix =
    "Check the store, AWS_ENDPOINT_URL and AWS_REGION, then try again.";
  return new (isPassing ? TransientError : PlatformError)(message, {
    fix,
    cause,
  });
}

/** A bucket's client, with Paddock's retries in place of the SDK's. */
export class Bucket {
  readonly name: string;
  readonly #client: S3Client;
  #hasLoggedIn = false;

  constructor(name: string, { endpoint, region, limits }: S3Access) {
    this.name = name;
    this.#client = new S3Client({
      endpoint,
      region,
      forcePathStyle: endpoint !== undefined,
      followRegionRedirects: true,
      maxAttempts: 1,
      // Otherwise each part waits for a round trip, on a connection of its own.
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
          // A part's CRC-32 is signed. Hashing its bytes again would cost more than quantizing them.
          if (commandName === "UploadPartCommand") {
            Object.assign(requestSchema.parse(args.request).headers, {
              "x-amz-content-sha256": "UNSIGNED-PAYLOAD",
            });
          }
          return next(args);
        },
      { step: "build" },
    );
  }

  /** `action` says what the request does, as in "list s3://bucket/". Each try is a new request. */
  call<T>(
    action: string,
    send: Send<T>,
    signal: AbortSignal,
    patience?: Patience,
  ): Promise<T> {
    const attempt = async (): Promise<T> => {
      try {
        const result = await send(this.#client, { abortSignal: signal });
        this.#hasLoggedIn = true;
        return result;
      } catch (error) {
        signal.throwIfAborted();
        throw error instanceof PlatformError
          ? error
          : explainS3(error, action, this.#hasLoggedIn);
      }
    };
    return retry(attempt, signal, patience);
  }
}
