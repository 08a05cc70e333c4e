import * as core from "@actions/core";
import { publish } from "#apps/sync/publish.ts";
import { EXIT } from "#connect/supervise.ts";
import { action, listInput } from "../frame.ts";

await action(async (run) => {
  const failure = await publish(run, listInput("ids"));
  if (failure === undefined) {
    return EXIT.done;
  }
  core.error(failure);
  return EXIT.platform;
});
