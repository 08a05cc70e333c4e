// Tests the planner on far more event histories than real processes could run.

import assert from "node:assert/strict";
import { pick } from "es-toolkit";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { digestOf } from "#base/digest.ts";
import { matrixJobsOf } from "#pipeline/planner/claims.ts";
import { idleLimits } from "#pipeline/planner/idle.ts";
import { claimedStep } from "#pipeline/planner/planner.ts";
import { liveReferences, waitingFor } from "#pipeline/planner/references.ts";
import { deployedAmong, demandOf, tasksOf } from "#pipeline/record/queries.ts";
import { isCanary } from "#pipeline/planner/routes.ts";
import { isDeployed, latestAttempt } from "#pipeline/record/record.ts";
import type { Step } from "#pipeline/record/steps.ts";
import { replicaFieldsOf } from "#spec/submission/replicas.ts";
import { RUNS, simulate } from "../../support/planner.ts";

const HISTORIES = Number(process.env["PADDOCK_TEST_HISTORIES"] ?? 400);
const SEED = Number(process.env["PADDOCK_TEST_SEED"] ?? 1);

/** Writing and parsing every record takes most of the time, so only the first histories do it. */
const SERIALIZED = 100;

const file = fc.integer({ min: 0, max: 3 });
const run = fc.constantFrom(...RUNS);
const fault = fc.constantFrom(...Array(8).fill(undefined), "input", "platform");
const weighted = (weight: number, fields) => ({
  weight,
  arbitrary: fc.record(fields),
});
const moves = fc.oneof(
  weighted(4, {
    type: fc.constant("write"),
    file,
    temperature: fc.integer({ min: 1, max: 4 }),
    gpus: fc.constantFrom(1, 1, 2),
    mode: fc.constantFrom("fp8", "none"),
    flags: fc.constantFrom({}, {}, {}, { "kv-cache-dtype": "fp8" }),
    adapter: fc.constantFrom("merged", "shared"),
    active: fc.constantFrom(true, true, true, true, false),
    evaluation: fc.constantFrom({}, "none", { against: "source" }),
    idle: fc.constantFrom(undefined, 0, 30),
    percent: fc.constantFrom(100, 100, 10),
    standby_minutes: fc.constantFrom(0, 90),
  }),
  weighted(1, {
    type: fc.constant("shift"),
    file,
    percent: fc.constantFrom(100, 50),
  }),
  weighted(2, {
    type: fc.constant("scale"),
    file,
    replicas: fc.constantFrom(
      1,
      2,
      3,
      1,
      2,
      { min: 0, max: 1 },
      { min: 1, max: 3 },
    ),
  }),
  weighted(2, {
    type: fc.constantFrom("remove", "break", "rename", "revert"),
    file,
  }),
  weighted(3, {
    type: fc.constantFrom(
      "retry",
      "redeploy",
      "resubmit",
      "evaluate",
      "wake",
      "wake",
      "upgrade",
    ),
    file,
    run,
  }),
  weighted(5, {
    type: fc.constantFrom("start", "start", "end", "vanish"),
    run,
  }),
  weighted(12, { type: fc.constant("step"), run, pick: fc.nat(), fault }),
  weighted(2, { type: fc.constant("part"), run, pick: fc.nat(), fault }),
  weighted(2, {
    type: fc.constant("read"),
    work: fc.constantFrom(undefined, 0, 0, 0, 1),
  }),
  weighted(7, {
    type: fc.constantFrom(
      "release",
      "release",
      "publish",
      "sweep",
      "settle",
      "empty",
      "work",
      "work",
      "preview",
    ),
  }),
);

/** A third of the histories edit one file among few versions, so that rollouts and reverts overlap. Another third fill one base with adapters. */
const KINDS = [
  {},
  { file: 0, mode: "fp8" },
  { adapter: "shared", mode: "fp8", gpus: 1, flags: {} },
];
const histories = fc
  .tuple(
    fc.array(moves, { minLength: 20, maxLength: 90, size: "max" }),
    fc.constantFrom(...KINDS),
  )
  .map(([history, kind]) => history.map((move) => ({ ...move, ...kind })));

