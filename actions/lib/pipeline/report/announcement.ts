import { compact, sortBy, uniq, zipObject } from "es-toolkit";
import { document, plain } from "#base/documents/markdown.ts";
import { plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { finalPhase, isUnderway } from "../planner/phase.ts";
import type { RepoState } from "../planner/planner.ts";
import type { Attempt } from "../record/attempt.ts";
import { lastStart } from "../record/queries.ts";
import { type SubmissionRecord, latestAttempt } from "../record/record.ts";
import {
  type CommitStatus,
  type DeploymentView,
  deploymentOf,
  statusPrefix,
  statusesOf,
} from "./commit-statuses.ts";
import {
  placesOf,
  qualityFigures,
  shortVerdict,
} from "./evaluation-summary.ts";
import { type Section, fitSections, summaryTable } from "./fit.ts";
import {
  type ReportContext,
  describePhase,
  describeShare,
  headlineOf,
  reportContextOf,
} from "./headline.ts";
import {
  latestPreviews,
  previewHeading,
  previewStatus,
} from "./preview-report.ts";
import { briefReport, recordReport } from "./record-report.ts";
import { KEY_FIGURES, keyFigures, stressWarnings } from "./stress-summary.ts";
import { sweepSection } from "./sweep-section.ts";

/** In a pull request with more versions, only this many post their progress. Each post shows all of them. */
const MAX_POSTING_VERSIONS = 5;

/** A heartbeat: what a job is doing for a version. */
export interface Activity {
  id: string;
  text: string;
  at: string;
}

/** The comments, commit statuses and Deployments that GitHub should show for a set of records. */
export interface Announcement {
  comments: { pull: number; text: string; isPreview?: boolean }[];
  statuses: { commit: string; wanted: CommitStatus[]; prefixes: string[] }[];
  deployments: DeploymentView[];
}

type VersionSection = Section &
  Pick<Attempt, "evaluation"> & { record: SubmissionRecord };

function figuresOf({
  stress,
  evaluation,
}: Partial<Attempt>): Section["figures"] {
  return (
    stress && {
      ...(evaluation && qualityFigures(evaluation)),
      ...zipObject(KEY_FIGURES, keyFigures(stress)),
    }
  );
}

function sectionOf(
  record: SubmissionRecord,
  context: ReportContext,
  isBrief: boolean,
  activity?: Activity,
): VersionSection {
  const { phase, icon, title, line } = headlineOf(record, context);
  const { stress, evaluation }: Partial<Attempt> = isBrief
    ? {}
    : latestAttempt(record);
  const heartbeat =
    activity?.id === record.id && isUnderway(phase)
      ? `${activity.text} (at ${activity.at.slice(11, 19)} UTC)`
      : undefined;
  const share = describeShare(record, context);
  const body = (isBrief ? briefReport : recordReport)(
    record,
    context,
    heartbeat && plain(heartbeat),
  );
  return {
    subject: record.id,
    verdict: `${icon} ${title}`,
    detail:
      heartbeat ??
      (stress &&
      "attempt" in phase &&
      phase.kind !== "unhealthy" &&
      phase.kind !== "unrouted"
        ? compact([
            share && `It gets ${share}.`,
            evaluation && shortVerdict(evaluation),
            stressWarnings(stress),
          ]).join(" ")
        : line),
    figures: figuresOf({ stress, evaluation }),
    evaluation,
    record,
    body,
    isUrgent: ["failed", "unhealthy", "unrouted"].includes(phase.kind),
  };
}

function withPlaces<One extends Omit<VersionSection, "body">>(
  sections: readonly One[],
): One[] {
  const places = placesOf(
    new Map(
      sections.flatMap(({ subject, evaluation }) =>
        evaluation ? [[subject, evaluation]] : [],
      ),
    ),
  );
  return sections.map((section) => ({
    ...section,
    ...places.get(section.subject),
  }));
}

/** The table with which `paddock run` ends a run of several files. */
export function runTable(records: readonly SubmissionRecord[]): string {
  const sections = records.map((record) => {
    const { file, main } = record;
    const { icon, title } = describePhase(finalPhase(main));
    const { evaluation, failure } = main;
    return {
      subject: file,
      verdict: `${icon} ${title}`,
      detail: failure?.message ?? (evaluation ? shortVerdict(evaluation) : ""),
      figures: figuresOf(main),
      evaluation,
      record,
      isUrgent: false,
    };
  });
  return document([
    `## ${plural(records.length, "version")}`,
    summaryTable(withPlaces(sections), "terminal"),
  ]);
}

function reportOf(
  sections: readonly VersionSection[],
  context: ReportContext,
): string {
  const placed = withPlaces(sections);
  const counts = [...groupBy(sections, ({ verdict }) => verdict)].map(
    ([verdict, { length }]) => `${verdict}: ${length}`,
  );
  return fitSections(
    `${plural(sections.length, "version")}. ${counts.join(", ")}`,
    placed,
    sweepSection(placed, context),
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
          sectionOf(
            record,
            context,
            record.wish !== "serve" &&
              record.wish !== "sleep" &&
              !record.preview,
          ),
        ),
        context,
      );
}

