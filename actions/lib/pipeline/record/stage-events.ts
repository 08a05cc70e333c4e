import type { Endpoint } from "../../serving/manifest/endpoint.ts";
import type { StressResult } from "../../serving/stress/result.ts";
import { describeGateFailure } from "../../serving/stress/verdict.ts";
import { readingFolder } from "./placement.ts";
import type { Check } from "./preflight-schema.ts";
import type { Attempt, Failure, Stage } from "./record.ts";

/** The end of a stage. */
export type StageOutcome =
  /** `stored` is undefined where the store could not be asked. */
  | ({
      type: "checked";
      stored: boolean | undefined;
      /** The Hub repo that the weights can be copied from. */
      published?: string;
    } & Check)
  | { type: "uploaded"; reused: boolean; folder?: string; copied_from?: string }
  | { type: "rendered" }
  | { type: "deployed"; endpoint: Endpoint; warnings: string[] }
  | { type: "stressed"; result: StressResult }
  | { type: "failed"; failure: Failure };

export type StageEvent = StageOutcome & { seconds: number; at: string };

/** What a stage's end changes in its attempt. */
export function stageChanges(
  attempt: Attempt,
  event: StageEvent,
): Partial<Attempt> {
  const after = (stage: Stage): Attempt["stages"] => [
    ...attempt.stages,
    { stage, seconds: event.seconds },
  ];
  const failedWith = (failure: Failure): Partial<Attempt> => ({
    stages: after(failure.stage),
    failure,
    claim: undefined,
    endpoint: undefined,
  });
  switch (event.type) {
    case "checked": {
      const { weights, service, warnings } = event.preflight;
      const checked = {
        weights,
        service,
        warnings: [...warnings, ...event.formatterWarnings],
        sample_prompt: event.prompt,
        stages: after("check"),
      };
      return event.stored
        ? {
            ...checked,
            weights_reused: true,
            stages: [...checked.stages, { stage: "upload", seconds: 0 }],
          }
        : checked;
    }
    case "uploaded":
      return {
        stages: after("upload"),
        weights_reused: event.reused,
        weights_copied_from: event.copied_from,
        service:
          attempt.service &&
          readingFolder(
            attempt.service,
            event.folder,
            attempt.submission.model_repo,
          ),
      };
    case "rendered":
      return { stages: after("render") };
    case "deployed": {
      const { endpoint } = event;
      const warnings = [...attempt.warnings, ...event.warnings];
      return {
        stages: after("deploy"),
        endpoint,
        engine: endpoint.engine,
        warnings,
      };
    }
    case "stressed":
      return {
        stress: event.result,
        ...(event.result.passed
          ? { stages: after("stress"), claim: undefined }
          : failedWith({
              stage: "stress",
              fault: "input",
              ...describeGateFailure(event.result),
            })),
      };
    case "failed":
      return failedWith(event.failure);
  }
}
