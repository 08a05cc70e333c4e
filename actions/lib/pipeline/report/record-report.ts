import { compact, sortBy, sum } from "es-toolkit";
import {
  type Block,
  type Medium,
  aside,
  code,
  document,
  fenced,
  noteList,
  plain,
  table,
} from "#base/documents/markdown.ts";
import { formatDuration, formatTime, listOf, plural } from "#base/format.ts";
import { baseUrlOf } from "#serving/manifest/endpoint.ts";
import { hasOwnTemplate, profileOf } from "#serving/replies/profile.ts";
import {
  APIS,
  inDialectOf,
  promptFields,
  willThink,
  withDefaults,
} from "#serving/replies/request.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { nameOf } from "#spec/submission/managed-file.ts";
import { willBeRetried } from "../planner/follow-file.ts";
import { PREVIEW_LABEL } from "../planner/previews.ts";
import { awaitsScore } from "../planner/scoring.ts";
import { finalPhase } from "../planner/phase.ts";
import type { Attempt, Failure } from "../record/attempt.ts";
import {
  type RunningAttempt,
  type SubmissionRecord,
  isDeployed,
  isEvaluating,
  latestAttempt,
} from "../record/record.ts";
import { serviceOf } from "../record/service-record.ts";
import { STAGES, STAGE_NAMES } from "../record/stages.ts";
import { casesBlocks } from "./cases-section.ts";
import { evaluationBlocks, verdictBlock } from "./evaluation-report.ts";
import {
  type ReportContext,
  describePhase,
  describeUnhealthy,
  headlineOf,
} from "./headline.ts";
import { factsTable, operatorFacts } from "./model-facts.ts";
import { scoreSection } from "./score-section.ts";
import { stressDetails } from "./stress-details.ts";
import { keyFiguresTable, stressSections } from "./stress-sections.ts";

const HELLO = [{ role: "user", content: "Hello" }];

function failureBlocks(
  { stage, fault, message, fix, events, log }: Failure,
  nextSteps: string,
  medium: Medium = "page",
): Block[] {
  const culprit =
    fault === "input" ? "the submission" : "the platform, not the submission";
  return [
    `**${STAGES[stage].label.name}:** ${plain(message)}`,
    `The fault lies with ${culprit}. ${plain(fix)}`,
    nextSteps,
    events && aside("The pods' events", [fenced(events)], medium),
    log && aside("The end of the log", [fenced(log.trimEnd())], medium),
  ];
}

/** What happens next after a failure in the GitOps flow, and how to retry. */
function nextStepsOf(
  record: SubmissionRecord,
  { settings, routes }: ReportContext,
): string {
  if (record.preview) {
    return `To retry, add the label ${code(PREVIEW_LABEL)} again.`;
  }
  const attempt = latestAttempt(record);
  const incumbent = routes.get(record.file)?.[0]?.id;
  const next = willBeRetried(attempt, settings)
    ? `That was try ${attempt.tries} of ${settings.pipeline.tries}. Paddock will retry automatically.`
    : `To try again, change a value in the file, or dispatch a retry of ${code(record.id)}. If you fixed the model on the Hub, dispatch a resubmit instead.`;
  return incumbent ? `${code(incumbent)} is still serving. ${next}` : next;
}

function timesTable({ stages, source }: Attempt): Block {
  const all = [
    ...sortBy(stages, [({ stage }) => STAGE_NAMES.indexOf(stage)]).map(
      ({ stage, seconds }) => ({
        name: STAGES[stage].label.name,
        seconds,
      }),
    ),
    ...(source?.seconds ? [{ name: "Source", seconds: source.seconds }] : []),
  ];
  const names = all.map(({ name }) => name);
  const seconds = all.map((stage) => stage.seconds);
  const header = ["Stage", ...names, "Total"];
  const times = ["Time", ...[...seconds, sum(seconds)].map(formatDuration)];
  return stages.length > 0 && table([header, times], "right");
}

function shellQuote(text: string): string {
  return `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

function curlBlock(url: string, request: object, flags = ""): Block {
  // A report would alter these characters, but not their escapes.
  const body = JSON.stringify(request).replaceAll(
    /[\u007F-\u009F\u200B-\u200F\u2028-\u202E\u2066-\u2069\uFEFF]|(?<=##)\[/g,
    (character) =>
      `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  return fenced(
    `curl ${shellQuote(url)}${flags} -H 'content-type: application/json' -d ${shellQuote(body)}`,
    "sh",
  );
}

/** Calls a file's name through the gateway. */
function callByName(gateway: string, file: string): Block {
  return curlBlock(
    `${baseUrlOf(gateway)}/v1/chat/completions`,
    { model: nameOf(file), messages: HELLO },
    ' -H "authorization: Bearer $PADDOCK_GATEWAY_TOKEN"',
  );
}

/** Asks the service for one reply, as the gateway would. */
function callService(attempt: RunningAttempt, settings: Settings): Block {
  const profile = profileOf(attempt, settings);
  const { endpoint, sample_prompt: prompt } = attempt;
  const api = hasOwnTemplate(profile) ? "chat" : "text";
  const fields =
    api === "chat"
      ? { messages: HELLO }
      : prompt && promptFields(endpoint, [prompt]);
  return (
    fields &&
    curlBlock(
      endpoint.url + APIS[api].path,
      inDialectOf(
        profile,
        withDefaults(profile, api, fields, willThink(profile)),
      ),
    )
  );
}

