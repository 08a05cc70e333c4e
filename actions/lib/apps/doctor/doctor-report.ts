import { plural } from "#base/format.ts";
import type { PartFinding } from "./examine.ts";

const STATUS_WIDTH = "not configured  ".length;

function linesOf({ part, status, message, fix }: PartFinding): string[] {
  return [
    `${status.padEnd(STATUS_WIDTH)}${part}: ${message}`,
    ...(fix ? [" ".repeat(STATUS_WIDTH) + fix] : []),
  ];
}

/** The fix of the first failure, or else of the first thing that is needed and not set up. */
function nextStep(findings: readonly PartFinding[]): string {
  const first = (wanted: PartFinding["status"]): PartFinding | undefined =>
    findings.find(({ status, fix }) => status === wanted && fix);
  const blocker = first("failed") ?? first("not configured");
  if (blocker) {
    return `Next (${blocker.part}): ${blocker.fix}`;
  }
  const advice = first("warning") ? "Read the warnings above. Then run" : "Run";
  return `Next: ${advice} paddock new MODEL, and open a pull request with the file that it writes.`;
}

export function doctorReport(findings: readonly PartFinding[]): string {
  const count = (wanted: PartFinding["status"]): number =>
    findings.filter(({ status }) => status === wanted).length;
  const total = `${plural(count("failed"), "failure")}, ${plural(count("warning"), "warning")}.`;
  return [...findings.flatMap(linesOf), "", total, nextStep(findings), ""].join(
    "\n",
  );
}
