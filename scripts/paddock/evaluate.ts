import { evaluateVersion } from "#apps/sync/one-version.ts";
import type { Supervision } from "#base/progress.ts";
import { openConfiguredRun } from "#connect/run.ts";
import { evaluationReport } from "#pipeline/report/evaluation-report.ts";
import { evaluateServer } from "#serving/evaluation/evaluate-server.ts";
import type { Evaluation } from "#serving/evaluation/result.ts";
import { prompterOf } from "#model/prompt/build-prompt.ts";
import { chatJudgeOf } from "#serving/replies/chat-judge.ts";
import { Replier } from "#serving/replies/replier.ts";
import { readCaseSet, readTextSet } from "#serving/evaluation/sets.ts";
import { evaluationFailure } from "#serving/evaluation/verdict.ts";
import { discoverEndpoint } from "#serving/replies/completions.ts";
import {
  evaluationLimitsOf,
  evaluationOptionsOf,
} from "#spec/settings/evaluation-schema.ts";
import type { RemoteOptions } from "./arguments.ts";
import { withCleanup } from "./configured-run.ts";
import { EXIT, printResult } from "./frame.ts";
import { openServedModel } from "./served-model.ts";

export interface EvaluateOptions extends RemoteOptions {
  url?: string;
  referenceUrl?: string;
}

async function evaluateFile(
  file: string,
  options: EvaluateOptions & { url: string },
  supervision: Supervision,
): Promise<Evaluation & { id: string }> {
  const { submission, replier, tokenizer, adapters } = await openServedModel(
    file,
    options,
    supervision,
  );
  const { url, referenceUrl } = options;
  const { settings, openFile, judgeKey } = adapters;
  const sets = evaluationOptionsOf(submission);
  const endpoint =
    referenceUrl && (await discoverEndpoint(referenceUrl, supervision.signal));
  const target = {
    own: replier,
    reference: endpoint
      ? new Replier({ ...replier.profile, endpoint }, prompterOf(tokenizer))
      : undefined,
    tokenizer,
    texts: (await readTextSet(sets, openFile)).items,
    cases: await readCaseSet(sets, openFile),
    judge: chatJudgeOf(settings, judgeKey),
    limits: evaluationLimitsOf(submission, settings.policy),
  };
  return { id: url, ...(await evaluateServer(target, supervision)) };
}

async function evaluateDeployed(
  target: string,
  { remote }: EvaluateOptions,
  supervision: Supervision,
): Promise<Evaluation & { id: string }> {
  const run = await openConfiguredRun(remote, supervision);
  return withCleanup(run, remote, () => evaluateVersion(run, target));
}

export async function evaluate(
  target: string,
  options: EvaluateOptions,
  supervision: Supervision,
): Promise<number> {
  const { url } = options;
  const result = await (url === undefined
    ? evaluateDeployed(target, options, supervision)
    : evaluateFile(target, { ...options, url }, supervision));
  printResult(options, {
    json: result,
    text: evaluationReport(result.id, result),
  });
  const isComplete = result.unmeasured.length === 0;
  return EXIT[
    evaluationFailure(result)?.fault ?? (isComplete ? "done" : "platform")
  ];
}
