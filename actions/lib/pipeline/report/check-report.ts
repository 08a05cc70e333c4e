import { createTwoFilesPatch } from "diff";
import { compact, uniqBy } from "es-toolkit";
import {
  type Block,
  code,
  collapsed,
  document,
  fenced,
  noteList,
  plain,
} from "#base/documents/markdown.ts";
import { excerpt } from "#base/documents/printable.ts";
import { problemLines } from "#base/documents/problem.ts";
import { formatBytes, formatParameters, listOf, plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import { describeRecipe } from "#model/weights/recipe/recipe.ts";
import type { Setup } from "#spec/settings/read-settings.ts";
import type { Settings } from "#spec/settings/schema.ts";
import {
  describeReplicas,
  replicaFieldsOf,
} from "#spec/submission/replicas.ts";
import { confirmationNotice } from "../planner/problems.ts";
import type { FileReview } from "../stages/file-review.ts";
import type { Forecast } from "../stages/forecast.ts";
import type { Review } from "../stages/review.ts";
import { type Section, fitSections } from "./fit.ts";
import { describeWaiting } from "./headline.ts";
import { factsTable, operatorFacts, replyFacts } from "./model-facts.ts";
import { NO_CLUSTER } from "./plan-report.ts";

const MAX_BLOCK_LENGTH = 8000;

const TITLES: Record<FileReview["action"], [icon: string, title: string]> = {
  deploy: ["✅", "Deploy"],
  replace: ["✅", "Replace"],
  route: ["✅", "Blend"],
  keep: ["✅", "No restart"],
  evaluate: ["✅", "Evaluate"],
  scale: ["✅", "Scale"],
  wake: ["✅", "Wake"],
  rollback: ["⏪", "Bring back"],
  shift: ["✅", "Shift traffic"],
  pause: ["⏸️", "Pause"],
  teardown: ["🧹", "Tear down"],
  refuse: ["❌", "Refused"],
  ignore: ["⚠️", "Ignored"],
  unchecked: ["⚠️", "Not checked"],
};

function describeStops({ stops }: FileReview): string {
  const sharedWith = stops.flatMap(
    ({ service_stays_for }) => service_stays_for,
  );
  const effect =
    sharedWith.length > 0
      ? `Its service keeps running for ${listOf(sharedWith)}.`
      : "It then holds no GPU, and its weights stay in the store.";
  return `The merge stops ${listOf(stops.map(({ id }) => id))}. ${effect}`;
}

function describeAction(review: FileReview): string {
  const { action, id, stops, errors, obstacle = "" } = review;
  const old = stops[0]?.id;
  switch (action) {
    case "deploy":
      return `The merge deploys ${id}.`;
    case "replace":
      return old === id
        ? `The merge moves ${id} to this service, once it has passed there.`
        : `The merge deploys ${id}, which replaces ${old} once it has passed.`;
    case "route":
      return `After the merge, the gateway routes ${id} to its members.${old ? ` ${describeStops(review)}` : ""}`;
    case "keep":
      return `The version is still ${id}, and nothing restarts.`;
    case "evaluate":
      return `The merge evaluates ${id} again. It keeps serving, whatever the result.`;
    case "scale":
      return `The merge gives ${id} ${describeReplicas(replicaFieldsOf(review.replicas ?? 1))}. The version, its service and its results stay, and no pod restarts.`;
    case "wake":
      return `The merge wakes ${id}, which is not measured again.`;
    case "rollback":
      return `The merge brings back ${id}, which has passed before and is not measured again. ${review.is_warm ? "Its service is running, so it serves at once." : "Its service has to start first."}`;
    case "shift":
      return "Nothing is measured again.";
    case "pause":
    case "teardown":
      return old
        ? describeStops(review)
        : "After the merge, this submission gets no traffic.";
    case "ignore":
      return "The merge deploys nothing from this file.";
    case "refuse":
      return `Line ${errors[0]?.line}: ${errors[0]?.message}`;
    case "unchecked":
      return obstacle;
  }
}

/** What the merge does to the shares of a canary or a blend. */
function describeShares(review: FileReview): string {
  const { action, id, canary, blends = [] } = review;
  const stops = action === "pause" || action === "teardown";
  const others = review.stops.map((other) => other.id);
  const effect = stops
    ? "The other members take its share."
    : "It keeps its share there, and the share goes to whatever answers for this file.";
  return compact([
    canary &&
      !stops &&
      `It is a canary: it gets ${canary.percent}% of the name's requests, and ${canary.other_side} the rest.`,
    !canary &&
      (action === "shift" || (action === "scale" && others.length > 0)) &&
      `The merge gives ${id} the whole name${others.length > 0 ? `, and ${listOf(others)} no more requests` : ""}.`,
    blends.length > 0 &&
      `This file is a member of the blend ${listOf(blends)}. ${effect}`,
  ]).join(" ");
}

function manifestBlock({
  manifest,
  previous_manifest: previous,
}: Forecast): string {
  if (previous === undefined || previous === manifest) {
    return collapsed(
      previous ? "The manifest, unchanged" : "The manifest",
      fenced(manifest.trimEnd(), "yaml"),
    );
  }
  const patch = createTwoFilesPatch("now", "merged", previous, manifest);
  return collapsed(
    "The manifest's changes",
    fenced(patch.slice(patch.indexOf("@@")).trimEnd(), "diff"),
  );
}

function describeSource(source: NonNullable<Forecast["source"]>): string {
  const { gpus, upload_bytes, cost_per_hour: cost, failure } = source;
  if (failure !== undefined || gpus === 0) {
    return failure
      ? `⚠️ will not be measured. ${plain(failure)}`
      : "already measured, so it is not served again";
  }
  const upload =
    upload_bytes > 0 ? `${formatBytes(upload_bytes)} more to upload, and ` : "";
  const price = cost === undefined ? "" : ` at ${cost.toFixed(2)} an hour`;
  return `${upload}${plural(gpus, "GPU")}${price} until it has been measured, once for all versions of this model. This version starts after that`;
}

function forecastBlocks(
  forecast: Forecast,
  settings: Settings,
  showsManifest: boolean,
): Block[] {
  const {
    changed_defaults: changes,
    prompt,
    stored,
    published,
    shared_with,
    waiting,
  } = forecast;
  return [
    waiting && plain(describeWaiting(waiting)),
    factsTable(forecast, [
      ...replyFacts(forecast),
      ["Shared with", plain(listOf(shared_with))],
      [
        "In the store",
        stored === undefined
          ? "not checked"
          : stored
            ? `yes, so ${forecast.adapter ? "at most the adapter" : "nothing"} is uploaded`
            : "not yet",
      ],
      [
        "On the Hub",
        published && `${code(published)}, so quantization is skipped`,
      ],
      [
        forecast.submission.evaluation?.against === "base" ? "Base" : "Source",
        forecast.source && describeSource(forecast.source),
      ],
      ...operatorFacts(forecast, settings),
    ]),
    changes.length > 0 &&
      "The version that it replaces has the old defaults. These change, unless the file writes them out:",
    changes.length > 0 && fenced(changes.join("\n")),
    prompt &&
      `A sample conversation becomes this prompt of ${prompt.tokens} tokens:`,
    prompt && fenced(excerpt(prompt.text, MAX_BLOCK_LENGTH)),
    showsManifest && manifestBlock(forecast),
  ];
}

function sectionOf(
  review: FileReview,
  settings: Settings,
  showsManifest: boolean,
): Section {
  const { file, action, forecast } = review;
  const verdict = TITLES[action].join(" ");
  const problems = problemLines(file, review).join("\n");
  const sentence = `${describeAction(review)} ${describeShares(review)}`.trim();
  const figures =
    forecast &&
    ` ${formatParameters(forecast.model.parameters)}, ${describeRecipe(forecast.weights.recipe)}, ${plural(forecast.service.gpus, "GPU")}.`;
  const body = document([
    `## ${verdict}: ${code(file)}`,
    action !== "refuse" && plain(sentence),
    review.waiting && plain(describeWaiting(review.waiting)),
    problems && fenced(excerpt(problems, MAX_BLOCK_LENGTH)),
    ...(forecast ? forecastBlocks(forecast, settings, showsManifest) : []),
  ]);
  return {
    subject: file,
    verdict,
    detail: sentence + (figures ?? ""),
    body: body.trimEnd(),
    isUrgent: action === "refuse" || action === "unchecked",
  };
}

/** One line, for the commit status. */
export function checkSummary({ files }: Review): string {
  const counts = [...groupBy(files, ({ action }) => action)].map(
    ([action, { length }]) => `${TITLES[action][1]}: ${length}`,
  );
  return counts.join(", ") || "No submission changes";
}

/** The pull request comment that says what a merge would do. */
export function checkReport(
  review: Review,
  { settings, hasClusters }: Setup,
): string {
  // Files that share a service show its manifest once.
  const firsts = uniqBy(review.files, ({ forecast }) =>
    JSON.stringify([forecast?.manifest, forecast?.previous_manifest]),
  );
  const sections = review.files.map((file) =>
    sectionOf(file, settings, firsts.includes(file)),
  );
  return document([
    sections.length === 0
      ? `${checkSummary(review)}.`
      : fitSections(
          `${plural(sections.length, "file")}. ${checkSummary(review)}`,
          sections,
        ).trimEnd(),
    noteList([
      ...(review.unconfirmed.length > 0 ? [confirmationNotice(review)] : []),
      ...(hasClusters ? [] : [NO_CLUSTER]),
    ]),
  ]);
}
