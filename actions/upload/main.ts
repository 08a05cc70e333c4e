import { action, conclude, listInput } from "../frame.ts";
import { upload } from "../lib/apps/sync/jobs.ts";

await action(async (run) => {
  const ids = listInput("ids");
  await upload(run, ids);
  return conclude(run, ids);
});
