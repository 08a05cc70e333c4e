import * as z from "zod";
import * as field from "#base/documents/fields.ts";
import { PRESET_NAMES } from "#model/prompt/presets.ts";
import {
  ENGINES,
  METHODS,
  calibrationSchema,
} from "#model/weights/recipe/engine-options.ts";
import { GROUP_SIZES, MODES } from "#model/weights/recipe/recipe.ts";
import { evaluationSchema } from "../settings/evaluation-schema.ts";
import { idleMinutes } from "../settings/idle-schema.ts";
import { stressSchema } from "../settings/stress-schema.ts";
import { replicasSchema } from "./replicas.ts";

export const MAX_STOP_WORDS = 64;
const MAX_CANDIDATES = 64;
export const THINKING_TOKENS = 1024;
export const THINKING_TIMEOUT_S = 120;

function template(description: string): z.ZodOptional<z.ZodString> {
  return z.string("text in double quotes").optional().describe(description);
}

const stoppingWords = z.preprocess(
  (value) => (typeof value === "string" ? [value] : value),
  z
    .array(
      z.string("text that is not empty").min(1),
      `a list of at most ${MAX_STOP_WORDS} texts`,
    )
    .max(MAX_STOP_WORDS),
);

export const generationSchema = field.mapping({
  temperature: field
    .number({ min: 0 })
    .optional()
    .describe(
      "Sampling temperature. 0 always picks the likeliest token. The check refuses more than 2, as vLLM does. Default: the model's, or else 1.",
    ),
  top_p: field
    .number({ above: 0, max: 1 })
    .optional()
    .describe(
      "The probability mass to sample from. Default: the model's, or else 1.",
    ),
  min_p: field.fraction
    .optional()
    .describe(
      "The minimum probability of a token, relative to that of the likeliest token. Default: the model's, or else 0.",
    ),
  top_k: field
    .integer({ min: -1 })
    .optional()
    .describe(
      "The number of tokens to sample from; 0 or -1 for all. Default: the model's, or else all.",
    ),
  presence_penalty: field
    .number({ min: -2, max: 2 })
    .default(0)
    .describe("Discourages tokens that have appeared."),
  frequency_penalty: field
    .number({ min: -2, max: 2 })
    .default(0)
    .describe("Discourages tokens by how often they have appeared."),
  repetition_penalty: field
    .number({ above: 0, max: 2 })
    .optional()
    .describe(
      "Above 1, discourages tokens that are in the prompt or the reply. Default: the model's with its own template, or else 1.",
    ),
  stopping_words: stoppingWords
    .optional()
    .describe(
      "Strings that end a reply, in any order. Default: none with the model's own template, or else the preset's end of turn.",
    ),
  max_input_tokens: field.positiveInteger
    .optional()
    .describe(
      "The prompt is truncated to this many tokens. Default: nothing is cut, and a prompt past the context is refused.",
    ),
  max_output_tokens: field.positiveInteger
    .optional()
    .describe(
      "The maximum length of a reply, in tokens. Default: the rest of the context.",
    ),
  max_thinking_tokens: field.positiveInteger
    .optional()
    .describe(
      `With thinking, the tokens that the model may use before its reply. Default: ${THINKING_TOKENS} with max_output_tokens, or else no limit.`,
    ),
  best_of: field
    .integer({ min: 1, max: MAX_CANDIDATES })
    .optional()
    .describe(
      "How many candidates a reward model picks each reply from. Default: 1.",
    ),
});

const formatterSchema = field.mapping(
  {
    preset: field
      .choice([...PRESET_NAMES, "chat_template"])
      .optional()
      .describe(
        "chat_template is the model's own template. Any other supplies the templates that you omit. Default: chat_template, but pygmalion if you write a template or the model has none.",
      ),
    memory_template: template(
      "Opens the prompt, with the persona as {memory}.",
    ),
    prompt_template: template("Comes second, with the scene as {prompt}."),
    bot_template: template("Formats each {message} from the character."),
    user_template: template("Formats each {message} from the user."),
    response_template: template(
      "Ends the prompt. The model continues from here.",
    ),
    truncate_by_message: field
      .boolean()
      .default(false)
      .describe("Truncate by dropping whole messages, oldest first."),
  },
  { shorthand: "preset" },
);

