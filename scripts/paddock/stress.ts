import { readFile, writeFile } from "node:fs/promises";
import { jsonText, parseJson } from "#base/documents/parse-json.ts";
import { InputError } from "#base/errors.ts";
import type { Supervision } from "#base/progress.ts";
import { stressReport } from "#pipeline/report/stress-sections.ts";
import { withComparison } from "#serving/stress/compare.ts";
import {
  type StressResult,
  stressResultSchema,
} from "#serving/stress/result.ts";
import { fullResults, runStressCheck } from "#serving/stress/stress-check.ts";
import { gateFailure } from "#serving/stress/verdict.ts";
import { readWorkload } from "#serving/stress/workload.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";
import { openServedModel } from "./served-model.ts";

export interface StressOptions extends CommonOptions {
  url: string;
  out?: string;
  baseline?: string;
  costPerHour?: number;
}

async function readBaseline(path: string): Promise<StressResult> {
  const result = parseJson(
    await readFile(path, "utf8").catch(() => ""),
    stressResultSchema,
  );
  if (result === undefined) {
    throw new InputError(
      `${path} is missing, or is not the result of a stress check.`,
      { fix: "Name a file that --out or --json wrote." },
    );
  }
  return result;
}

export async function stress(
  file: string,
  options: StressOptions,
  supervision: Supervision,
): Promise<number> {
  const baseline = options.baseline && (await readBaseline(options.baseline));
  const { submission, replier, tokenizer, adapters } = await openServedModel(
    file,
    options,
    supervision,
  );
  const run = await runStressCheck(
    {
      submission,
      replier,
      tokenizer,
      conversations: await readWorkload(
        submission,
        adapters.openFile,
        replier.profile.context_tokens,
      ),
      policy: adapters.settings.policy.stress.limits,
      hardware: "unknown",
      costPerHour: options.costPerHour,
    },
    supervision,
  );
  const result = baseline
    ? withComparison(run.result, baseline, options.baseline ?? "")
    : run.result;
  printResult(options, {
    json: result,
    text: stressReport(options.url, result, gateFailure(result)),
  });
  if (options.out !== undefined) {
    await writeFile(options.out, jsonText(fullResults({ ...run, result })));
  }
  return result.passed ? EXIT.done : EXIT.input;
}
