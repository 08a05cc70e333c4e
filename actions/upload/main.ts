import { upload } from "#apps/sync/jobs.ts";
import { action, conclude, listInput } from "../frame.ts";

await action(async (run) => {
  const ids = listInput("ids");
  await upload(run, ids);
  return conclude(run, ids);
});
