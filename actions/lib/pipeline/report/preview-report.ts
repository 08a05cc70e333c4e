import { code } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { PREVIEW_LABEL } from "../planner/previews.ts";
import { type Standing, isUnderway } from "../planner/standing.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { CommitStatus } from "./commit-statuses.ts";
import { type ReportContext, headlineOf } from "./headline.ts";

export const PREVIEW_CONTEXT = "paddock/preview";
export const NOTHING_TO_PREVIEW = "The merge deploys nothing.";
export const AWAITS_LABEL = `A maintainer starts it with the label ${PREVIEW_LABEL}.`;

/** The records of the last label among these previews. */
export function latestPreviews(
  records: readonly SubmissionRecord[],
): SubmissionRecord[] {
  const last = records.toSorted((a, b) =>
    a.created_at < b.created_at ? 1 : -1,
  )[0];
  return records.filter(({ preview }) => preview?.run === last?.preview?.run);
}

export function previewHeading(head: string): string {
  return `**Preview** of ${code(head.slice(0, 7))}. It takes no version and no traffic, and is torn down once it has been measured.`;
}

function stateOf(standing: Standing): CommitStatus["state"] {
  if (standing.kind === "failed") {
    return standing.failure.fault === "input" ? "failure" : "error";
  }
  if (standing.kind === "stopped") {
    return "error";
  }
  return isUnderway(standing) ? "pending" : "success";
}

/** One commit status for all the previews that one label started. */
export function previewStatus(
  records: readonly SubmissionRecord[],
  context: ReportContext,
): CommitStatus {
  const all = records.map((record) => {
    const { standing, line } = headlineOf(record, context);
    return {
      state: stateOf(standing),
      description: line,
      run: record.updated?.run,
    };
  });
  const worst = (["failure", "error", "pending"] as const)
    .map((state) => all.find((one) => one.state === state))
    .find(Boolean);
  return {
    context: PREVIEW_CONTEXT,
    state: "success",
    description: `${plural(records.length, "submission")} passed.`,
    run: all[0]?.run,
    ...worst,
  };
}
