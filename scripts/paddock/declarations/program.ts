import { Command } from "commander";
import packageJson from "../../../package.json" with { type: "json" };
import type { CommonOptions } from "../frame.ts";

export const program = new Command("paddock")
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

export function subcommand(
  usage: string,
  description: string,
  example: string,
): Command {
  return program
    .command(usage)
    .description(description)
    .addHelpText("after", `\nExample:\n  paddock ${example}`);
}

/** A subcommand that reads the repository's state from its remote, never from a checkout. */
export function gitOpsCommand(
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

export const globalOptions = (): CommonOptions => program.opts<CommonOptions>();
