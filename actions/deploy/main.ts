import { action, conclude, listInput } from "../frame.ts";
import { deploy } from "../lib/apps/sync/jobs.ts";

await action(async (run) => {
  const ids = listInput("ids");
  await deploy(run, ids);
  return conclude(run, ids);
});