function notesOf({
  warnings,
  stress,
  service,
  measured_replicas: measured,
}: Attempt): string {
  const scaled =
    measured === undefined || measured === service?.replicas
      ? []
      : [
          `These figures are for ${plural(measured, "replica")}. To measure the present number, dispatch a redeploy.`,
        ];
  return noteList([...warnings, ...scaled, ...(stress?.notes ?? [])]);
}

/** Once there are stress results they come first, and the model's facts are collapsed under "Details". */
function bodyBlocks(
  attempt: Attempt,
  facts: readonly Block[],
  medium: Medium,
  score?: Block,
): Block[] {
  const { stress, evaluation } = attempt;
  const details = [...facts, timesTable(attempt)];
  return stress
    ? [
        ...casesBlocks(evaluation?.cases, medium),
        keyFiguresTable(stress),
        notesOf(attempt),
        score,
        ...(evaluation ? evaluationBlocks(evaluation, medium) : []),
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
    ? `⚠️ **Not scored.** ${plain(score_failure.message)}${isDue ? " Paddock will retry automatically." : ""}`
    : isDue && "⏳ Waiting for the family-friendly score.";
}

function describePublication({
  publication,
}: SubmissionRecord): string | undefined {
  return publication?.failure === undefined
    ? publication && code(publication.repo)
    : `⚠️ not published. ${plain(publication.failure)}`;
}

/** The report of a local run, whose server has stopped. */
export function runReport(
  record: SubmissionRecord,
  medium: Medium = "page",
): string {
  const attempt = record.main;
  const { failure, engine, evaluation } = attempt;
  const { icon, title, line } = describePhase(finalPhase(attempt));
  const facts = factsTable({ ...attempt, model: record.model }, [
    ["Served by", engine && code(`${engine} serve`)],
  ]);
  return document([
    `## ${icon} ${title}: ${code(record.id)}`,
    evaluation && verdictBlock(evaluation),
    ...(failure ? failureBlocks(failure, "", medium) : [plain(line)]),
    ...bodyBlocks(attempt, [facts], medium),
  ]);
}

/** Says so if the version has only a share of its name, or has come back with its earlier results. */
function describeTraffic(
  record: SubmissionRecord,
  { routes }: ReportContext,
): Block {
  const { id, passed_at = "", deployed_at = "" } = record;
  const [own, other] = sortBy(routes.get(record.file) ?? [], [
    (target) => target.id !== id,
  ]);
  return compact([
    own?.id === id &&
      other &&
      `It gets ${own.weight}% of the requests for ${code(nameOf(record.file))}, and ${code(other.id)} the rest.`,
    passed_at < deployed_at &&
      `It came back without being measured again, so its figures are those of ${formatTime(passed_at)}.`,
  ]).join(" ");
}

/** A version's headline or failure, and the commit or pull request that stopped it. */
export function briefReport(
  record: SubmissionRecord,
  context: ReportContext,
  heartbeat?: string,
): string {
  const { phase, icon, title, line } = headlineOf(record, context);
  const { evaluation } = latestAttempt(record);
  const last = record.changes.at(-1);
  const { unhealthy } = serviceOf(record, context.services) ?? {};
  const stoppedBy =
    last?.effect === "stop" &&
    record.wish !== "serve" &&
    (last.pull ? `#${last.pull.number}` : last.commit);
  return document([
    `## ${icon} ${title}: ${code(record.id)}`,
    phase.kind !== "stopped" && evaluation && verdictBlock(evaluation),
    ...(phase.kind === "failed"
      ? failureBlocks(phase.failure, nextStepsOf(record, context))
      : [plain(line)]),
    unhealthy &&
      phase.kind !== "unhealthy" &&
      plain(`🚨 ${describeUnhealthy(unhealthy)}`),
    unhealthy &&
      `${unhealthy.answers ? "Its other replicas still answer" : "It is left out of battles until it answers again"}. ${code(`paddock logs ${record.id}`)} prints its pods' logs and events.`,
    describeTraffic(record, context),
    isEvaluating(record) && "⏳ An evaluation is under way.",
    stoppedBy && `It was stopped by ${stoppedBy}.`,
    heartbeat,
  ]).trimEnd();
}

/** A record's full report, with the verdict first. `heartbeat` says what a job is doing for it now. */
export function recordReport(
  record: SubmissionRecord,
  context: ReportContext,
  heartbeat?: string,
): string {
  const attempt = latestAttempt(record);
  const serving = !record.move && isDeployed(record) ? record.main : undefined;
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
  const { url: gateway } = context.settings.gateway;
  const blocks = [
    factsTable(facts, [
      ["Shared with", plain(listOf(others))],
      ["On the Hub", describePublication(record)],
      ...operatorFacts(facts, context.settings),
      ["Endpoint", serving && code(serving.endpoint.url)],
    ]),
    serving &&
      (gateway === undefined
        ? callService(serving, context.settings)
        : callByName(gateway, record.file)),
  ];
  return document([
    briefReport(record, context, heartbeat),
    ...bodyBlocks(attempt, blocks, "page", scoreBlock(record, context)),
  ]).trimEnd();
}
