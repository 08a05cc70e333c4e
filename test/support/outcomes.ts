import { readFileSync } from "node:fs";
import type { Fault } from "#base/errors.ts";
import { type StageOutcome, endStage } from "#pipeline/record/end-stage.ts";
import type { Event } from "#pipeline/record/events.ts";
import type { Records } from "#pipeline/record/ledger.ts";
import { migrateServices } from "#pipeline/record/migrations.ts";
import {
  type StoredRecord,
  parseRecord,
} from "#pipeline/record/record-file.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { checkOutcome } from "#pipeline/stages/check-step.ts";
import {
  clusterSpecOf,
  switchesInPlace,
} from "#serving/manifest/cluster-spec.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import { nameService } from "#serving/manifest/service.ts";
import { flagArguments } from "#serving/manifest/vllm-command.ts";

const PATH = "test/golden/records/format-1.json";
const { record } = parseRecord(PATH, readFileSync(PATH, "utf8"));
const { model } = record;
const { weights, service, stress, sample_prompt: prompt } = record.main;

function outcomeOf(step: Step, settings?: Settings): StageOutcome {
  if (!model || !weights || !service || !stress || !prompt) {
    throw new Error(`${PATH} is not the record of a passed run.`);
  }
  if (step.stage === "check" && step.input.kept) {
    return {};
  }
  if (step.stage === "check") {
    const { submission } = step.input;
    const { quantization, serving, evaluation, generation_params } = submission;
    const model_repo = submission.adapter ? "Org/Base" : submission.model_repo;
    // Two fit on a pod's disk.
    const adapter = submission.adapter && {
      name: `${submission.model_repo} ${generation_params.temperature}`,
      bytes: 8 * 2 ** 30,
      rank: 8,
    };
    const { name: _, ...spec } = service;
    const stored = settings && {
      ...weights,
      name: `${model_repo}/${quantization.mode}`,
    };
    const cluster = settings?.clusters["main"];
    const replicas = replicaFieldsOf(serving.replicas);
    const own = nameService("model", {
      ...spec,
      cluster: "main",
      gpus: serving.gpus ?? 1,
      ...replicas,
      is_scaling_fixed:
        (replicas.scaling && !switchesInPlace(cluster)) || undefined,
      vllm_args: flagArguments(serving.vllm_args),
      adapters: adapter && { rank: 16, bytes: 1, disk_gib: 20, generation: 1 },
      weights_url: `s3://weights/${model_repo}/${quantization.mode}/`,
      ...(stored &&
        cluster && {
          installation: settings.installation,
          ...clusterSpecOf(cluster, settings, {
            ...stored,
            largestTensorBytes: 0,
          }),
        }),
    });
    const preflight = {
      model,
      weights: stored ?? weights,
      adapter,
      service: own,
      warnings: [],
    };
    const unquantized = nameService("model", {
      ...spec,
      cluster: "main",
      gpus: 2,
      weights_url: `s3://weights/${model_repo}/source/`,
    });
    const needs = {
      weights,
      service: unquantized,
      weights_reused: false,
      is_missing: true,
    };
    const hasSource = step.input.evaluates && evaluation?.against === "source";
    return checkOutcome({
      evaluation: hasSource
        ? { source: { weights: model_repo, texts: "", needs } }
        : undefined,
      preflight,
      model_defaults: { sampling: {} },
      prompt,
      formatterWarnings: [],
      stored: false,
    });
  }
  if (step.stage === "deploy") {
    const url = `http://${step.input.service.name}`;
    return { results: { endpoint: { url, engine: "vllm" }, engine: "vllm" } };
  }
  if (step.stage === "evaluate") {
    return {
      results: {
        evaluation: { passed: true, gate: [], unmeasured: [], notes: [] },
      },
    };
  }
  return {
    results: step.stage === "stress" ? { stress } : { weights_reused: false },
  };
}

/** The event that a step would end with, using a real run's figures and doing no work. */
export function eventOf(
  step: Step,
  at: string,
  fault?: Fault,
  settings?: Settings,
): Event {
  const failure = fault && { fault, message: "It failed.", fix: "Mend it." };
  const outcome = fault ? { failure } : outcomeOf(step, settings);
  return endStage({ stage: step.stage, at, seconds: 1, ...outcome });
}

/** The fields that make a stopped record's JSON that of a deployed one. */
export const DEPLOYED = {
  status: "deployed",
  deployed_at: "2026-01-01T12:00:00Z",
  endpoint: { url: "http://127.0.0.1:8000", engine: "vllm" },
};

/** The records and services of files in format 1. */
export function stateOf(stored: StoredRecord[]): Records {
  const services = migrateServices(stored);
  return {
    records: stored.map((one) => one.record),
    services: new Map(services.map((one) => [one.spec.name, one])),
  };
}
