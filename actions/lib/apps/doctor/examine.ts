import { printable } from "#base/documents/printable.ts";
import { failed, failureOf, type Finding } from "./finding.ts";

/** Longer than the retries of a wrong address, whose error says more than a deadline's. */
const LIMIT_SECONDS = 20;

export interface Part {
  name: string;
  /** What it has yielded stands, even if it then throws or runs out of time. */
  check: (signal: AbortSignal) => AsyncIterable<Finding> | Iterable<Finding>;
}

export interface PartFinding extends Finding {
  part: string;
}

async function findingsOf(
  { name, check }: Part,
  signal: AbortSignal,
): Promise<PartFinding[]> {
  const deadline = AbortSignal.timeout(LIMIT_SECONDS * 1000);
  const findings: Finding[] = [];
  try {
    for await (const finding of check(AbortSignal.any([signal, deadline]))) {
      findings.push(finding);
    }
  } catch (error) {
    findings.push(
      deadline.aborted
        ? failed(
            `It did not answer within ${LIMIT_SECONDS} s.`,
            "Check its address, and that this machine can reach it.",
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

/** Tries all parts at once. An interruption waits until each has cleaned up. */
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
