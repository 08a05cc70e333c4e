// The least load that the gateways report for a range. Paddock measures a service directly, so without it KEDA would remove pods that are in use.

import { hasPassed, isScaled } from "../record/attempt.ts";
import { tasksOf, submittedFileOf } from "../record/queries.ts";
import { isDeployed } from "../record/record.ts";
import type { RepoState } from "./planner.ts";
import { awaitsScore } from "./scoring.ts";

/**
 * Open requests, by the name of each service with a range that Paddock needs now. One that is measured
 * has its most replicas, and so can take over any load. One that may be asked, or stands by, has a pod.
 */
export function leastDemandOf({
  records,
  services,
  settings,
}: RepoState): Record<string, number> {
  const demand: Record<string, number> = {};
  const need = (name = "", isMeasured = false): void => {
    const { scaling, replicas = 0 } = services.get(name)?.spec ?? {};
    if (scaling) {
      const requests = isMeasured ? replicas * scaling.target : 1;
      demand[name] = Math.max(demand[name] ?? 0, requests);
    }
  };
  const tasks = tasksOf(records).filter(({ attempt }) =>
    hasPassed(attempt, "render"),
  );
  for (const { record, attempt } of tasks) {
    const isNew = attempt !== record.main || !record.passed_at;
    need(attempt.service?.name, isNew && !isScaled(attempt));
  }
  const busy = new Set(tasks.map(({ record }) => submittedFileOf(record)));
  for (const record of records) {
    if (
      record.wish === "standby" ||
      awaitsScore(record, settings) ||
      (isDeployed(record) && busy.has(record.file))
    ) {
      need(record.main.service?.name);
    }
  }
  return demand;
}
