#!/usr/bin/env node
// The command line is declared in declarations/. A subcommand's code is loaded only when it runs.

import { CommanderError } from "commander";
import { declareArenaCommands } from "./declarations/arena.ts";
import { declareMachineCommands } from "./declarations/machine.ts";
import { program } from "./declarations/program.ts";
import { declareRepositoryCommands } from "./declarations/repository.ts";
import { declareSetupCommands } from "./declarations/setup.ts";
import { EXIT } from "./frame.ts";

declareMachineCommands();
declareSetupCommands();
declareRepositoryCommands();
declareArenaCommands();

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) {
    throw error;
  }
  process.exitCode = error.exitCode === 0 ? EXIT.done : EXIT.usage;
}
