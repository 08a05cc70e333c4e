// The planner with a model of the cluster. Every plan is checked against the rules that must always hold.

import assert from "node:assert/strict";
import { memoize, sum, sumBy } from "es-toolkit";
import { DAY_MS } from "#base/units.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import type { Routing } from "#pipeline/arena/leaderboard/routing.ts";
import { isBlendId } from "#pipeline/planner/blends.ts";
import { holdersOf } from "#pipeline/planner/budgets.ts";
import {
  type PendingEvent,
  type PlanOptions,
  claimedStep,
  plan,
} from "#pipeline/planner/planner.ts";
import { problemsOf } from "#pipeline/planner/problems.ts";
import { liveReferences, waitingFor } from "#pipeline/planner/references.ts";
import { restoreEvents } from "#pipeline/planner/restores.ts";
import { useEvents } from "#pipeline/planner/use.ts";
import { publishedEvents } from "#pipeline/planner/services.ts";
import {
  parseRecord,
  parseService,
  recordText,
  serviceText,
} from "#pipeline/record/record-file.ts";
import {
  type SubmissionRecord,
  liveAttempts,
  statusOf,
} from "#pipeline/record/record.ts";
import { type Services, isShrinking } from "#pipeline/record/service-record.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { type Service, gpusHeldBy } from "#serving/manifest/service.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import {
  type ManagedFile,
  nameOf,
  readManagedFile,
} from "#spec/submission/managed-file.ts";
import { eventOf } from "./outcomes.ts";

export const BUDGET = 3;
export const RUNS = ["one", "two"];

/** No file in these tests depends on other settings than these. */
const SETTINGS = settingsSchema.parse({ gateway: { cluster: "default" } });
const parsed = memoize((pathAndText: string) => {
  const [path = "", ...lines] = pathAndText.split("\n");
  return readManagedFile(path, lines.join("\n"), SETTINGS);
});

