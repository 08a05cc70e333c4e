import { type Command, Option } from "commander";
import { parseBaseUrl, parsePort } from "../arguments.ts";
import type { ChatOptions } from "../chat.ts";
import type { CompareOptions } from "../compare.ts";
import type { EvaluateOptions } from "../evaluate.ts";
import { supervised } from "../frame.ts";
import type { GatewayOptions } from "../gateway.ts";
import type { LeaderboardOptions } from "../leaderboard.ts";
import type { RateFilesOptions } from "../rate.ts";
import type { ScoreOptions } from "../score.ts";
import {
  gitOpsCommand,
  globalOptions,
  program,
  subcommand,
} from "./program.ts";

const OWN_SERVER = "your own vLLM server, running the submission file's model";

export function declareArenaCommands(): void {
  program.commandsGroup("After deployment:");

  gitOpsCommand(
    "chat <id-or-file>",
    "chat with a deployed model, one message per input line",
    "chat org-model_v1 --bot-name Keeper --show-candidates",
  )
    .option("--url <url>", OWN_SERVER, parseBaseUrl)
    .option("--bot-name <name>", "the character's name", "Bot")
    .option("--user-name <name>", "your name", "User")
    .option("--memory <text>", "the character's persona", "")
    .option("--scene <text>", "the scenario that opens the conversation", "")
    .option("--show-prompt", "print each prompt")
    .option("--show-candidates", "print the candidates and their scores")
    .action((target: string, options: ChatOptions) =>
      supervised(async (supervision) =>
        (await import("../chat.ts")).chat(
          target,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  gitOpsCommand(
    "evaluate <id-or-file>",
    "measure a deployed model's quality, or a running server's",
    "evaluate org-model_v1",
  )
    .option("--url <url>", OWN_SERVER, parseBaseUrl)
    .option(
      "--reference-url <url>",
      "with --url, a server to compare with, such as one of the unquantized model",
      parseBaseUrl,
    )
    .action((target: string, options: EvaluateOptions, command: Command) => {
      if (options.referenceUrl !== undefined && options.url === undefined) {
        command.error("error: --reference-url requires --url");
      }
      return supervised(async (supervision) =>
        (await import("../evaluate.ts")).evaluate(
          target,
          { ...globalOptions(), ...options },
          supervision,
        ),
      );
    });

  subcommand(
    "compare <a> <b>",
    "compare two versions' stored replies, by their cases and by the judge",
    "compare org-model_v2 org-model_v1",
  )
    .option(
      "--remote <name>",
      "the repository, as a git remote or a URL (default: origin)",
    )
    .addOption(
      new Option(
        "--work-dir <folder>",
        "compare versions of paddock run (default: .paddock, if paddock.yaml names no cluster)",
      ).conflicts("remote"),
    )
    .action((a: string, b: string, options: CompareOptions) =>
      supervised(async (supervision) =>
        (await import("../compare.ts")).compare(
          [a, b],
          { ...globalOptions(), ...options },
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
    .option("--fresh", "ignore the checkpoint and start again")
    .action((target: string, options: ScoreOptions) =>
      supervised(async (supervision) =>
        (await import("../score.ts")).score(
          target,
          { ...globalOptions(), ...options },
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
      "a non-loopback address needs PADDOCK_GATEWAY_TOKEN and PADDOCK_GATEWAY_SECRET",
      "127.0.0.1",
    )
    .option("--port <port>", "0 picks a free port", parsePort, 8080)
    .option(
      "--demand-port <port>",
      "a further port, where KEDA reads each service's demand",
      parsePort,
    )
    .option("--store <place>", "a folder or an s3:// URL (default: store.url)")
    .action((options: GatewayOptions) =>
      supervised(async (supervision) =>
        (await import("../gateway.ts")).gateway(
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  subcommand(
    "key <name>",
    "make an app's key for the gateway, and print its lines for paddock.yaml",
    "key support-app",
  ).action((name: string) =>
    supervised(async () =>
      (await import("../key.ts")).key(name, globalOptions()),
    ),
  );

  subcommand(
    "rate <battles...>",
    "rate models from JSON Lines or CSV with model_a, model_b and winner",
    "rate battles/*.csv --anchor my-baseline_v1",
  )
    .option(
      "--no-prior",
      "fit ratings to the battles only, without the weak prior",
    )
    .option(
      "--anchor <id>",
      "the model whose rating is fixed at 1000 (default: the id that sorts first)",
    )
    .action((files: string[], options: RateFilesOptions) =>
      supervised(async (supervision) =>
        (await import("../rate.ts")).rateFiles(
          files,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  gitOpsCommand(
    "leaderboard",
    "rate all battles, retire the losers and commit the leaderboard",
    "leaderboard --dry-run",
  )
    .option(
      "--dry-run",
      "print the leaderboard and planned retirements, and change nothing",
    )
    .option(
      "--confirm",
      "continue even if previously counted battles are missing",
    )
    .action((options: LeaderboardOptions) =>
      supervised(async (supervision) =>
        (await import("../leaderboard.ts")).leaderboard(
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );
}
