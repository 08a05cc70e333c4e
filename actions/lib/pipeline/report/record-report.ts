import {
  type Medium,
  aside,
  code,
  document,
  fenced,
  noteList,
  plain,
  table,
} from "#base/documents/markdown.ts";
import { formatDuration, listOf } from "#base/format.ts";
import { sum } from "#base/units.ts";
import { completionRequest } from "#serving/replies/request.ts";
import { willBeRetried } from "../planner/lifecycle.ts";
import { PREVIEW_LABEL } from "../planner/previews.ts";
import { awaitsScore } from "../planner/scoring.ts";
import { finalStanding } from "../planner/standing.ts";
import type { Attempt, Failure, PassedAttempt } from "../record/attempt.ts";
import {
  type SubmissionRecord,
  isStopped,
  latestAttempt,
  mainAttempt,
} from "../record/record.ts";
import { STAGES } from "../record/stages.ts";
import {
  type ReportContext,
  describeStanding,
  headlineOf,
} from "./headline.ts";
import { factsTable, operatorFacts } from "./model-facts.ts";
import { scoreSection } from "./score-section.ts";
import { stressDetails } from "./stress-details.ts";
import { keyFiguresTable, stressSections } from "./stress-sections.ts";

type Block = string | false | undefined;

function failureBlocks(
  { stage, fault, message, fix, events, log }: Failure,
  sequel: string,
  medium: Medium = "page",
): Block[] {
  const whose =
    fault === "input" ? "the submission" : "the platform, not the submission";
  return [
    `**${STAGES[stage].label.name}:** ${plain(message)}`,
    `The fault lies with ${whose}. ${plain(fix)}`,
    sequel,
    events && aside("The pods' events", [fenced(events)], medium),
    log && aside("The end of the log", [fenced(log.trimEnd())], medium),
  ];
}

/** What follows a failure in the GitOps flow. */
function sequelOf(
  record: SubmissionRecord,
  { settings, serving }: ReportContext,
): string {
  if (record.preview) {
    return `To try again, add the label ${code(PREVIEW_LABEL)} anew.`;
  }
  const attempt = latestAttempt(record);
  const incumbent = serving.get(record.file);
  const next = willBeRetried(attempt, settings)
    ? `That was try ${attempt.tries} of ${settings.pipeline.tries}. Paddock will try again by itself.`
    : `To try again, change a value in the file, or dispatch a retry of ${code(record.id)}. A model that was mended on the Hub needs a resubmit.`;
  return incumbent
    ? `${code(incumbent)} goes on serving as it did. ${next}`
    : next;
}

function timesTable({ stages }: Attempt): Block {
  const seconds = stages.map((stage) => stage.seconds);
  return (
    stages.length > 0 &&
    table(
      [
        [
          "Stage",
          ...stages.map(({ stage }) => STAGES[stage].label.name),
          "Total",
        ],
        ["Time", ...[...seconds, sum(seconds)].map(formatDuration)],
      ],
      "right",
    )
  );
}

function shellWord(text: string): string {
  return `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** The request of the stress check, for one reply to a short conversation. */
function curlBlock({
  endpoint,
  sample_prompt,
  submission,
}: PassedAttempt): Block {
  if (sample_prompt === undefined) {
    return undefined;
  }
  const request = completionRequest(endpoint, sample_prompt, {
    ...submission.generation_params,
    best_of: 1,
  });
  const body = JSON.stringify({ ...request, cache_salt: undefined });
  return fenced(
    `curl ${shellWord(`${endpoint.url}/v1/completions`)} -H 'content-type: application/json' -d ${shellWord(body)}`,
    "sh",
  );
}

function notesOf({ warnings, stress }: Attempt): string {
  return noteList([...warnings, ...(stress?.notes ?? [])]);
}

/** The figures come first, and the facts are folded away once there are any. */
function bodyBlocks(
  attempt: Attempt,
  facts: readonly Block[],
  medium: Medium,
  score?: Block,
): Block[] {
  const { stress } = attempt;
  const details = [...facts, timesTable(attempt)];
  return stress
    ? [
        keyFiguresTable(stress),
        notesOf(attempt),
        score,
        ...stressSections(stress, medium),
        aside("Details", [...details, ...stressDetails(stress)], medium),
      ]
    : [notesOf(attempt), ...details];
}

function scoreBlock(
  record: SubmissionRecord,
  { settings }: ReportContext,
): Block {
  const { score, score_failure } = record;
  if (score) {
    return scoreSection(score);
  }
  const isDue = awaitsScore(record, settings);
  return score_failure
    ? `⚠️ **Not scored.** ${plain(score_failure.message)}${isDue ? " Paddock will try again by itself." : ""}`
    : isDue && "⏳ Its family-friendly score follows.";
}

function describePublication({
  publication,
}: SubmissionRecord): string | undefined {
  return publication?.failure === undefined
    ? publication && code(publication.repo)
    : `⚠️ not published. ${plain(publication.failure)}`;
}

/** The report of a run on one machine, whose server has stopped. */
export function runReport(
  record: SubmissionRecord,
  medium: Medium = "page",
): string {
  const attempt = mainAttempt(record);
  const { failure, engine } = attempt;
  const { icon, title, line } = describeStanding(finalStanding(attempt));
  return document([
    `## ${icon} ${title}: ${code(record.id)}`,
    ...(failure ? failureBlocks(failure, "", medium) : [plain(line)]),
    ...bodyBlocks(
      attempt,
      [
        factsTable({ ...attempt, model: record.model }, [
          ["Served by", engine && code(`${engine} serve`)],
        ]),
      ],
      medium,
    ),
  ]);
}

/** Where a version stands, and the commit or pull request that stopped it. */
export function briefReport(
  record: SubmissionRecord,
  context: ReportContext,
  beat?: string,
): string {
  const { standing, icon, title, line } = headlineOf(record, context);
  const last = record.changes.at(-1);
  const stopper =
    last?.effect === "stop" &&
    isStopped(record) &&
    (last.pull ? `#${last.pull.number}` : last.commit);
  return document([
    `## ${icon} ${title}: ${code(record.id)}`,
    ...(standing.kind === "failed"
      ? failureBlocks(standing.failure, sequelOf(record, context))
      : [plain(line)]),
    stopper && `It was stopped by ${stopper}.`,
    beat,
  ]).trimEnd();
}

/** A record as Markdown, the verdict first. `beat` says what a job is doing for it now. */
export function recordReport(
  record: SubmissionRecord,
  context: ReportContext,
  beat?: string,
): string {
  const attempt = latestAttempt(record);
  const serving = record.candidate ? undefined : record.serving;
  const developer_uid =
    attempt.submission.developer_uid ?? record.changes[0]?.pull?.author;
  const facts = {
    ...attempt,
    model: record.model,
    score: record.score,
    submission: { ...attempt.submission, developer_uid },
  };
  const holders = context.holders.get(attempt.service?.name ?? "")?.ids ?? [];
  const others = holders.includes(record.id)
    ? holders.filter((id) => id !== record.id)
    : [];
  const blocks = [
    factsTable(facts, [
      ["Shared with", plain(listOf(others))],
      ["On the Hub", describePublication(record)],
      ...operatorFacts(facts, context.settings),
      ["Endpoint", serving && code(serving.endpoint.url)],
    ]),
    serving && curlBlock(serving),
  ];
  return document([
    briefReport(record, context, beat),
    ...bodyBlocks(attempt, blocks, "page", scoreBlock(record, context)),
  ]).trimEnd();
}
