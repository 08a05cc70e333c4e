import { readFileSync } from "node:fs";
import type { Fault } from "../../actions/lib/base/errors.ts";
import { parseRecord } from "../../actions/lib/pipeline/record/record-file.ts";
import type { StageOutcome } from "../../actions/lib/pipeline/record/stage-events.ts";
import type { Step } from "../../actions/lib/pipeline/record/steps.ts";
import { nameService } from "../../actions/lib/serving/manifest/service.ts";

const PATH = "test/golden/records/format-1.json";
const {
  model,
  weights,
  service,
  stress,
  sample_prompt: prompt,
} = parseRecord(PATH, readFileSync(PATH, "utf8"));

/** What a step would come to, with a real run's figures and no work. */
export function outcomeOf(step: Step, fault?: Fault): StageOutcome {
  if (!model || !weights || !service || !stress || !prompt) {
    throw new Error(`${PATH} is not the record of a passed run.`);
  }
  if (fault) {
    return {
      type: "failed",
      failure: {
        stage: step.type,
        fault,
        message: "It failed.",
        fix: "Mend it.",
      },
    };
  }
  switch (step.type) {
    case "check": {
      const { model_repo, quantization, serving } = step.submission;
      const { name: _, ...spec } = service;
      const own = nameService("model", {
        ...spec,
        cluster: "main",
        gpus: serving.gpus ?? 1,
        weights_url: `s3://weights/${model_repo}/${quantization.mode}/`,
      });
      return {
        type: "checked",
        preflight: { model, weights, service: own, warnings: [] },
        prompt,
        formatterWarnings: [],
        stored: false,
      };
    }
    case "upload":
      return { type: "uploaded", reused: false };
    case "deploy":
      return {
        type: "deployed",
        endpoint: { url: `http://${step.service.name}`, engine: "vllm" },
        warnings: [],
      };
    case "stress":
      return { type: "stressed", result: stress };
  }
}
