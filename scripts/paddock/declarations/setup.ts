import { type RemoteOptions, parseRelease } from "../arguments.ts";
import { supervised } from "../frame.ts";
import type { InitOptions } from "../init.ts";
import {
  gitOpsCommand,
  globalOptions,
  program,
  subcommand,
} from "./program.ts";

export function declareSetupCommands(): void {
  program.commandsGroup("In a repository:");

  subcommand(
    "init [folder]",
    "set up a team's repository, without overwriting any file",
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
        (await import("../init.ts")).init(folder ?? ".", {
          ...globalOptions(),
          ...options,
        }),
      ),
    );

  gitOpsCommand(
    "doctor",
    "test each service that the local paddock.yaml configures, and say what to fix",
    "doctor",
  ).action((options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../doctor.ts")).doctor(
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );
}