const quantizationSchema = field.mapping(
  {
    mode: field
      .choice(MODES)
      .optional()
      .describe(
        "The format of the weights. Default: quantization in paddock.yaml, or none for an already quantized model.",
      ),
    engine: field
      .choice(ENGINES)
      .optional()
      .describe(
        "The tool that quantizes the weights. Default: native, or llm-compressor for nvfp4.",
      ),
    method: field
      .choice(METHODS)
      .optional()
      .describe(
        "The algorithm for w4a16. The native engine has balanced, the default for dense models, and rtn. llm-compressor has gptq, the default with calibration, awq and rtn.",
      ),
    calibration: calibrationSchema
      .optional()
      .describe(
        "Calibration data for nvfp4, or for w4a16 with llm-compressor or auto-round: a file's path, or a mapping.",
      ),
    iterations: field
      .integer({ min: 1, max: 10_000 })
      .optional()
      .describe(
        "Tuning steps per layer, for auto-round with calibration. Default: 200.",
      ),
    group_size: z
      .preprocess(field.toNumber, z.literal(GROUP_SIZES, "32, 64 or 128"))
      .optional()
      .describe("The group size for w4a16. Default: the largest that fits."),
  },
  { shorthand: "mode" },
);

const parser = field.text(
  /^[\w.-]{1,64}$/,
  "the name of a parser in vLLM, or none",
);

const servingSchema = field.mapping({
  cluster: field
    .text(/^\S+$/, "the name of a cluster")
    .optional()
    .describe("A cluster in paddock.yaml. Default: the first."),
  gpus: field
    .integer({ min: 1, max: 64 })
    .optional()
    .describe(
      "GPUs for each replica, even if Paddock estimates that the cache needs more. Default: the fewest that fit.",
    ),
  replicas: replicasSchema
    .default(1)
    .describe(
      "The number of server replicas, or a range within which they follow the load. An edit scales the running service.",
    ),
  context: field
    .integer({ min: 64, max: 2 ** 24 })
    .optional()
    .describe(
      "The tokens of a prompt and its reply together. Default: what the two token limits need, if both are set. Or else the model's own, as far as the GPUs for 8,192 hold it.",
    ),
  tool_parser: parser
    .optional()
    .describe(
      "How vLLM reads the model's tool calls, or none. Default: by the chat template.",
    ),
  reasoning_parser: parser
    .optional()
    .describe(
      "How vLLM tells the model's thinking from its answer, or none. Default: by the chat template.",
    ),
  vllm_args: z
    .record(
      z.string(),
      z
        .string("text, a number, true or false")
        .meta({ type: ["string", "number", "boolean"] }),
      "a mapping of flags to values, such as {kv-cache-dtype: fp8}",
    )
    .default({})
    .describe(
      "Flags of vllm serve that the operator allows, with their values. true stands for a bare flag.",
    ),
});

const memberSchema = field.mapping({
  id: field
    .text(/^[a-z0-9_-]+_v[1-9]\d*$/, "a submission id, such as org-model_v1")
    .optional()
    .describe(
      "A version's id. Once an edit has replaced that version, the member follows its file.",
    ),
  name: field
    .text(
      /^[^\p{Cc}]{1,255}$/u,
      "a file's path under submissions/, without .yaml",
    )
    .optional()
    .describe("A submission's name. Give this or an id."),
  weight: field.positiveNumber
    .default(1)
    .describe("This member's share of traffic, relative to the others."),
});

const name = field.text(
  /^[^\p{Cc}]{1,100}$/u,
  "a name of at most 100 characters, on one line",
);

/** Converts only paths that start with `.\` or `..\`, because a POSIX name may contain a backslash. */
function toPosixFolder(value: unknown): unknown {
  const isWindows = typeof value === "string" && /^\.{1,2}\\/.test(value);
  return isWindows ? field.toSlashes(value) : value;
}

const source = z
  .preprocess(toPosixFolder, field.text(/^.+$/, "Org/Model or its Hub URL"))
  .optional();
