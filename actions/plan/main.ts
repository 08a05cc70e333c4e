import * as core from "@actions/core";
import * as z from "zod";
import { dryRun, startRun } from "#apps/sync/jobs.ts";
import type { PullEvent } from "#apps/sync/preview.ts";
import { isUnconfigured } from "#apps/sync/update.ts";
import { InputError } from "#base/errors.ts";
import { EXIT } from "#connect/supervise.ts";
import { matrixJobsOf } from "#pipeline/planner/claims.ts";
import { PREVIEW_LABEL } from "#pipeline/planner/previews.ts";
import { REQUESTS, type Request } from "#pipeline/planner/request.ts";
import { unscored } from "#pipeline/planner/scoring.ts";
import { NO_CLUSTER, planReport } from "#pipeline/report/plan-report.ts";
import {
  action,
  annotate,
  listInput,
  setJsonOutput,
  summarize,
  triggeringEvent,
} from "../frame.ts";

function requestInput(): Request | undefined {
  const given = core.getInput("request") || "sync";
  const targets = listInput("targets");
  const type = REQUESTS.find((name) => name === given);
  if (type ? targets.length === 0 : given !== "sync" || targets.length > 0) {
    throw new InputError(
      `The request ${given} is not valid with ${targets.length} targets.`,
      {
        fix: `Use ${REQUESTS.join(", ")} with ids or files as targets, or sync with no targets.`,
      },
    );
  }
  return type && { type, targets };
}

const pullEventSchema = z.object({
  action: z.string(),
  label: z.object({ name: z.string() }).optional(),
  sender: z.object({ login: z.string() }),
  pull_request: z.object({
    number: z.int(),
    head: z.object({ sha: z.string().regex(/^[0-9a-f]{40,64}$/) }),
  }),
});

function pullEvent(): PullEvent | undefined {
  const { name, payload } = triggeringEvent();
  if (name !== "pull_request_target") {
    return undefined;
  }
  const {
    action: activity,
    label,
    sender,
    pull_request: pull,
  } = pullEventSchema.parse(payload);
  const event = { pull: pull.number, head: pull.head.sha };
  if (activity === "labeled" && label?.name === PREVIEW_LABEL) {
    return { ...event, labeller: sender.login };
  }
  return activity === "synchronize" ? event : undefined;
}

await action(async (run) => {
  // The job matrix must be valid JSON even if this action fails.
  core.setOutput("legs", []);
  const options = {
    request: requestInput(),
    pullEvent: pullEvent(),
    confirmed: core.getInput("confirm") === "true",
  };
  const isDry = core.getInput("dry-run") === "true";
  const tip = await run.state.read();
  const { settings } = tip;
  if (isUnconfigured(tip)) {
    core.notice(NO_CLUSTER);
    await summarize(NO_CLUSTER);
    return EXIT.done;
  }
  // Later jobs must run even if this one dies after its first commit.
  core.setOutput("active", !isDry);
  core.setOutput("max-parallel", settings.pipeline.max_parallel);
  setJsonOutput("upload-runner", settings.runners.upload);
  setJsonOutput("cluster-runner", settings.runners.cluster);
  const planned = await (isDry ? dryRun : startRun)(run, options);
  const jobs = isDry
    ? []
    : matrixJobsOf(planned, run.id).map((job) => ({
        ...job,
        ids: job.ids.join(" "),
        parts: JSON.stringify(job.parts),
      }));
  planned.files.forEach(({ path, errors }) =>
    annotate(path, { errors, warnings: [] }),
  );
  await summarize(planReport(planned, Date.now()));
  setJsonOutput("legs", jobs);
  const mayDeploy = jobs.length > 0 && settings.score.judge !== undefined;
  core.setOutput(
    "score",
    !isDry && (mayDeploy || unscored(planned, Date.now()).length > 0),
  );
  return EXIT.done;
});
