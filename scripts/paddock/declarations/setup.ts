import { Option } from "commander";
import { type RemoteOptions, parseRelease } from "../arguments.ts";
import { supervised } from "../frame.ts";
import {
  parseContext,
  parseEndpoint,
  parseGpuMemory,
  parsePlatform,
  parseRegion,
  parseStore,
} from "../init-arguments.ts";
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
    "set up a team's repository and cluster, without overwriting anything of the team's",
    "init --store s3://team-models/weights --context h100 --yes",
  )
    .option(
      "--actions <release>",
      "the released actions, as owner/repository@ref (default: the workflows', else this build's)",
      parseRelease,
    )
    .option(
      "--branch <name>",
      "the default branch (default: the workflows', else git's)",
    )
    .option(
      "--store <url>",
      "the bucket for weights, as s3://bucket/prefix",
      parseStore,
    )
    .option(
      "--endpoint <url>",
      "the URL of a store other than AWS (default: AWS_ENDPOINT_URL)",
      parseEndpoint,
    )
    .option(
      "--region <name>",
      "the bucket's region (default: AWS_REGION)",
      parseRegion,
    )
    .option(
      "--gpu-memory <gib>",
      "the memory of one GPU (default: what the nodes' labels say, else 80)",
      parseGpuMemory,
    )
    .option(
      "--platform <name>",
      "deployment (the default) or kserve",
      parsePlatform,
    )
    .option(
      "--context <name>",
      "the kubeconfig context of the cluster to set up",
      parseContext,
    )
    .option(
      "--yes",
      "ask nothing, change GitHub and the cluster, and commit the files",
    )
    .addOption(
      new Option(
        "--upgrade",
        "update the files of an earlier init that the team has not changed, and show the differences",
      ).conflicts([
        "store",
        "endpoint",
        "region",
        "gpuMemory",
        "platform",
        "context",
      ]),
    )
    .action((folder: string | undefined, options: InitOptions) =>
      supervised(async (supervision) =>
        (await import("../init.ts")).init(
          folder ?? ".",
          { ...globalOptions(), ...options },
          supervision,
        ),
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
