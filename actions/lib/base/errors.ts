/** What caused a failure: the user's input, or the platform (the Hub, the store, the cluster, GitHub). */
export type Fault = "input" | "platform";

interface Details {
  /** What the reader should do next, as a sentence. */
  fix: string;
  /** Output of another program that explains the failure. */
  log?: string;
  /** Kubernetes events for the pods. */
  events?: string;
  /** The submission field that caused the failure, such as serving.gpus. */
  field?: string;
  /** For a TransientError. */
  waitMs?: number;
  cause?: unknown;
}

/** A failure that Paddock can explain. Its message names the subject and the cause. */
export class PaddockError extends Error {
  readonly fault: Fault;
  readonly fix: string;
  readonly log: string | undefined;
  readonly events: string | undefined;
  readonly field: string | undefined;

  constructor(fault: Fault, message: string, details: Details) {
    super(message, { cause: details.cause });
    this.fault = fault;
    this.fix = details.fix;
    this.log = details.log;
    this.events = details.events;
    this.field = details.field;
  }
}

/** The input is wrong, so a retry will not help. */
export class InputError extends PaddockError {
  constructor(message: string, details: Details) {
    super("input", message, details);
  }
}

/** The model does not exist, or these credentials cannot access it. */
export class AccessError extends InputError {}

export class PlatformError extends PaddockError {
  constructor(message: string, details: Details) {
    super("platform", message, details);
  }
}

/** A temporary platform error. `retry` retries only this class. */
export class TransientError extends PlatformError {
  /** How long the server asked us to wait before retrying. */
  readonly waitMs: number;

  constructor(message: string, details: Details) {
    super(message, details);
    this.waitMs = details.waitMs ?? 0;
  }
}

/** The message of any thrown value. Causes are appended, except to a PaddockError. */
export function messageOf(error: unknown): string {
  if (!(error instanceof Error)) {
    return String(error);
  }
  const message = error.message || (codeOf(error) ?? error.name);
  if (error instanceof PaddockError || error.cause === undefined) {
    return message;
  }
  return `${message}: ${messageOf(error.cause)}`;
}

/** The code of a system error, such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  const hasCode = error instanceof Error && "code" in error;
  return hasCode && typeof error.code === "string" ? error.code : undefined;
}

const diskFixes: Record<string, string> = {
  ENOSPC: "Free some disk space, or write to another disk.",
  EDQUOT: "Free some of your disk quota, or write to another disk.",
  EACCES: "Check the permissions of that path.",
  EPERM: "Check the permissions of that path.",
  EROFS: "Choose a folder that is writable.",
  EEXIST: "That path is a file, but a folder is needed. Choose another path.",
  ENOTDIR: "Part of that path is a file, not a folder. Choose another path.",
};

/** Converts any thrown value to a PaddockError, which has a fault and a fix. */
export function explain(error: unknown): PaddockError {
  if (error instanceof PaddockError) {
    return error;
  }
  const fix = diskFixes[codeOf(error) ?? ""];
  if (fix !== undefined) {
    return new PlatformError(messageOf(error), { fix, cause: error });
  }
  return new PlatformError(`Unexpected failure: ${messageOf(error)}`, {
    fix: "This may be a bug in Paddock. Please report it with the log.",
    log: error instanceof Error ? error.stack : undefined,
    cause: error,
  });
}