/** A pull request's comment: a full report of each version that it started, and a brief one of each that it stopped. */
function commentOf(
  pull: number,
  records: readonly SubmissionRecord[],
  context: ReportContext,
  activity?: Activity,
): string {
  const changedByPull = (effect: string) => (record: SubmissionRecord) =>
    record.changes.some(
      (change) => change.pull?.number === pull && change.effect === effect,
    );
  const started = records.filter(changedByPull("start"));
  const stopped = records
    .filter(changedByPull("stop"))
    .filter((record) => !started.includes(record));
  const sections = started.map((record) =>
    sectionOf(record, context, false, activity),
  );
  const [only] = sections;
  const stoppedSections = stopped.map((record) =>
    sectionOf(record, context, true),
  );
  // For an edit, show the new version's report unfolded, with the replaced version under a subheading.
  return only && sections.length === 1 && stoppedSections.length === 1
    ? reportOf(
        [{ ...only, body: `${only.body}\n\n#${stoppedSections[0]?.body}` }],
        context,
      )
    : reportOf([...sections, ...stoppedSections], context);
}

/** The comment for each pull request's latest preview, and the status for each commit's latest preview. */
function previewViews(
  reported: readonly SubmissionRecord[],
  { records }: RepoState,
  context: ReportContext,
  activity?: Activity,
): Omit<Announcement, "deployments"> {
  const previews = reported.flatMap(({ preview }) => preview ?? []);
  const pulls = uniq(previews.map(({ pull }) => pull));
  const comments = pulls.map((pull) => {
    const latest = latestPreviews(
      records.filter(({ preview }) => preview?.pull === pull),
    );
    const heading = previewHeading(latest[0]?.preview?.head ?? "");
    const report = reportOf(
      latest.map((record) => sectionOf(record, context, false, activity)),
      context,
    );
    return { pull, text: `${heading}\n\n${report}`, isPreview: true };
  });
  const statuses = uniq(previews.map(({ head }) => head)).map((commit) => {
    const latest = latestPreviews(
      records.filter(({ preview }) => preview?.head === commit),
    );
    return { commit, wanted: [previewStatus(latest, context)], prefixes: [] };
  });
  return { comments, statuses: activity ? [] : statuses };
}

function pullViews(
  reported: readonly SubmissionRecord[],
  repo: RepoState,
  context: ReportContext,
  activity?: Activity,
): Omit<Announcement, "deployments"> {
  const pulls = uniq(
    reported.flatMap(({ changes }) =>
      changes.flatMap(({ pull }) => pull?.number ?? []),
    ),
  );
  const { comments, statuses } = previewViews(
    reported,
    repo,
    context,
    activity,
  );
  return {
    comments: [
      ...pulls.map((pull) => ({
        pull,
        text: commentOf(pull, repo.records, context, activity),
      })),
      ...comments,
    ],
    statuses,
  };
}

/** The comments, and previews' statuses, for a job that is still working on these versions. */
export function progressOf(
  repo: RepoState,
  ids: readonly string[],
  activity?: Activity,
): Announcement {
  const byPull = groupBy(
    repo.records,
    (record) => record.preview?.run ?? lastStart(record)?.pull?.number,
  );
  const posting = [...byPull.values()].flatMap((versions) => {
    const stride = Math.ceil(versions.length / MAX_POSTING_VERSIONS);
    return sortBy(versions, ["id"]).filter(
      ({ id }, index) => index % stride === 0 && ids.includes(id),
    );
  });
  const views = pullViews(posting, repo, reportContextOf(repo), activity);
  return { ...views, deployments: [] };
}

/** All that GitHub shows of these versions, and the comments of queued versions, whose position may have changed. */
export function announcementOf(
  repo: RepoState,
  ids: readonly string[],
): Announcement {
  const context = reportContextOf(repo);
  const changed = repo.records.filter(({ id }) => ids.includes(id));
  const queued = repo.records.filter(({ id }) => context.queue.has(id));
  const statuses = changed.flatMap((record) =>
    statusesOf(record, context).map(([commit, own]) => ({
      commit,
      own,
      prefix: statusPrefix(record.id),
    })),
  );
  const views = pullViews([...changed, ...queued], repo, context);
  return {
    comments: views.comments,
    statuses: [
      ...[...groupBy(statuses, ({ commit }) => commit)].map(
        ([commit, all]) => ({
          commit,
          wanted: all.flatMap(({ own }) => own),
          prefixes: all.map(({ prefix }) => prefix),
        }),
      ),
      ...views.statuses,
    ],
    deployments: changed.flatMap(
      (record) => deploymentOf(record, context) ?? [],
    ),
  };
}
