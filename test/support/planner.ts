// The planner with a model of the cluster. Every plan is checked against the rules that must always hold.

import assert from "node:assert/strict";
import { memoize, sumBy } from "es-toolkit";
import { DAY_MS } from "#base/units.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import type { Routing } from "#pipeline/arena/leaderboard/routing.ts";
import { holdersOf } from "#pipeline/planner/holders.ts";
import {
  type PlanOptions,
  claimedStep,
  plan,
} from "#pipeline/planner/planner.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { liveReferences, waitingFor } from "#pipeline/planner/references.ts";
import { restoreEvents } from "#pipeline/planner/restores.ts";
import { useEvents } from "#pipeline/planner/use.ts";
import { nameOfEvent } from "#pipeline/record/events.ts";
import { drainingServices, liveServices } from "#pipeline/record/queries.ts";
import { parseRecord, recordText } from "#pipeline/record/record-file.ts";
import {
  type SubmissionRecord,
  publicStatus,
} from "#pipeline/record/record.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import {
  type ManagedFile,
  readManagedFile,
} from "#spec/submission/managed-file.ts";
import { eventOf } from "./outcomes.ts";

export const BUDGET = 3;
export const RUNS = ["one", "two"];

/** No file in these tests depends on the settings. */
const parsed = memoize((pathAndText: string) => {
  const [path = "", ...lines] = pathAndText.split("\n");
  return readManagedFile(path, lines.join("\n"), settingsSchema.parse({}));
});

