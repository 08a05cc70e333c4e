import { type Command, Option } from "commander";
import { REQUESTS, type Request } from "#pipeline/planner/request.ts";
import {
  parseAmount,
  type RemoteOptions,
  type SyncFlags,
} from "../arguments.ts";
import { supervised } from "../frame.ts";
import type { GcOptions } from "../gc.ts";
import type { StatusOptions } from "../status.ts";
import { globalOptions, gitOpsCommand, program } from "./program.ts";

function withRequests(command: Command): Command {
  const request = (name: Request["type"], description: string): Option =>
    new Option(`--${name} <ids-or-files...>`, description).conflicts(
      REQUESTS.filter((other) => other !== name),
    );
  return command
    .addOption(request("retry", "restart failed or stuck versions"))
    .addOption(
      request(
        "redeploy",
        "move versions to services built from the current settings; all, a folder or a quoted glob moves the outdated ones, a few at a time",
      ),
    )
    .addOption(
      request(
        "resubmit",
        "create a new version from the model revision's latest commit",
      ),
    )
    .addOption(request("evaluate", "measure the quality of deployed versions"))
    .addOption(request("wake", "bring back idle versions"))
    .option(
      "--confirm",
      "allow a change that tears down most of the live services",
    );
}

export function declareRepositoryCommands(): void {
  program.commandsGroup("In a repository:");

  gitOpsCommand(
    "check <file>",
    "say what a merge of this file would do, without reading the weights",
    "check submissions/examples/smollm2.yaml",
  ).action((file: string, options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../check.ts")).check(
        file,
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );

  withRequests(
    gitOpsCommand(
      "plan",
      "say what a sync would do, and change nothing",
      "plan --redeploy all",
    ),
  ).action((options: SyncFlags) =>
    supervised(async (supervision) =>
      (await import("../plan.ts")).plan(
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );

  withRequests(
    gitOpsCommand(
      "sync",
      "update the records and clusters to match the merged submission files",
      "sync --retry submissions/qwen.yaml",
    ),
  ).action((options: SyncFlags) =>
    supervised(async (supervision) =>
      (await import("../sync.ts")).sync(
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );

  gitOpsCommand(
    "status [id-or-file]",
    "list the versions and each cluster's GPUs, or print one version's report",
    "status submissions/qwen.yaml",
  )
    .option("--all", "include versions that are torn down")
    .action((target: string | undefined, options: StatusOptions) =>
      supervised(async (supervision) =>
        (await import("../status.ts")).status(
          target,
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );

  gitOpsCommand(
    "logs <id-or-file>",
    "print the logs and events of a version's pods",
    "logs submissions/qwen.yaml",
  ).action((target: string, options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../logs.ts")).logs(
        target,
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );

  gitOpsCommand(
    "wake <id-or-file>",
    "bring back an idle version, without uploading or measuring it again",
    "wake submissions/qwen.yaml",
  ).action((target: string, options: RemoteOptions) =>
    supervised(async (supervision) =>
      (await import("../wake.ts")).wake(
        target,
        { ...globalOptions(), ...options },
        supervision,
      ),
    ),
  );

  gitOpsCommand(
    "gc",
    "delete the weights that no submission needs, and abandoned uploads",
    "gc --dry-run",
  )
    .option("--dry-run", "list what would be deleted, and change nothing")
    .option(
      "--grace-days <days>",
      "how long unused weights are kept (default: gc.grace_days, or 7)",
      parseAmount,
    )
    .action((options: GcOptions) =>
      supervised(async (supervision) =>
        (await import("../gc.ts")).gc(
          { ...globalOptions(), ...options },
          supervision,
        ),
      ),
    );
}