const revision = field
  .text(/^(?!.*\.\.)[^\s~^:?*[\\]+$/, "a branch, a tag or a commit")
  .optional();

export const submissionSchema = field.mapping({
  submission_type: field
    .choice(["basic", "blend"])
    .default("basic")
    .describe("basic is one model. A blend lists members instead."),
  model_repo: source.describe(
    "A whole model or a PEFT adapter: Org/Model, its Hub URL, s3://bucket/prefix, or a folder that starts with ./, ../ or /. Required, except in a blend.",
  ),
  revision: revision.describe(
    "A branch, tag or commit (default: main). It is resolved once for each version.",
  ),
  subfolder: z
    .preprocess(
      field.toSlashes,
      field.text(
        /^(?!(.*\/)?\.\.(\/|$))[^\\\n]*$/,
        "a path within the repo, with / and without ..",
      ),
    )
    .optional()
    .describe("The folder within the repo that contains the model."),
  base_model: source.describe(
    "An adapter's base, in the forms of model_repo. Default: what adapter_config.json names.",
  ),
  base_revision: revision.describe(
    "The base's branch, tag or commit. It is resolved once, like revision.",
  ),
  adapter: field
    .choice(["merged", "shared"])
    .optional()
    .describe(
      "merged makes a whole model of an adapter. shared serves it on one service with its base's other adapters. Default: merged.",
    ),
  tokenizer: source.describe(
    "Where the tokenizer is, if the checkpoint has none. Default: its parent folder, then the adapter's base.",
  ),
  developer_uid: name
    .optional()
    .describe("The name of the developer who submits the model."),
  model_name: name
    .optional()
    .describe("The display name. Default: the submission id."),
  quantization: quantizationSchema
    .prefault({})
    .describe("How the weights are quantized: a mode, or a mapping."),
  reward_model: name
    .default("default")
    .describe(
      "The reward model in paddock.yaml that ranks the best_of candidates.",
    ),
  thinking: field
    .boolean()
    .optional()
    .describe(
      `true if the model reasons before it answers. The formatter is then chat_template by default, and stress.timeout_s ${THINKING_TIMEOUT_S}. Default: false.`,
    ),
  generation_params: generationSchema
    .prefault({})
    .describe("How replies are sampled."),
  formatter: formatterSchema
    .prefault({})
    .describe(
      "How a conversation becomes a prompt: a preset's name, or a mapping.",
    ),
  serving: servingSchema
    .prefault({})
    .describe("The cluster, GPUs, context, parsers and vLLM flags."),
  stress: stressSchema.prefault({}).describe("The stress check."),
  evaluation: evaluationSchema
    .optional()
    .describe("How the version's quality is measured: none, or a mapping."),
  rollout: field
    .mapping({
      percent: field
        .number({ min: 0, max: 100 })
        .default(100)
        .describe(
          "This version's share of the name. The last version that had the whole name takes the rest.",
        ),
      standby_minutes: field
        .number({ min: 0, max: 43_200 })
        .default(0)
        .describe(
          "How long the version that this one replaces stays running, so that a revert takes seconds.",
        ),
    })
    .optional()
    .describe(
      "How the version takes over its name. An edit of this measures nothing.",
    ),
  members: z
    .array(memberSchema, "a list of at least two {name, weight}")
    .min(2)
    .optional()
    .describe("The models of a blend."),
  active: field
    .boolean()
    .default(true)
    .describe("false frees the GPUs and keeps the weights."),
  pinned: field
    .boolean()
    .default(false)
    .describe(
      "true exempts the version from automatic retirement, and from policy.idle_minutes.",
    ),
  idle_minutes: idleMinutes
    .optional()
    .describe(
      "Frees the GPUs after this long without a request. 0 frees them once the version has been measured and scored. Default: policy.idle_minutes, or else never.",
    ),
});

/** A file's fields, each valid on its own but not yet checked against the others. */
export type SubmissionFields = z.infer<typeof submissionSchema>;
export type GenerationParams = SubmissionFields["generation_params"];

/** What vLLM, transformers and OpenAI call our fields. */
export const SYNONYMS = {
  model: "model_repo",
  repo: "model_repo",
  base: "base_model",
  base_model_name_or_path: "base_model",
  model_id: "model_repo",
  stop: "stopping_words",
  stop_words: "stopping_words",
  max_tokens: "max_output_tokens",
  max_new_tokens: "max_output_tokens",
  n: "best_of",
  enable_thinking: "thinking",
  reasoning: "thinking",
  sampling_params: "generation_params",
  tensor_parallel_size: "gpus",
  max_model_len: "context",
  tool_call_parser: "tool_parser",
};