export function simulate(
  replace: boolean,
  policy: object = {},
  { serializes = true } = {},
) {
  const settings = settingsSchema.parse({
    clusters: { main: { replace } },
    policy: { max_gpus: BUDGET, ...policy },
    pipeline: { retry_minutes: 0 },
    transfer: { runners: 3, runner_gb: 1e-6 },
  });
  const files = new Map<string, ManagedFile>();
  const state = {
    problems: [] as string[],
    events: new Set<string>(),
    records: [] as SubmissionRecord[],
    queue: new Map<string, unknown>(),
    assignments: [] as { id: string; file: string }[],
  };
  /** The services in the cluster. They grow as soon as a record allows it, and shrink only in `release`. */
  const pods = new Map<string, Service>();
  const repo = () => ({
    settings,
    files: [...files.values()],
    records: state.records,
  });
  const now = () => new Date(clock).toISOString();
  let published: Routing["names"];
  let clock = Date.parse("2030-01-01T00:00:00Z");

  function update(by: string, options: PlanOptions = {}) {
    const stamp = { run: by, at: new Date((clock += 1000)).toISOString() };
    const planned = plan(repo(), stamp, options);
    planned.entries.forEach(({ event }) =>
      state.events.add(nameOfEvent(event).name),
    );
    const before = state.records;
    const { records, queue, assignments } = planned;
    // Every changed record must survive being serialized and parsed.
    Object.assign(state, {
      problems: problemsOf(planned, clock),
      queue,
      assignments,
      records: records.map((record) =>
        !serializes || before.includes(record)
          ? record
          : parseRecord(record.id, recordText(record)),
      ),
    });

    assert(
      before.every(
        ({ id, fingerprint }, index) =>
          id === records[index]?.id &&
          fingerprint === records[index].fingerprint,
      ),
      "a record is never removed or given to another submission",
    );
    for (const service of liveServices(records).values()) {
      if (service.replicas > (pods.get(service.name)?.replicas ?? 0)) {
        pods.set(service.name, service);
      }
    }
    const holders = holdersOf(records);
    assert(
      sumBy([...holders.values()], ({ service }) => gpusHeldBy(service)) <=
        (settings.policy.max_gpus ?? 0),
      "the budget holds",
    );
    assert(
      [...pods].every(
        ([name, { replicas }]) =>
          replicas <= (holders.get(name)?.service.replicas ?? 0),
      ),
      "every pod is counted",
    );
    assert(
      planned.unconfirmed.length > 0 ||
        records.every(
          ({ status, file }) =>
            status === "torndown" ||
            !file.startsWith("submissions/") ||
            files.has(file),
        ),
      "the versions of a removed file are torn down at once",
    );
    assert(
      liveReferences(records).every(
        (one) => waitingFor(one, records).length > 0,
      ),
      "something waits for each reference",
    );
    return planned.entries.length;
  }

  function finish(
    by: string,
    job: { id: string; step: Step },
    fault?: "input" | "platform",
  ) {
    const event = eventOf(job.step, now(), fault, settings);
    return update(by, { events: [{ ...job, event }] });
  }

  function step(by: string, pick: number, fault?: "input" | "platform") {
    const jobs = state.records.flatMap((record) => {
      const claimed = claimedStep(record, by);
      return claimed ? [{ id: record.id, step: claimed }] : [];
    });
    const job = jobs[pick % jobs.length];
    return job ? finish(by, job, fault) : 0;
  }

  const release = () => {
    const live = liveServices(state.records);
    const events = state.records.flatMap(({ id, leaving }) =>
      leaving.map(({ name }) => {
        const smaller = live.get(name);
        if (smaller) {
          pods.set(name, smaller);
        } else {
          pods.delete(name);
        }
        return {
          id,
          event: {
            type: "released",
            service: name,
            remaining: smaller?.replicas,
          } as const,
        };
      }),
    );
    return update("reconcile", { events });
  };
  /** A reading of every service's counters. Without them, they cannot be read. */
  const read = (counters?: Record<string, number>, isBusy = false) => {
    const reading = counters && { counters, isBusy, at: now() };
    const readings = new Map([...pods.keys()].map((name) => [name, reading]));
    return update("reconcile", { events: useEvents(repo(), readings) });
  };
  /** A look at the store, which has all the deployed weights or none. */
  const look = (isStored: boolean) => {
    const urls = [...liveServices(state.records).values()].map(
      ({ weights_url }) => [weights_url, isStored] as const,
    );
    const at = new Date(clock).toISOString();
    return update("reconcile", {
      events: restoreEvents(state.records, new Map(urls), at),
    });
  };
  const write = (path: string, text: string) =>
    files.set(path, parsed(`${path}\n${text}`));
  const settle = (options: PlanOptions = {}) => {
    let rounds = 0;
    while (
      update("last", {
        claimsWork: true,
        finishedRuns: new Set(RUNS),
        ...options,
      }) +
        step("last", 0) +
        release() >
      0
    ) {
      assert((rounds += 1) < 500, "the planner converges");
    }
    return state.records.map(publicStatus);
  };
  /** Each number submits a different model, in its own file. */
  const submit = (number: number, fields: object = {}) =>
    write(
      `submissions/${number}.yaml`,
      JSON.stringify({ model_repo: `Org/Model-${number}`, ...fields }),
    );
  const wait = (days: number) => (clock += days * DAY_MS);
  /** Run `by` starts and claims a preview of an unmerged model. */
  const preview = (by: string) => {
    const trial = parsed("submissions/trial.yaml\nmodel_repo: Org/Trial");
    const { records: versions } = plan(
      { settings, files: [trial], records: [] },
      { run: by, at: new Date(clock).toISOString() },
    );
    update(by, {
      preview: { pull: 1, head: "a".repeat(40), versions },
      claimsWork: true,
    });
  };
  return {
    settings,
    files,
    state,
    pods,
    repo,
    now,
    finish,
    read,
    update,
    step,
    release,
    look,
    write,
    settle,
    submit,
    wait,
    preview,
    /** Runs the stages, and deletes no service. */
    deploy: () => {
      while (update("one", { claimsWork: true }) + step("one", 0) > 0);
    },
    draining: () =>
      state.records
        .filter((one) => drainingServices([one]).size > 0)
        .map(({ id }) => id),
    names: () => {
      published = routingOf(repo(), () => ({ url: "" }), published).names;
      return published?.map(({ name, members }) =>
        [name, ...members.map(({ id }) => id)].join(" "),
      );
    },
  };
}
