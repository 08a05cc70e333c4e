import * as core from "@actions/core";
import * as z from "zod";
import { type Pull, checkPull } from "#apps/sync/check-pull.ts";
import type { SyncRun } from "#apps/sync/run.ts";
import { fieldOf } from "#base/documents/parse-json.ts";
import { PlatformError } from "#base/errors.ts";
import { EXIT } from "#connect/supervise.ts";
import { action, annotate, summarize, triggeringEvent } from "../frame.ts";

const branchSchema = z.object({
  sha: z.string(),
  repo: z.object({ full_name: z.string() }).nullable(),
});
const pullSchema = z.object({
  number: z.int(),
  head: branchSchema,
  base: branchSchema,
});
const groupSchema = z.object({ head_sha: z.string() });

function pullOfEvent(): Pull {
  const { name: eventName, payload } = triggeringEvent();
  if (eventName === "merge_group") {
    const { head_sha } = groupSchema.parse(fieldOf(payload, "merge_group"));
    return { head: head_sha, merge: head_sha, isFork: false };
  }
  if (eventName !== "pull_request") {
    throw new PlatformError(`The check cannot run on ${eventName}.`, {
      fix: "Trigger the workflow on pull_request or merge_group.",
    });
  }
  const { number, head, base } = pullSchema.parse(
    fieldOf(payload, "pull_request"),
  );
  const isFork = head.repo?.full_name !== base.repo?.full_name;
  return {
    number,
    head: head.sha,
    merge: process.env["GITHUB_SHA"] ?? "",
    isFork,
  };
}

async function main(run: SyncRun): Promise<number> {
  const { files, report, state } = await checkPull(run, pullOfEvent());
  files.forEach((review) => annotate(review.file, review));
  await summarize(report);
  core.setOutput("state", state);
  return state === "success"
    ? EXIT.done
    : EXIT[state === "failure" ? "input" : "platform"];
}

await action(main, { canWait: true });
