import { printable } from "#base/documents/printable.ts";
import { failed, failureOf, type Finding } from "./finding.ts";

/** Longer than the retries for a wrong address take, because their error is more useful than a timeout. */
const TIMEOUT_SECONDS = 20;

export interface Part {
  name: string;
  /** Findings that were already yielded are kept if the check then throws or times out. */
  check: (signal: AbortSignal) => AsyncIterable<Finding> | Iterable<Finding>;
}

export interface PartFinding extends Finding {
  part: string;
}

async function findingsOf(
  { name, check }: Part,
  signal: AbortSignal,
): Promise<PartFinding[]> {
  const deadline = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  const findings: Finding[] = [];
  try {
    for await (const finding of check(AbortSignal.any([signal, deadline]))) {
      findings.push(finding);
    }
  } catch (error) {
    findings.push(
      deadline.aborted
        ? failed(
            `The check timed out after ${TIMEOUT_SECONDS} s.`,
            "Check the service's address, and that this machine can reach it.",
          )
        : failureOf(error),
    );
  }
  return findings.map(({ status, message, fix }) => ({
    part: name,
    status,
    message: printable(message).replaceAll(/\s+/g, " "),
    fix: fix && printable(fix),
  }));
}

/** Checks all parts concurrently. On abort, waits for every check to clean up before throwing. */
export async function examine(
  parts: readonly Part[],
  signal: AbortSignal,
): Promise<PartFinding[]> {
  const findings = await Promise.all(
    parts.map((part) => findingsOf(part, signal)),
  );
  signal.throwIfAborted();
  return findings.flat();
}
