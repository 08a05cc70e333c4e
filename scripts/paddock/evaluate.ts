import type { Supervision } from "#base/progress.ts";
import { evaluationReport } from "#pipeline/report/evaluation-report.ts";
import { evaluateModel } from "#serving/evaluation/evaluate.ts";
import { readTexts } from "#serving/evaluation/texts.ts";
import { discoverEndpoint } from "#serving/replies/completions.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";
import { openServedModel } from "./served-model.ts";

export interface EvaluateOptions extends CommonOptions {
  url: string;
  referenceUrl?: string;
}

export async function evaluate(
  file: string,
  options: EvaluateOptions,
  supervision: Supervision,
): Promise<number> {
  const { submission, replier, adapters } = await openServedModel(
    file,
    options,
    supervision,
  );
  const { texts, limits = {} } = submission.evaluation ?? {};
  const { url, referenceUrl } = options;
  const result = await evaluateModel(
    {
      ...replier.target,
      reference:
        referenceUrl === undefined
          ? undefined
          : await discoverEndpoint(referenceUrl, supervision.signal),
      texts: await readTexts(adapters.openFile, texts),
      limits,
    },
    supervision,
  );
  printResult(options, { json: result, text: evaluationReport(url, result) });
  return result.passed ? EXIT.done : EXIT.input;
}
