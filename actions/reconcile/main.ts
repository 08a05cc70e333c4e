import * as core from "@actions/core";
import { action, summarize } from "../frame.ts";
import { collectGarbage } from "../lib/gc/collect.ts";
import { gcReport } from "../lib/report/gc-report.ts";
import { printable } from "../lib/report/printable.ts";
import { EXIT } from "../lib/supervise.ts";
import { reconcile } from "../lib/sync/jobs.ts";

await action(async (run) => {
  const confirmed = core.getInput("confirm") === "true";
  const troubles = await reconcile(run, { confirmed });
  if (core.getInput("gc") === "true") {
    const collection = await collectGarbage(run);
    await summarize(gcReport(collection));
    troubles.push(...collection.troubles);
  }
  const findings = troubles.map(printable);
  findings.forEach((finding) => core.warning(finding));
  core.setOutput("findings", findings);
  return EXIT.done;
});
