import * as core from "@actions/core";
import { context } from "@actions/github";
import * as z from "zod";
import { checkPull } from "#apps/sync/check-pull.ts";
import type { SyncRun } from "#apps/sync/run.ts";
import { PlatformError } from "#base/errors.ts";
import { EXIT } from "#connect/supervise.ts";
import { action, annotate, summarize } from "../frame.ts";

const branchSchema = z.object({
  sha: z.string(),
  repo: z.object({ full_name: z.string() }).nullable(),
});
const pullSchema = z.object({
  number: z.int(),
  head: branchSchema,
  base: branchSchema,
});

async function main(run: SyncRun): Promise<number> {
  const pull = pullSchema.safeParse(context.payload.pull_request).data;
  if (pull === undefined || context.eventName !== "pull_request") {
    throw new PlatformError(`The check cannot run on ${context.eventName}.`, {
      fix: "Trigger the workflow on pull_request.",
    });
  }
  const { number, head, base } = pull;
  const isFork = head.repo?.full_name !== base.repo?.full_name;
  const { files, report, state } = await checkPull(run, {
    number,
    head: head.sha,
    merge: context.sha,
    isFork,
  });
  files.forEach((review) => annotate(review.file, review));
  await summarize(report);
  core.setOutput("state", state);
  return state === "success"
    ? EXIT.done
    : EXIT[state === "failure" ? "input" : "platform"];
}

await action(main, { canWait: true });
