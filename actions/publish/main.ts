import * as core from "@actions/core";
import { action, listInput } from "../frame.ts";
import { publish } from "../lib/apps/sync/publish.ts";
import { EXIT } from "../lib/connect/supervise.ts";

await action(async (run) => {
  const failure = await publish(run, listInput("ids"));
  if (failure === undefined) {
    return EXIT.done;
  }
  core.error(failure);
  return EXIT.platform;
});
