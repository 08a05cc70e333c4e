import { InputError } from "#base/errors.ts";
import { traitsOf } from "#model/prompt/chat-template.ts";
import { thinkingMarksOf } from "#model/prompt/thinking.ts";
import {
  type ModelTokenizer,
  loadTokenizer,
  readTokenizerConfig,
} from "#model/prompt/tokenizer.ts";
import { pinsIn } from "#model/weights/adapter/gather.ts";
import {
  type Checkpoint,
  filesOf,
  tensorsOf,
} from "#model/weights/checkpoint/checkpoint.ts";
import { architectureOf } from "#model/weights/checkpoint/model-config.ts";
import { countParameters } from "#model/weights/checkpoint/parameters.ts";
import { bytesOf } from "#model/weights/checkpoint/safetensors.ts";
import type { ModelSource } from "#model/weights/checkpoint/source.ts";
import type { Calibration } from "#model/weights/recipe/calibration.ts";
import { engineWarnings } from "#model/weights/recipe/choose-method.ts";
import { resolveEngine } from "#model/weights/recipe/engine-options.ts";
import {
  type QuantizationRequest,
  type Recipe,
  isBalanced,
  weightsName,
} from "#model/weights/recipe/recipe.ts";
import {
  chosenCluster,
  clusterSpecOf,
  switchesInPlace,
} from "#serving/manifest/cluster-spec.ts";
import { type ChatFormat, withParsers } from "#serving/manifest/parsers.ts";
import {
  allowedGpus,
  gpusHeldBy,
  nameService,
} from "#serving/manifest/service.ts";
import { SLOTS } from "#serving/manifest/shared-base.ts";
import { sizeService } from "#serving/manifest/sizing.ts";
import { flagArguments } from "#serving/manifest/vllm-command.ts";
import { outputTokensOf } from "#serving/replies/request.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { idStem } from "#spec/submission/id.ts";
import { ownerRefusal } from "#spec/submission/policy.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import type { ModelSubmission } from "#spec/submission/submission.ts";
import type { Preflight } from "../record/preflight-schema.ts";
import { planSharing } from "./share-base.ts";

export interface OpenedModel {
  source: ModelSource;
  checkpoint: Checkpoint;
  /** Loaded here if it is needed and absent. */
  tokenizer?: ModelTokenizer;
  /** It is to be served on this machine, perhaps by transformers. */
  isLocal?: boolean;
  /** How the version's weights were made. It keeps them when a default changes. */
  kept?: Recipe;
}

async function chatFormatOf(
  { thinking }: ModelSubmission,
  { source, tokenizer }: OpenedModel,
): Promise<ChatFormat> {
  const chat = tokenizer ?? (await readTokenizerConfig(source));
  const thinks = thinking ?? (traitsOf(chat)?.thinks ?? "never") !== "never";
  const marks = thinks
    ? thinkingMarksOf(tokenizer ?? (await loadTokenizer(source)))
    : undefined;
  return { template: chat.chatTemplate, thinkingToken: marks?.token };
}

function requestOf(
  { quantization, adapter }: ModelSubmission,
  kept: Recipe | undefined,
  defaultMode: Recipe["mode"],
  calibration: Calibration | undefined,
): QuantizationRequest {
  const { mode = kept?.mode ?? defaultMode, method, group_size } = quantization;
  const keepsColumns = adapter ?? (kept && !isBalanced(kept));
  return {
    mode,
    group_size,
    method: method ?? (keepsColumns ? "rtn" : kept && "balanced"),
    engine: kept?.engine ?? resolveEngine(quantization, calibration?.sha256),
  };
}

