#!/usr/bin/env node
// Declares the command line. A subcommand's code is loaded only when it runs.

import { Command, CommanderError, Option } from "commander";
import packageJson from "../../package.json" with { type: "json" };
import { REQUESTS, type Request } from "../../actions/lib/plan/request.ts";
import {
  ENGINES,
  METHODS,
  engineConflicts,
} from "../../actions/lib/weights/engines.ts";
import { GROUP_SIZES, MODES } from "../../actions/lib/weights/recipe.ts";
import {
  engineWishesOf,
  oneOf,
  parseBaseUrl,
  parseRelease,
  parseCount,
  parseAmount,
  parsePort,
  type RemoteOptions,
  type SyncOptions,
} from "./arguments.ts";
import { EXIT, supervised, type CommonOptions } from "./frame.ts";
import type { ChatOptions } from "./chat.ts";
import type { GatewayOptions } from "./gateway.ts";
import type { GcOptions } from "./gc.ts";
import type { InitOptions } from "./init.ts";
import type { LeaderboardOptions } from "./leaderboard.ts";
import type { ScoreOptions } from "./score.ts";
import type { QuantizeOptions } from "./quantize.ts";
import type { RateFilesOptions } from "./rate.ts";
import type { RunOptions } from "./run.ts";
import type { StatusOptions } from "./status.ts";
import type { StressOptions } from "./stress.ts";

const program = new Command("paddock")
  .description(
    "Takes a language model from a submission file to a measured endpoint.",
  )
  .version(packageJson.version)
  .option(
    "--config <file>",
    "the operator's settings (default: ./paddock.yaml)",
  )
  .option("--json", "print the result as JSON")
  .configureHelp({ showGlobalOptions: true })
  .showHelpAfterError("Add --help for the usage and an example.")
  .exitOverride();

function subcommand(
  usage: string,
  description: string,
  example: string,
): Command {
  return program
    .command(usage)
    .description(description)
    .addHelpText("after", `\nExample:\n  paddock ${example}`);
}

const common = (): CommonOptions => program.opts<CommonOptions>();

