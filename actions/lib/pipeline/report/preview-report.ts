import { code } from "../../base/documents/markdown.ts";
import { plural } from "../../base/format.ts";
import { PREVIEW_LABEL } from "../planner/previews.ts";
import { hasPassed } from "../record/attempts.ts";
import type { SubmissionRecord } from "../record/record.ts";
import type { CommitStatus } from "./commit-statuses.ts";
import { type ReportContext, verdictOf } from "./verdict.ts";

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

/** One status for all that a label started. */
export function previewStatus(
  records: readonly SubmissionRecord[],
  context: ReportContext,
): CommitStatus {
  const unpassed = records.filter((record) => !hasPassed(record, "stress"));
  const ended = unpassed.filter(({ status }) => status === "torndown");
  const telling =
    ended.find(({ failure }) => failure?.fault === "input") ??
    ended[0] ??
    unpassed[0];
  const status = {
    context: PREVIEW_CONTEXT,
    run: (telling ?? records[0])?.updated?.run,
  };
  if (telling === undefined) {
    return {
      ...status,
      state: "success",
      description: `${plural(records.length, "submission")} passed.`,
    };
  }
  const failed = telling.failure?.fault === "input" ? "failure" : "error";
  return {
    ...status,
    state: ended.length > 0 ? failed : "pending",
    description: verdictOf(telling, context).line,
  };
}
