// What the comment on a training run's checkpoints adds to its table: a chart, and how to ship the best.

import { attempt, sortBy, uniq, uniqBy } from "es-toolkit";
import { parseDocument } from "yaml";
import { code, document, fenced } from "#base/documents/markdown.ts";
import { checkpointOf } from "#model/weights/checkpoint/model-reference.ts";
import {
  type SubmissionRecord,
  latestAttempt,
  statusOf,
} from "../record/record.ts";
import { chart } from "./chart.ts";
import type { Place } from "./evaluation-summary.ts";
import type { ReportContext } from "./headline.ts";

/** More labels than this would overlap. */
const MOST_LABELS = 12;

function passRateChart(ranked: readonly SubmissionRecord[]): string | false {
  const points = sortBy(
    ranked.map((record) => {
      const { submission, evaluation } = latestAttempt(record);
      const rate = 100 * (evaluation?.cases?.pass_rate ?? 0);
      return { ...checkpointOf(submission), rate: Number(rate.toFixed(1)) };
    }),
    ["step"],
  );
  const steps = uniq(points.flatMap(({ step }) => step ?? []));
  const isOneRun =
    steps.length === points.length &&
    uniqBy(points, ({ run }) => run).length === 1;
  return (
    isOneRun &&
    chart([
      'title "Cases that pass"',
      steps.length > MOST_LABELS
        ? `x-axis "Checkpoint, from step ${steps[0]} to step ${steps.at(-1)}" 1 --> ${steps.length}`
        : `x-axis "Step" [${steps.map((step) => `"${step}"`).join(", ")}]`,
      'y-axis "%" 0 --> 100',
      `line [${points.map(({ rate }) => rate).join(", ")}]`,
    ])
  );
}

function shipping(
  { id, file, main }: SubmissionRecord,
  { files }: ReportContext,
): string[] {
  const text = files.find(({ path }) => path === file)?.text;
  if (!text) {
    return [];
  }
  const lines = parseDocument(text, { schema: "failsafe" });
  lines.delete("adapter");
  lines.delete("idle_minutes");
  const how = main.submission.adapter
    ? "merged, save this as"
    : `delete ${code(file)} and save this as`;
  const [, yaml] = attempt(() =>
    lines.toString({ lineWidth: 0, flowCollectionPadding: false }),
  );
  return yaml === null
    ? []
    : [
        `To ship ${code(id)} under a name, ${how} \`submissions/NAME.yaml\`:`,
        fenced(yaml.trimEnd(), "yaml"),
      ];
}

/** Empty unless cases have ranked the versions of several files. */
export function sweepSection(
  versions: readonly (Partial<Place> & { record: SubmissionRecord })[],
  context: ReportContext,
): string {
  const ranked = sortBy(
    versions.filter(
      ({ place, record }) => place && latestAttempt(record).evaluation?.cases,
    ),
    ["place"],
  ).map(({ record }) => record);
  const best = ranked.find(({ passed_at }) => passed_at);
  const isSettled = versions.every(
    ({ record }) => statusOf(record) !== "pending",
  );
  return uniqBy(ranked, ({ file }) => file).length < 2
    ? ""
    : document([
        passRateChart(ranked),
        ...(best && isSettled ? shipping(best, context) : []),
      ]).trim();
}
