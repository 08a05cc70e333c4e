import { type Command, Option } from "commander";
import { REQUESTS, type Request } from "#pipeline/planner/request.ts";
import {
  parseRelease,
  parseAmount,
  type RemoteOptions,
  type SyncFlags,
} from "../arguments.ts";
import { supervised } from "../frame.ts";
import type { GcOptions } from "../gc.ts";
import type { InitOptions } from "../init.ts";
import type { StatusOptions } from "../status.ts";
import { common, gitOpsCommand, program, subcommand } from "./program.ts";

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

export function declareRepositoryCommands(): void {
  program.commandsGroup("In a repository:");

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
        (await import("../init.ts")).init(folder ?? ".", {
          ...common(),
          ...options,
        }),
      ),
    );

  gitOpsCommand(
    "doctor",
    "try each part that the local paddock.yaml configures, and say what to fix",
    "doctor",
  ).action((options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../doctor.ts")).doctor(
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

  gitOpsCommand(
    "check <file>",
    "say what a merge of this file would do, without reading the weights",
    "check submissions/examples/smollm2.yaml",
  ).action((file: string, options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../check.ts")).check(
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
  ).action((options: SyncFlags) =>
    supervised(async (supervision) =>
      (await import("../plan.ts")).plan(
        { ...common(), ...options },
        supervision,
      ),
    ),
  );

  withRequests(
    gitOpsCommand(
      "sync",
      "bring records and clusters into line with the merged files",
      "sync --retry submissions/qwen.yaml",
    ),
  ).action((options: SyncFlags) =>
    supervised(async (supervision) =>
      (await import("../sync.ts")).sync(
        { ...common(), ...options },
        supervision,
      ),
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
        (await import("../status.ts")).status(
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
        (await import("../gc.ts")).gc({ ...common(), ...options }, supervision),
      ),
    );
}