function play(history, replace: boolean, serializes: boolean) {
  // Only a plain Deployment goes between a number and a range in place.
  const platform = history.length % 2 ? "kserve" : "deployment";
  const world = simulate(replace, {}, { serializes, platform });
  const { settings, files, state, update, write } = world;
  const earlier = new Map<string, string>();
  /** Runners that share an upload may each end it, however late. */
  const parts: { by: string; id: string; step: Step }[] = [];
  let work = 0;
  for (const move of history) {
    const path = `submissions/${move.file}.yaml`;
    const other = `submissions/${(move.file + 1) % 4}.yaml`;
    const text = files.get(path)?.text;
    const edit = (next: object) => {
      earlier.set(path, text ?? "");
      write(path, JSON.stringify(next));
    };
    const request = (type, records: { id: string; file: string }[]) =>
      update(move.run, {
        request: {
          type,
          targets: records
            .filter((one) => one.file === path)
            .map(({ id }) => id),
        },
        claimsWork: true,
      });
    const actions = {
      write: () =>
        edit({
          model_repo: "Org/Model",
          adapter: move.adapter,
          quantization: move.mode,
          generation_params: { temperature: move.temperature },
          serving: { gpus: move.gpus, vllm_args: move.flags },
          active: move.active,
          evaluation: move.evaluation,
          idle_minutes: move.idle,
          rollout: pick(move, ["percent", "standby_minutes"]),
        }),
      shift() {
        if (text?.startsWith("{")) {
          const fields = JSON.parse(text);
          edit({
            ...fields,
            rollout: { ...fields.rollout, percent: move.percent },
          });
        }
      },
      scale() {
        if (text?.startsWith("{")) {
          const fields = JSON.parse(text);
          edit({
            ...fields,
            serving: { ...fields.serving, replicas: move.replicas },
          });
        }
      },
      remove: () => files.delete(path),
      revert: () =>
        earlier.get(path)
          ? write(path, earlier.get(path) ?? "")
          : files.delete(path),
      break: () => text && write(path, "["),
      rename() {
        if (text && !files.has(other)) {
          write(other, text);
          files.delete(path);
        }
      },
      start: () => update(move.run, { claimsWork: true }),
      end: () => update(move.run, { finishedRuns: new Set([move.run]) }),
      vanish: () => update("schedule", { finishedRuns: new Set([move.run]) }),
      step: () => world.step(move.run, move.pick, move.fault),
      part() {
        for (const { ids, parts: shares } of matrixJobsOf(
          world.repo(),
          move.run,
        )) {
          const record = state.records.find(({ id }) => id === ids[0]);
          const step = claimedStep(record, move.run);
          if (record && step?.stage === "upload") {
            parts.push(
              ...shares.map(() => ({ by: move.run, id: record.id, step })),
            );
          }
        }
        const [part] = parts.splice(move.pick % Math.max(1, parts.length), 1);
        return part && world.finish(part.by, part, move.fault);
      },
      read() {
        world.wait(1 / 24);
        work += move.work ?? 0;
        const used = deployedAmong(state.records).filter(({ main }) => {
          const counters = state.services.get(main.service.name)?.use?.counters;
          return move.work !== 0 && counters && counters["pod"] !== work;
        });
        world.read(move.work === undefined ? undefined : { pod: work });
        assert(
          used.every(({ id, idle_since }) => {
            const now = state.records.find((one) => one.id === id);
            return (
              now?.idle_since === idle_since ||
              now?.idle_under?.idle_minutes === 0
            );
          }),
          "a service in use, or one that cannot be read, is not put to sleep",
        );
      },
      release: world.release,
      publish: world.publish,
      sweep: world.sweep,
      settle: () => world.settle(),
      empty: () => world.look(false),
      work: world.deploy,
      preview: () => world.preview(`preview-${world.now()}`),
      evaluate() {
        // A canary's other side that comes back at once replaces a version in the second.
        update(move.run);
        update(move.run);
        request(
          "evaluate",
          deployedAmong(state.records).filter((one) => !one.move),
        );
      },
      wake() {
        update(move.run);
        request(
          "wake",
          state.records.filter(({ wish }) => wish === "sleep"),
        );
      },
      upgrade() {
        Object.assign(settings.clusters["main"] ?? {}, {
          image: `vllm:${move.file}`,
        });
        update(move.run, {
          request: { type: "redeploy", targets: ["all"] },
          claimsWork: true,
        });
      },
    };
    if (move.type in actions) {
      actions[move.type]();
    } else {
      update(move.run);
      request(move.type, state.assignments);
    }
  }
  // Previews and standbys expire.
  for (const days of [1, 1]) {
    world.wait(days);
    world.settle();
  }
  return world;
}

