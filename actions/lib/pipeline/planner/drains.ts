// A service that an edit has replaced, or that has gone idle, keeps running until the gateways have moved on and its replies have ended.

import type { Settings } from "#spec/settings/schema.ts";
import type { Ledger } from "../record/ledger.ts";
import { deployedAmong, liveServices } from "../record/queries.ts";
import type { SubmissionRecord } from "../record/record.ts";
import { liveVersionsByFile } from "./assign-versions.ts";

/** Time for a job to publish the routing, after the commit that starts a drain. */
const PUBLISHING_S = 10;

/** Starts draining the services that stopped serving since `before`, and ends the drains that are over or overruled. */
export function updateDrains(
  before: readonly SubmissionRecord[],
  ledger: Ledger,
  { gateway }: Settings,
): void {
  const { at } = ledger.stamp;
  const live = liveVersionsByFile(ledger);
  const running = liveServices(ledger.records);
  const hadUsers = ({ id, draining }: SubmissionRecord): boolean =>
    draining !== undefined ||
    before.some((one) => one.id === id && one.use?.counters);
  // A deletion leaves no later version, and a revert brings back an earlier one. Neither waits.
  const mayDrain = (record: SubmissionRecord, service: string): boolean =>
    record.leaving.some(({ name }) => name === service) &&
    !running.has(service) &&
    (record.status === "deployed" ||
      (record.status === "idle" && hadUsers(record)) ||
      (record.status === "displaced" && record.candidate !== undefined) ||
      ((record.status === "displaced" || record.reason === "replaced") &&
        (live.get(record.file) ?? []).some(
          ({ created_at }) => created_at > record.created_at,
        )));

  for (const record of ledger.records) {
    const { id, draining } = record;
    if (
      draining &&
      (draining.until <= at || !mayDrain(record, draining.service))
    ) {
      ledger.apply(id, { type: "drained", service: draining.service });
    }
  }
  const seconds =
    PUBLISHING_S + gateway.poll_s + (gateway.drain_s ?? gateway.timeout_s);
  const until = new Date(Date.parse(at) + seconds * 1000).toISOString();
  for (const { id, serving } of deployedAmong(before)) {
    const value = {
      service: serving.service.name,
      url: serving.endpoint.url,
      until,
    };
    if (mayDrain(ledger.get(id), value.service)) {
      ledger.apply(id, { type: "noted", field: "draining", value });
    }
  }
}
