import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";

const MAX_LOG_LENGTH = 300;

export interface Finding {
  status: "ok" | "warning" | "failed" | "not configured";
  message: string;
  fix?: string;
}

export function ok(message: string): Finding {
  return { status: "ok", message };
}

export function warning(message: string, fix: string): Finding {
  return { status: "warning", message, fix };
}

export function failed(message: string, fix: string): Finding {
  return { status: "failed", message, fix };
}

export function notConfigured(message: string, fix?: string): Finding {
  return { status: "not configured", message, fix };
}

export function failureOf(error: unknown): Finding {
  const { message, fix, log } = explain(error);
  const logExcerpt = excerpt(log?.trim() ?? "", MAX_LOG_LENGTH);
  return failed(logExcerpt ? `${message} (${logExcerpt})` : message, fix);
}

/** Turns a check's error into a failed finding, so that later checks still run. Rethrows an abort. */
export function orFailure(
  signal: AbortSignal,
  check: () => Promise<Finding>,
): Promise<Finding> {
  return check().catch((error: unknown) => {
    signal.throwIfAborted();
    return failureOf(error);
  });
}

export const ASK_ADMINISTRATOR =
  "The pipeline does not need that permission. To complete this check, run paddock doctor with an administrator's kubeconfig.";
