import { tolerate } from "#base/tolerate.ts";
import { leastDemandOf } from "#pipeline/planner/least-demand.ts";
import { deployedAmong } from "#pipeline/record/queries.ts";
import { publishRouting } from "./publish-routing.ts";
import type { SyncRun } from "./run.ts";

/** Has the gateways ask for the pods that Paddock's own requests need, and waits for those of the file's deployed versions. */
export async function demandPods(run: SyncRun, file?: string): Promise<void> {
  const tip = await run.state.known();
  const demand = leastDemandOf(tip);
  if (Object.keys(demand).length > 0) {
    await publishRouting(run);
  }
  for (const { main } of deployedAmong(tip.records).filter(
    (one) => one.file === file,
  )) {
    const { service, weights } = main;
    if (weights && service.scaling?.min === 0 && service.name in demand) {
      const start = { service, weights, needsServer: true, isMeasured: true };
      await tolerate(run, () => run.connect(tip).serving.start(start, run));
    }
  }
}