export function simulate(
  replace: boolean,
  policy: object = {},
  { serializes = true, platform = "kserve" } = {},
) {
  const settings = settingsSchema.parse({
    clusters: { main: { replace, platform } },
    gateway: { cluster: "main" },
    policy: { max_gpus: BUDGET, ...policy },
    pipeline: { retry_minutes: 0 },
    transfer: { runners: 3, runner_gb: 1e-6 },
  });
  const files = new Map<string, ManagedFile>();
  const state = {
    problems: [] as string[],
    events: new Set<string>(),
    records: [] as SubmissionRecord[],
    services: new Map() as Services,
    queue: new Map<string, unknown>(),
    assignments: [] as { id: string; file: string }[],
  };
  /** The services in the cluster. They grow as soon as a record allows it, and shrink only in `release`. */
  const pods = new Map<string, Service>();
  const fetched = new Map<string, Record<string, number>>();
  const repo = () => ({
    settings,
    files: [...files.values()],
    records: state.records,
    services: state.services,
  });
  const now = () => new Date(clock).toISOString();
  /** What the gateways see. */
  let published: Routing | undefined;
  const unowed = new Set<string>();
  let idleWhenPublished = new Map<string, string | undefined>();
  let clock = Date.parse("2030-01-01T00:00:00Z");

  function update(by: string, options: PlanOptions = {}) {
    const stamp = { run: by, at: new Date((clock += 1000)).toISOString() };
    const planned = plan(repo(), stamp, options);
    planned.entries.forEach(({ name }) => state.events.add(name));
    const before = state.records;
    const { records, services, queue, assignments } = planned;
    // Every changed record must survive being serialized and parsed.
    Object.assign(state, {
      problems: problemsOf(planned, clock),
      queue,
      assignments,
      records: records.map((record) =>
        !serializes || before.includes(record)
          ? record
          : parseRecord(record.id, recordText(record)).record,
      ),
      services: new Map(
        [...services].map(([name, one]) => [
          name,
          serializes && one !== state.services.get(name)
            ? parseService(name, serviceText(one))
            : one,
        ]),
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
    for (const { spec, phase } of services.values()) {
      if (
        phase !== "deleting" &&
        spec.replicas > (pods.get(spec.name)?.replicas ?? 0)
      ) {
        pods.set(spec.name, spec);
      }
    }
    const holders = holdersOf(planned);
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
          ({ wish, file }) =>
            wish === "gone" ||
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
    if (records.some(({ main }) => main.adapter)) {
      checkDisks();
    }
    checkRoutes(before, planned.unconfirmed.length > 0);
    return planned.entries.length;
  }

  /** A pod may fetch any adapter that the routing names, or that is measured on it, and keeps it for as long as it lives. */
  function checkDisks() {
    const { models, idle = [] } = routing();
    const routes = [...models, ...idle.flatMap(({ route }) => route ?? [])];
    const attempts = state.records.flatMap((record) => [
      ...liveAttempts(record).filter(({ endpoint }) => endpoint),
      ...(routes.some(({ id }) => id === record.id) ? [record.main] : []),
    ]);
    for (const { adapter, service, endpoint } of attempts) {
      if (adapter && service) {
        assert(
          (endpoint?.model ?? adapter.name) === adapter.name,
          "an adapter is asked by its own name",
        );
        const disk = {
          ...fetched.get(service.name),
          [adapter.name]: adapter.bytes,
        };
        fetched.set(service.name, disk);
        assert(
          sum(Object.values(disk)) <=
            (service.adapters?.disk_gib ?? 0) * 2 ** 30,
          "a pod's adapters fit its disk",
        );
      }
    }
    for (const [name, disk] of fetched) {
      assert(
        Object.keys(disk).every(
          (adapter) => state.services.get(name)?.adapters?.[adapter],
        ),
        "gc is told of every adapter that a pod has fetched",
      );
    }
  }

  const routing = () =>
    routingOf(repo(), () => ({ url: "" }), published?.names);

  function checkRoutes(before: SubmissionRecord[], isOnHold: boolean) {
    const { records, services } = state;
    const phaseOf = ({ models }: Routing, id: string) =>
      services.get(
        models
          .find((one) => one.id === id)
          ?.endpoint.url.replace("http://", "") ?? "",
      )?.phase;
    const next = routing();
    for (const { id: target, members } of next.names ?? []) {
      assert(
        members.every(({ id }) => phaseOf(next, id) === "ready"),
        "a route leads to a service that is up",
      );
      const total = sumBy(members, ({ weight }) => weight);
      assert(
        members.length < 2 || total === 100 || isBlendId(target),
        "a canary and its other side share the whole name",
      );
    }
    for (const { id } of published?.models ?? []) {
      const { file, idle_since } = records.find((one) => one.id === id) ?? {};
      const isNamed = records.some((one) => one.file === file && !one.reason);
      // A name that was removed, paused or retired since, or that has gone idle unwatched, is owed no service.
      if (!isNamed || idle_since !== idleWhenPublished.get(id)) {
        unowed.add(id);
      }
      assert(
        unowed.has(id) ||
          (phaseOf(published ?? next, id) ?? "deleting") !== "deleting",
        "the published routing leads to no deleted service",
      );
    }
    for (const { id, name, route } of published?.idle ?? []) {
      const record = records.find((one) => one.id === id);
      if (
        nameOf(record?.file ?? "") !== name ||
        records.every((one) => one.file !== record?.file || one.reason)
      ) {
        unowed.add(id);
      }
      assert(
        !route ||
          unowed.has(id) ||
          (services.get(route.endpoint.url.replace("http://", ""))?.phase ??
            "deleting") !== "deleting",
        "an idle adapter's published route leads to no deleted service",
      );
    }
    for (const { id, file } of isOnHold ? [] : state.assignments) {
      const own = records.find((one) => one.id === id);
      const members =
        next.names?.find(({ name }) => name === nameOf(file))?.members ?? [];
      if (own && statusOf(own) === "deployed") {
        const percent = own.main.submission.rollout?.percent ?? 100;
        assert(
          members[0]?.id === id &&
            (members.length === 1 || members[0].weight === percent),
          "a file's own version has its share",
        );
        assert(
          percent < 100 || members.length === 1,
          "a revert or a promotion wins at once",
        );
      }
      const stopped = before
        .filter((one) => one.file === file && statusOf(one) === "deployed")
        .map((old) => records.find((one) => one.id === old.id));
      const isExcused = stopped.some(
        (one) =>
          one?.wish === "yield" ||
          one?.idle_since !==
            before.find((old) => old.id === one?.id)?.idle_since ||
          one?.reason === "retired" ||
          one?.file !== file,
      );
      assert(
        stopped.length === 0 ||
          members.length > 0 ||
          isExcused ||
          own?.reason ||
          own?.wish === "sleep" ||
          // A version that a rename has brought here may be making room for its own move.
          (own?.wish === "yield" && own.move),
        "a name that answers goes on answering, unless it is paused, retired, idle or has to make room",
      );
    }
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

  const publish = () => {
    published = routing();
    unowed.clear();
    idleWhenPublished = new Map(
      state.records.map(({ id, idle_since }) => [id, idle_since]),
    );
    return update("reconcile", {
      events: publishedEvents(state.services, now()),
    });
  };
  /** Ends the drains whose routing is published, and removes the pods that are to go. */
  const sweep = () => {
    const events = [...state.services.values()]
      .filter(isShrinking)
      .flatMap(({ spec, phase, drain }): PendingEvent[] => {
        const set = (fields: object) => [
          {
            service: spec.name,
            event: { name: "seen", apply: (one) => ({ ...one, ...fields }) },
          },
        ];
        if (phase === "draining") {
          return drain?.published_at ? set({ drain: undefined }) : [];
        }
        if (phase === "deleting") {
          pods.delete(spec.name);
          fetched.delete(spec.name);
          return set({ held: 0 });
        }
        pods.set(spec.name, spec);
        return set({ held: spec.replicas });
      });
    return events.length > 0 ? update("reconcile", { events }) : 0;
  };
  const release = () => publish() + sweep() + sweep();
  /** A reading of every service's counters. Without them, they cannot be read. */
  const read = (counters?: Record<string, number>, isBusy = false) => {
    const reading = counters && { counters, isBusy, at: now() };
    const readings = new Map([...pods.keys()].map((name) => [name, reading]));
    return update("reconcile", { events: useEvents(repo(), readings) });
  };
  /** A look at the store, which has all the deployed weights or none. */
  const look = (isStored: boolean) => {
    const urls = [...pods.values()].map(
      ({ weights_url }) => [weights_url, isStored] as const,
    );
    return update("reconcile", {
      events: restoreEvents(state.records, new Map(urls)),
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
    return state.records.map(statusOf);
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
      { settings, files: [trial], records: [], services: new Map() },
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
    publish,
    sweep,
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
      [...state.services.values()].flatMap(({ phase, drain }) =>
        phase === "draining" ? drain?.ids : [],
      ),
    statuses: () => state.records.map(statusOf),
    /** Each name's versions, with their weights. */
    shares: (name: string) =>
      Object.fromEntries(
        routing()
          .names?.find((one) => one.name === name)
          ?.members.map(({ id, weight }) => [id.replace(/.*_/, ""), weight]) ??
          [],
      ),
    names: () => {
      publish();
      return published?.names?.map(({ name, members }) =>
        [name, ...members.map(({ id }) => id)].join(" "),
      );
    },
  };
}