subcommand(
  "run <file>",
  "quantize, serve and stress a submission on this machine",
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
      "auto takes vLLM where it starts, else transformers",
    )
      .choices(["auto", "vllm", "transformers"])
      .default("auto"),
  )
  .option("--resubmit", "take a new version, at the revision's present commit")
  .action((file: string, options: RunOptions) =>
    supervised(async (supervision) =>
      (await import("./run.ts")).run(
        file,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

subcommand(
  "init [folder]",
  "set up a team's own repository, and overwrite nothing",
  "init --actions my-team/paddock@v0.1.0",
)
  .option(
    "--actions <release>",
    "the released actions, as owner/repository@ref (default: this build's)",
    parseRelease,
  )
  .option("--branch <name>", "the default branch (default: git's)")
  .action((folder: string | undefined, options: InitOptions) =>
    supervised(async () =>
      (await import("./init.ts")).init(folder ?? ".", {
        ...common(),
        ...options,
      }),
    ),
  );

subcommand(
  "validate <files...>",
  "check submission files, with no network",
  "validate submissions/*.yaml",
).action((files: string[]) =>
  supervised(async () =>
    (await import("./validate.ts")).validate(files, common()),
  ),
);

/** A subcommand that reads the repository's state from its remote, never from a checkout. */
function gitOpsCommand(
  usage: string,
  description: string,
  example: string,
): Command {
  return subcommand(usage, description, example).option(
    "--remote <name>",
    "the repository, as a git remote or a URL",
    "origin",
  );
}

function withRequests(command: Command): Command {
  const request = (name: Request["type"], description: string): Option =>
    new Option(`--${name} <ids-or-files...>`, description).conflicts(
      REQUESTS.filter((other) => other !== name),
    );
  return command
    .addOption(request("retry", "start failed or stuck versions again"))
    .addOption(
      request("redeploy", "move to a service made from today's settings"),
    )
    .addOption(
      request(
        "resubmit",
        "take a new version, at the revision's present commit",
      ),
    )
    .option("--confirm", "allow a teardown of most live services");
}

gitOpsCommand(
  "check <file>",
  "say what a merge of this file would do, without reading the weights",
  "check submissions/examples/smollm2.yaml",
).action((file: string, options: RemoteOptions) =>
  supervised(async (supervision) =>
    (await import("./check.ts")).check(
      file,
      { ...common(), ...options },
      supervision,
    ),
  ),
);

withRequests(
  gitOpsCommand(
    "plan",
    "say what a sync would do, and change nothing",
    "plan --redeploy submissions/qwen.yaml",
  ),
).action((options: SyncOptions) =>
  supervised(async (supervision) =>
    (await import("./plan.ts")).plan({ ...common(), ...options }, supervision),
  ),
);

withRequests(
  gitOpsCommand(
    "sync",
    "bring records and clusters into line with the merged files",
    "sync --retry submissions/qwen.yaml",
  ),
).action((options: SyncOptions) =>
  supervised(async (supervision) =>
    (await import("./sync.ts")).sync({ ...common(), ...options }, supervision),
  ),
);

gitOpsCommand(
  "status [id-or-file]",
  "list the versions, or print the report of one",
  "status submissions/qwen.yaml",
)
  .option("--all", "list those that are torn down too")
  .action((target: string | undefined, options: StatusOptions) =>
    supervised(async (supervision) =>
      (await import("./status.ts")).status(
        target,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

gitOpsCommand(
  "gc",
  "delete the weights that no submission needs, and abandoned uploads",
  "gc --dry-run",
)
  .option("--dry-run", "say what would go, and change nothing")
  .option(
    "--grace-days <days>",
    "how long unused weights stay (default: gc.grace_days, or 7)",
    parseAmount,
  )
  .action((options: GcOptions) =>
    supervised(async (supervision) =>
      (await import("./gc.ts")).gc({ ...common(), ...options }, supervision),
    ),
  );

gitOpsCommand(
  "doctor",
  "try each part that the local paddock.yaml configures, and say what to fix",
  "doctor",
).action((options: RemoteOptions) =>
  supervised(async (supervision) =>
    (await import("./doctor.ts")).doctor(
      { ...common(), ...options },
      supervision,
    ),
  ),
);

const OWN_SERVER = "a vLLM server of your own, which serves that file";

gitOpsCommand(
  "chat <id-or-file>",
  "talk to a deployed model, a message on each line",
  "chat org-model_v1 --bot-name Keeper --show-candidates",
)
  .option("--url <url>", OWN_SERVER, parseBaseUrl)
  .option("--bot-name <name>", "the character's name", "Bot")
  .option("--user-name <name>", "your name", "User")
  .option("--memory <text>", "the character's persona", "")
  .option("--scene <text>", "what the conversation opens with", "")
  .option("--show-prompt", "print each prompt")
  .option("--show-candidates", "print the candidates and their scores")
  .action((target: string, options: ChatOptions) =>
    supervised(async (supervision) =>
      (await import("./chat.ts")).chat(
        target,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

gitOpsCommand(
  "score <id-or-file>",
  "have the guard model judge a deployed model's replies",
  "score org-model_v1",
)
  .option("--url <url>", OWN_SERVER, parseBaseUrl)
  .option(
    "--work-dir <folder>",
    "with --url, where the checkpoint and flagged replies are kept",
    ".paddock",
  )
  .option("--fresh", "start again, whatever the checkpoint holds")
  .action((target: string, options: ScoreOptions) =>
    supervised(async (supervision) =>
      (await import("./score.ts")).score(
        target,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

gitOpsCommand(
  "leaderboard",
  "rate all battles, retire the losers and commit the leaderboard",
  "leaderboard --dry-run",
)
  .option("--dry-run", "print it and who would be retired, and change nothing")
  .action((options: LeaderboardOptions) =>
    supervised(async (supervision) =>
      (await import("./leaderboard.ts")).leaderboard(
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

subcommand(
  "quantize <source>",
  "quantize a Hub repo or a folder",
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
    `for llm-compressor: ${METHODS.join(", ")}`,
    oneOf(METHODS),
  )
  .option("--calibration <file>", "JSON Lines of texts or chat messages")
  .option("--samples <count>", "the most calibration samples", parseCount)
  .option("--sample-tokens <count>", "the length of a sample", parseCount)
  .option(
    "--iterations <count>",
    "for auto-round: steps for each layer",
    parseCount,
  )
  .option("--gpus <count>", "how many GPUs will share the model", parseCount, 1)
  .option("--revision <revision>", "a branch, tag or commit (default: main)")
  .option("--subfolder <path>", "where in the repo the model is")
  .action((source: string, options: QuantizeOptions, command: Command) => {
    if (options.groupSize !== undefined && options.mode !== "w4a16") {
      command.error("error: --group-size goes only with --mode w4a16");
    }
    if (!options.calibration && (options.samples ?? options.sampleTokens)) {
      command.error("error: samples need --calibration");
    }
    for (const [name, message] of engineConflicts(engineWishesOf(options))) {
      command.error(`error: --${name}: ${message}`);
    }
    return supervised(async (supervision) =>
      (await import("./quantize.ts")).quantize(
        source,
        { ...common(), ...options },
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
    (await import("./render.ts")).render(file, common(), supervision),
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
    "keep the results as JSON, with every request and reply",
  )
  .option(
    "--baseline <file>",
    "compare with an earlier result on the same hardware",
  )
  .option(
    "--cost-per-hour <price>",
    "what the server costs, for the cost of a thousand replies",
    parseAmount,
  )
  .action((file: string, options: StressOptions) =>
    supervised(async (supervision) =>
      (await import("./stress.ts")).stress(
        file,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

subcommand(
  "gateway",
  "serve chats, battles, votes and the leaderboard over HTTP",
  "gateway --port 8080 --store s3://paddock-weights",
)
  .option(
    "--host <address>",
    "any but loopback needs a token and a secret",
    "127.0.0.1",
  )
  .option("--port <port>", "0 takes any that is free", parsePort, 8080)
  .option("--store <place>", "a folder or an s3:// URL (default: store.url)")
  .action((options: GatewayOptions) =>
    supervised(async (supervision) =>
      (await import("./gateway.ts")).gateway(
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

subcommand(
  "rate <battles...>",
  "rate models from JSON Lines or CSV with model_a, model_b and winner",
  "rate battles/*.csv --anchor my-baseline_v1",
)
  .option("--no-prior", "fit the battles alone, without the weak prior")
  .option(
    "--anchor <id>",
    "the model that stands at 1000 (default: the id that sorts first)",
  )
  .action((files: string[], options: RateFilesOptions) =>
    supervised(async (supervision) =>
      (await import("./rate.ts")).rateFiles(
        files,
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) {
    throw error;
  }
  process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
}
