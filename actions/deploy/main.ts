import { deploy } from "#apps/sync/jobs.ts";
import { action, conclude, listInput } from "../frame.ts";

await action(async (run) => {
  const ids = listInput("ids");
  await deploy(run, ids);
  return conclude(run, ids);
});
