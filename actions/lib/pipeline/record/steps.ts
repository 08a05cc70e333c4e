import type { ModelReference } from "../../model/weights/checkpoint/model-reference.ts";
import type { Endpoint } from "../../serving/manifest/endpoint.ts";
import type { Service } from "../../serving/manifest/service.ts";
import type { ModelSubmission } from "../../spec/submission/submission.ts";
import { openAttempt, stageOf } from "./attempts.ts";
import type { Placement } from "./placement.ts";
import type { SubmissionRecord } from "./record.ts";

/** A model at the commit that its record holds. */
export type PinnedModel = ModelReference & { revision: string };

/** A piece of work, with all that it takes to do it. */
export type Step =
  | {
      type: "check";
      model: PinnedModel;
      submission: ModelSubmission;
      /** The calibration data that the version was made with. */
      calibration_sha256?: string;
    }
  | ({
      type: "upload";
      model: PinnedModel;
      calibration_file?: string;
    } & Placement)
  | ({ type: "deploy" } & Placement)
  | {
      type: "stress";
      id: string;
      model: PinnedModel;
      submission: ModelSubmission;
      service: Service;
      endpoint: Endpoint;
    };

/** Undefined where nothing is left to do, or where it waits for GPUs. */
export function nextStep(record: SubmissionRecord): Step | undefined {
  const attempt = openAttempt(record);
  if (attempt === undefined) {
    return undefined;
  }
  const { submission, service, weights, endpoint } = attempt;
  const { model_repo, subfolder, quantization } = submission;
  const model = {
    model_repo,
    subfolder,
    revision: record.model?.commit ?? submission.revision,
  };
  if (service === undefined || weights === undefined) {
    // A version keeps its mode when the operator's default changes.
    const mode = quantization.mode ?? record.weights?.recipe.mode;
    return {
      type: "check",
      model,
      submission: { ...submission, quantization: { ...quantization, mode } },
      calibration_sha256: record.weights?.recipe.engine?.calibration?.sha256,
    };
  }
  const stage = stageOf(attempt);
  if (stage === "upload") {
    const calibration_file = quantization.calibration?.file;
    return { type: "upload", model, weights, service, calibration_file };
  }
  if (stage === "deploy") {
    return { type: "deploy", weights, service };
  }
  return (
    endpoint && {
      type: "stress",
      id: record.id,
      model,
      submission,
      service,
      endpoint,
    }
  );
}
