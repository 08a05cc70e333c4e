import { excerpt } from "#base/documents/printable.ts";
import { explain } from "#base/errors.ts";

const LONGEST_LOG = 300;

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
  const said = excerpt(log?.trim() ?? "", LONGEST_LOG);
  return failed(said ? `${message} (${said})` : message, fix);
}

/** For a trial that the next ones do not depend on. An abort passes. */
export function orFailure(
  signal: AbortSignal,
  trial: () => Promise<Finding>,
): Promise<Finding> {
  return trial().catch((error: unknown) => {
    signal.throwIfAborted();
    return failureOf(error);
  });
}