/** Plans the weights and the service without creating either. Throws for a submission that cannot work. */
export async function preflight(
  submission: ModelSubmission,
  model: OpenedModel,
  settings: Settings,
  calibration?: Calibration,
): Promise<Preflight> {
  const { source, isLocal } = model;
  const { generation_params: params, serving } = submission;
  const [clusterName, cluster] = chosenCluster(settings, serving.cluster) ?? [];
  if (clusterName === undefined || cluster === undefined) {
    throw new InputError(`paddock.yaml has no cluster ${serving.cluster}.`, {
      fix: "Name a cluster that paddock.yaml lists.",
      field: "serving.cluster",
    });
  }

  const refusal =
    source.base &&
    ownerRefusal(source.base.split("/", 2).join("/"), settings.policy);
  if (refusal) {
    throw new InputError(
      `The adapter's base is ${source.base}, but ${refusal}.`,
      {
        fix: "Copy the base to an allowed owner, and name the copy in base_model.",
        field: "base_model",
      },
    );
  }

  const shared =
    submission.adapter &&
    (await planSharing(submission, source, isLocal ? undefined : cluster));
  const { checkpoint } = shared ?? model;
  const origin = shared?.origin ?? submission;
  const { prior } = checkpoint;
  const output = outputTokensOf(params, submission.thinking);
  // This machine's GPUs are not those of the cluster's settings.
  const isSizedByLimits = isLocal || (params.max_input_tokens && output);
  const { gpus, contextTokens, plan, warnings, vllmArguments } = sizeService({
    checkpoint,
    quantization: requestOf(
      submission,
      model.kept,
      prior ? "none" : settings.quantization,
      calibration,
    ),
    tokens: (params.max_input_tokens ?? 1) + (output ?? 1),
    context: serving.context ?? (isSizedByLimits ? "limits" : "most"),
    gpu: cluster.gpu,
    gpus: serving.gpus,
    needsVllm: !isLocal,
    slotsBytes: shared && SLOTS * shared.slot.bytes,
    vllmArguments: withParsers(
      flagArguments(serving.vllm_args),
      serving,
      await chatFormatOf(submission, model),
      cluster.image,
    ),
  });

  const replicas = replicaFieldsOf(serving.replicas);
  const held = gpusHeldBy({ gpus, ...replicas });
  const allowed = allowedGpus(clusterName, settings);
  if (held > allowed) {
    throw new InputError(
      `This submission needs ${held} GPUs, and the operator's policy allows ${allowed}.`,
      {
        fix: "Use fewer replicas or GPUs, or a smaller quantization mode.",
        field: "serving",
      },
    );
  }

  const commit = await source.commit(filesOf(checkpoint));
  const name = weightsName(
    {
      commit: (await shared?.source.commit(filesOf(checkpoint))) ?? commit,
      subfolder: origin.subfolder,
    },
    plan.recipe,
  );
  // Quantizing makes no tensor larger.
  const largestTensorBytes = tensorsOf(checkpoint).reduce(
    (largest, tensor) => Math.max(largest, bytesOf(tensor)),
    0,
  );
  return {
    model: {
      commit,
      base: source.base,
      architecture: architectureOf(checkpoint.config),
      parameters: countParameters(checkpoint),
      bytes: plan.sourceBytes,
      prior_quantization: prior?.method,
    },
    weights: { name, recipe: plan.recipe, bytes: plan.outputBytes },
    adapter: shared?.adapter,
    service: nameService(idStem(origin.model_repo), {
      installation: settings.installation,
      cluster: clusterName,
      ...clusterSpecOf(cluster, settings, {
        name,
        bytes: plan.outputBytes,
        largestTensorBytes,
      }),
      gpus,
      ...replicas,
      is_scaling_fixed:
        (replicas.scaling && !switchesInPlace(cluster)) || undefined,
      context_tokens: contextTokens,
      vllm_args: vllmArguments,
      adapters: shared && {
        ...shared.slot,
        disk_gib: cluster.adapter_disk_gib,
        generation: 1,
      },
    }),
    warnings: [
      ...warnings,
      ...(shared ? [] : engineWarnings(checkpoint, plan.recipe, calibration)),
      ...(submission.tokenizer && !pinsIn(commit).tokenizer
        ? [
            `${source.name} has a tokenizer of its own, so that of ${submission.tokenizer} is not used.`,
          ]
        : []),
    ],
  };
}
