import { plural } from "#base/format.ts";
import type { PartFinding } from "./examine.ts";

const STATUS_WIDTH = "not configured  ".length;

function linesOf({ part, status, message, fix }: PartFinding): string[] {
  return [
    `${status.padEnd(STATUS_WIDTH)}${part}: ${message}`,
    ...(fix ? [" ".repeat(STATUS_WIDTH) + fix] : []),
  ];
}

export function doctorReport(findings: readonly PartFinding[]): string {
  const count = (wanted: PartFinding["status"]): number =>
    findings.filter(({ status }) => status === wanted).length;
  const total = `${plural(count("failed"), "failure")}, ${plural(count("warning"), "warning")}.`;
  return [...findings.flatMap(linesOf), "", total, ""].join("\n");
}