function expectSettled({
  state,
  files,
  pods,
  repo,
}: ReturnType<typeof simulate>) {
  const { records, queue, assignments } = state;
  const isQueued = (id: string) =>
    queue.has(id) ||
    liveReferences(records).some(
      (reference) =>
        queue.has(reference.id) &&
        waitingFor(reference, records).some(({ record }) => record.id === id),
    );
  const deployed = deployedAmong(records);
  const sides = records
    .filter((one) => one.wish === "serve" && isCanary(one))
    .map(({ predecessor }) => predecessor);
  const leads = deployed.filter(({ id }) => !sides.includes(id));
  expect(
    new Set(leads.map((record) => record.file)).size,
    "one version serves a file, or a canary and its other side",
  ).toBe(leads.length);
  const wanted: Record<string, number> = {};
  for (const {
    main: { service, submission },
  } of deployed) {
    wanted[service.name] = Math.max(
      wanted[service.name] ?? 0,
      replicaFieldsOf(submission.serving.replicas).replicas,
    );
  }
  const demanded = [...demandOf(records)].map(
    ([name, { service }]) => [name, service] as const,
  );
  const recorded = [...state.services].map(
    ([name, { spec }]) => [name, spec] as const,
  );
  for (const services of [pods, demanded, recorded]) {
    expect(
      Object.fromEntries(
        [...services].map(([name, { replicas }]) => [name, replicas]),
      ),
    ).toEqual(wanted);
  }
  for (const [name, { spec }] of state.services) {
    const ranges = deployed
      .filter(({ main }) => main.service.name === name)
      .map(({ main }) => replicaFieldsOf(main.submission.serving.replicas));
    assert(
      ranges.some(({ scaling }) => scaling) === Boolean(spec.scaling) &&
        ranges.every(
          ({ replicas, scaling }) =>
            (scaling?.min ?? replicas) <= (spec.scaling?.min ?? spec.replicas),
        ),
      "a service has a range if a file asks for one, and no fewer replicas than any asks for",
    );
  }
  expect(tasksOf(records).filter(({ record }) => !isQueued(record.id))).toEqual(
    [],
  );
  const limitOf = idleLimits(repo());
  expect(
    deployed.filter((one) => limitOf(one) === 0 && !isQueued(one.id)),
  ).toEqual([]);
  for (const { id, file: path } of assignments) {
    const record = records.find((one) => one.id === id);
    const submission = files.get(path)?.value?.submission;
    assert(record && submission);
    const isDone =
      submission.active && !isQueued(id) && !latestAttempt(record).failure;
    const mayBeIdle =
      submission.idle_minutes !== undefined && record.wish === "sleep";
    assert(
      submission.active || record.reason === "paused",
      "a paused file's version is paused",
    );
    assert(
      !isDone || isDeployed(record) || mayBeIdle,
      "a file's version serves it",
    );
    assert(
      !isDone || digestOf(record.main.submission) === digestOf(submission),
      "as the file says",
    );
  }
}

test.each([{ replace: false }, { replace: true }])(
  "any history converges within the GPU budget, and leaves no GPU once it is reverted, with replace: $replace",
  ({ replace }) => {
    let count = 0;
    const seen = new Set<string>();
    fc.assert(
      fc.property(histories, (history) => {
        const world = play(history, replace, (count += 1) <= SERIALIZED);
        expectSettled(world);
        world.files.clear();
        world.update("revert", { confirmed: true });
        world.release();
        expect([...world.pods.keys(), ...world.state.services.keys()]).toEqual(
          [],
        );
        world.state.events.forEach((name) => seen.add(name));
      }),
      { seed: SEED, numRuns: HISTORIES / 2 },
    );
    expect([...seen]).toEqual(
      expect.arrayContaining([
        "go idle",
        "resume",
        "scale",
        "stand by",
        "take a service with room for its adapter",
        ...(replace ? ["make room"] : []),
        "stop waiting for the source",
        "note its place in the redeploy",
        "note the missing weights",
      ]),
    );
  },
  60_000 + 100 * HISTORIES,
);
