import { plain } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { RepoState } from "../planner/planner.ts";
import { isUnderway } from "../planner/standing.ts";
import {
  type SubmissionRecord,
  isStopped,
  latestAttempt,
} from "../record/record.ts";
import {
  type CommitStatus,
  type DeploymentView,
  deploymentOf,
  statusPrefix,
  statusesOf,
} from "./commit-statuses.ts";
import { type Section, fitSections } from "./fit.ts";
import { type ReportContext, headlineOf, reportContextOf } from "./headline.ts";
import {
  latestPreviews,
  previewHeading,
  previewStatus,
} from "./preview-report.ts";
import { briefReport, recordReport } from "./record-report.ts";
import { keyFigures, stressWarnings } from "./stress-summary.ts";

/** A heartbeat: what a job is doing for a version. */
export interface Activity {
  id: string;
  text: string;
  at: string;
}

/** All that GitHub should show of some records. */
export interface Announcement {
  comments: { pull: number; text: string; isPreview?: boolean }[];
  statuses: { commit: string; wanted: CommitStatus[]; prefixes: string[] }[];
  deployments: DeploymentView[];
}

function sectionOf(
  record: SubmissionRecord,
  context: ReportContext,
  isBrief: boolean,
  activity?: Activity,
): Section {
  const { standing, icon, title, line } = headlineOf(record, context);
  const stress = isBrief ? undefined : latestAttempt(record).stress;
  const beat =
    activity?.id === record.id && isUnderway(standing)
      ? `${activity.text} (at ${activity.at.slice(11, 19)} UTC)`
      : undefined;
  const body = (isBrief ? briefReport : recordReport)(
    record,
    context,
    beat && plain(beat),
  );
  return {
    subject: record.id,
    verdict: `${icon} ${title}`,
    detail:
      beat ?? (stress && "attempt" in standing ? stressWarnings(stress) : line),
    figures: stress && keyFigures(stress),
    body,
    isUrgent: standing.kind === "failed",
  };
}

function reportOf(sections: readonly Section[]): string {
  const counts = [...groupBy(sections, ({ verdict }) => verdict)].map(
    ([verdict, { length }]) => `${verdict}: ${length}`,
  );
  return fitSections(
    `${plural(sections.length, "version")}. ${counts.join(", ")}`,
    sections,
  );
}

/** The report of these records, as a job's summary shows it. */
export function summaryOf(repo: RepoState, ids: readonly string[]): string {
  const context = reportContextOf(repo);
  const wanted = new Set(ids);
  const records = repo.records.filter(({ id }) => wanted.has(id));
  return records.length === 0
    ? "Nothing changed.\n"
    : reportOf(
        records.map((record) =>
          sectionOf(record, context, isStopped(record) && !record.preview),
        ),
      );
}

/** A pull request gets the whole report of what it started, and a line on what it stopped. */
function commentOf(
  pull: number,
  records: readonly SubmissionRecord[],
  context: ReportContext,
  activity?: Activity,
): string {
  const concerned = (effect: string) => (record: SubmissionRecord) =>
    record.changes.some(
      (change) => change.pull?.number === pull && change.effect === effect,
    );
  const started = records.filter(concerned("start"));
  const stopped = records
    .filter(concerned("stop"))
    .filter((record) => !started.includes(record));
  const sections = started.map((record) =>
    sectionOf(record, context, false, activity),
  );
  const [only] = sections;
  const asides = stopped.map((record) => sectionOf(record, context, true));
  // An edit's report stays unfolded, with its predecessor's end below.
  return only && sections.length === 1 && asides.length === 1
    ? reportOf([{ ...only, body: `${only.body}\n\n#${asides[0]?.body}` }])
    : reportOf([...sections, ...asides]);
}

/** A pull request's comment is on its last preview, and each commit's status on the last of that commit. */
function previewViews(
  told: readonly SubmissionRecord[],
  { records }: RepoState,
  context: ReportContext,
  activity?: Activity,
): Omit<Announcement, "deployments"> {
  const previews = told.flatMap(({ preview }) => preview ?? []);
  const comments = [...new Set(previews.map(({ pull }) => pull))].map(
    (pull) => {
      const own = latestPreviews(
        records.filter(({ preview }) => preview?.pull === pull),
      );
      const report = reportOf(
        own.map((record) => sectionOf(record, context, false, activity)),
      );
      return {
        pull,
        text: `${previewHeading(own[0]?.preview?.head ?? "")}\n\n${report}`,
        isPreview: true,
      };
    },
  );
  const statuses = [...new Set(previews.map(({ head }) => head))].map(
    (commit) => {
      const own = latestPreviews(
        records.filter(({ preview }) => preview?.head === commit),
      );
      return {
        commit,
        wanted: [previewStatus(own, context)],
        prefixes: [],
      };
    },
  );
  return { comments, statuses: activity ? [] : statuses };
}

/** A heartbeat touches only comments. A change in any record may move those in the queue. */
export function announcementOf(
  repo: RepoState,
  ids: readonly string[],
  activity?: Activity,
): Announcement {
  const { records } = repo;
  const context = reportContextOf(repo);
  const wanted = new Set(ids);
  const told = records.filter(
    ({ id }) => wanted.has(id) || (!activity && context.queue.has(id)),
  );
  const pulls = new Set(
    told.flatMap(({ changes }) =>
      changes.flatMap(({ pull }) => pull?.number ?? []),
    ),
  );
  const changed = activity ? [] : told.filter(({ id }) => wanted.has(id));
  const statuses = changed.flatMap((record) =>
    statusesOf(record, context).map(([commit, own]) => ({
      commit,
      own,
      prefix: statusPrefix(record.id),
    })),
  );
  const previews = previewViews(told, repo, context, activity);
  return {
    comments: [
      ...[...pulls].map((pull) => ({
        pull,
        text: commentOf(pull, records, context, activity),
      })),
      ...previews.comments,
    ],
    statuses: [
      ...[...groupBy(statuses, ({ commit }) => commit)].map(
        ([commit, all]) => ({
          commit,
          wanted: all.flatMap(({ own }) => own),
          prefixes: all.map(({ prefix }) => prefix),
        }),
      ),
      ...previews.statuses,
    ],
    deployments: changed.flatMap(
      (record) => deploymentOf(record, context) ?? [],
    ),
  };
}
