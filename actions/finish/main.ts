import * as core from "@actions/core";
import * as z from "zod";
import { finishRun } from "#apps/sync/finish.ts";
import type { SyncRun } from "#apps/sync/run.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { action, conclude } from "../frame.ts";

async function main(run: SyncRun): Promise<number> {
  const findings = parseJson(core.getInput("findings"), z.array(z.string()));
  const ids = await finishRun(run, {
    workflow: core.getInput("workflow", { required: true }),
    alerts: core.getInput("alert") === "true",
    findings,
    hasRankingFailed: core.getInput("ranking") === "failure",
  });
  return conclude(run, ids);
}

await action(main, { canWait: true });
