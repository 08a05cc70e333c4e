import { type Command, Option } from "commander";
import { MAX_FILES } from "#apps/new/sweep.ts";
import {
  ENGINES,
  METHODS,
  engineConflicts,
} from "#model/weights/recipe/engine-options.ts";
import { GROUP_SIZES, MODES } from "#model/weights/recipe/recipe.ts";
import {
  engineRequestOf,
  oneOf,
  parseAmount,
  parseBaseUrl,
  parseCount,
  parsePort,
} from "../arguments.ts";
import { supervised } from "../frame.ts";
import type { NewOptions } from "../new.ts";
import type { QuantizeOptions } from "../quantize.ts";
import type { RunOptions } from "../run.ts";
import type { StressOptions } from "../stress.ts";
import { globalOptions, program, subcommand } from "./program.ts";

export function declareMachineCommands(): void {
  program.commandsGroup("On this machine:");

  subcommand(
    "new <models...>",
    "write a submission that passes the check, for a model or for each match of a pattern",
    "new Qwen/Qwen3-0.6B --set generation_params.temperature=0.7,1.0",
  )
    .option(
      "--set <field=values>",
      `set a field; with several values, write a file for each combination, up to ${MAX_FILES}`,
      (text: string, earlier?: string[]) => [...(earlier ?? []), text],
    )
    .action((models: string[], options: NewOptions) =>
      supervised(async (supervision) =>
        (await import("../new.ts")).createSubmissions(
          models,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  subcommand(
    "run <files...>",
    "quantize, serve, stress and evaluate submissions on this machine",
    "run submissions/examples/smollm2.yaml",
  )
    .option(
      "--work-dir <folder>",
      "where records, weights and reports are kept",
      ".paddock",
    )
    .addOption(
      new Option(
        "--engine <name>",
        "auto uses vLLM if it can start, otherwise transformers",
      )
        .choices(["auto", "vllm", "transformers"])
        .default("auto"),
    )
    .option(
      "--resubmit",
      "create a new version from the model revision's latest commit",
    )
    .option("--serve", "leave the models and the gateway running until Ctrl-C")
    .addOption(
      new Option(
        "--port <port>",
        "the gateway's port; implies --serve (default: 8080, or else a free one)",
      )
        .argParser(parsePort)
        .implies({ serve: true }),
    )
    .action((files: string[], options: RunOptions) =>
      supervised(async (supervision) =>
        (await import("../run.ts")).run(
          files,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  subcommand(
    "validate <files...>",
    "check submission files, with no network",
    "validate submissions/*.yaml",
  ).action((files: string[]) =>
    supervised(async () =>
      (await import("../validate.ts")).validate(files, globalOptions()),
    ),
  );

  subcommand(
    "quantize <source>",
    "quantize a model or merge an adapter, from the Hub, a bucket or a folder",
    "quantize HuggingFaceTB/SmolLM2-135M-Instruct --mode w4a16 --out smollm2-w4a16",
  )
    .requiredOption("--mode <mode>", MODES.join(", "), oneOf(MODES))
    .requiredOption("--out <place>", "a folder or an s3:// URL")
    .option(
      "--group-size <size>",
      "for w4a16: 128, 64 or 32 (default: the largest that fits)",
      oneOf(GROUP_SIZES),
    )
    .option(
      "--engine <name>",
      `${ENGINES.join(", ")} (default: native)`,
      oneOf(ENGINES),
    )
    .option(
      "--method <name>",
      "balanced or rtn; for llm-compressor, gptq, awq or rtn",
      oneOf(METHODS),
    )
    .option("--calibration <file>", "JSON Lines of texts or chat messages")
    .option(
      "--samples <count>",
      "the maximum number of calibration samples",
      parseCount,
    )
    .option(
      "--sample-tokens <count>",
      "the length of a calibration sample, in tokens",
      parseCount,
    )
    .option(
      "--iterations <count>",
      "for auto-round: steps for each layer",
      parseCount,
    )
    .option(
      "--gpus <count>",
      "how many GPUs will share the model",
      parseCount,
      1,
    )
    .option("--revision <revision>", "a branch, tag or commit (default: main)")
    .option("--subfolder <path>", "the repo's subfolder that holds the model")
    .option(
      "--base <model>",
      "an adapter's base (default: what adapter_config.json names)",
    )
    .option("--base-revision <revision>", "the base's branch, tag or commit")
    .option(
      "--tokenizer <model>",
      "where the tokenizer is, if the source has none",
    )
    .option(
      "--part <K/N>",
      "store only the Kth of N shares of the files; the last part to finish completes the weights",
    )
    .action((source: string, options: QuantizeOptions, command: Command) => {
      if (options.groupSize !== undefined && options.mode !== "w4a16") {
        command.error("error: --group-size requires --mode w4a16");
      }
      if (!options.calibration && (options.samples ?? options.sampleTokens)) {
        command.error(
          "error: --samples and --sample-tokens require --calibration",
        );
      }
      for (const [name, message] of engineConflicts(engineRequestOf(options))) {
        command.error(`error: --${name}: ${message}`);
      }
      return supervised(async (supervision) =>
        (await import("../quantize.ts")).quantize(
          source,
          { ...globalOptions(), ...options },
          supervision,
        ),
      );
    });

  subcommand(
    "render <file>",
    "print a submission's manifest",
    "render submissions/examples/smollm2.yaml",
  ).action((file: string) =>
    supervised(async (supervision) =>
      (await import("../render.ts")).render(file, globalOptions(), supervision),
    ),
  );

  subcommand(
    "stress <file>",
    "stress a running vLLM server with a submission's requests",
    "stress submissions/examples/smollm2.yaml --url http://127.0.0.1:8000",
  )
    .requiredOption("--url <url>", "the server, without /v1", parseBaseUrl)
    .option(
      "--out <file>",
      "save the results as JSON, with every request and reply",
    )
    .option(
      "--baseline <file>",
      "compare with an earlier result on the same hardware",
    )
    .option(
      "--cost-per-hour <price>",
      "the server's hourly price, used to compute the cost per thousand replies",
      parseAmount,
    )
    .action((file: string, options: StressOptions) =>
      supervised(async (supervision) =>
        (await import("../stress.ts")).stress(
          file,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );
}
