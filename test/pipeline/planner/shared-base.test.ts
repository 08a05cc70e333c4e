// Adapters on a shared base, in the planner alone. Two of its adapters fit on a pod's disk.

import { expect, test } from "vitest";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import { notedUseEvents } from "#pipeline/arena/leaderboard/note-events.ts";
import { statusesOf } from "#pipeline/report/commit-statuses.ts";
import { reportContextOf } from "#pipeline/report/headline.ts";
import { slotsOfGateway } from "#serving/manifest/shared-base.ts";
import { simulate } from "../../support/planner.ts";

function withAdapters(...files: object[]) {
  const world = simulate(false);
  files.forEach((fields, number) =>
    world.submit(number, { adapter: "shared", ...fields }),
  );
  world.settle();
  const routing = () => routingOf(world.repo(), () => ({ url: "" }));
  return { ...world, routing };
}

test("a reverted adapter keeps its room on the disk, and comes back at once", () => {
  const { files, submit, settle, update, statuses, pods } = withAdapters(
    {},
    {},
  );
  files.delete("submissions/1.yaml");
  submit(2, { adapter: "shared" });
  settle();
  expect(
    [...pods.values()].map(({ adapters }) => adapters?.generation),
  ).toEqual([1, 2]);
  submit(1, { adapter: "shared" });
  update("one");
  expect(statuses()).toEqual(["deployed", "deployed", "deployed"]);
});

test("an adapter that comes back paused gets no place on a disk that is full", () => {
  const { files, submit, settle, pods } = withAdapters({});
  files.clear();
  settle();
  [1, 2].forEach((number) => submit(number, { adapter: "shared" }));
  settle();
  for (const active of [false, true]) {
    submit(0, { adapter: "shared", active });
    settle();
  }
  expect(pods.size).toBe(2);
});

test("an idle adapter goes on answering while it waits for its other replicas", () => {
  const { update, routing, statuses } = withAdapters(
    {},
    { idle_minutes: 0, serving: { replicas: 2 } },
  );
  update("one", { request: { type: "wake", targets: ["1"] } });
  expect(statuses()).toEqual(["deployed", "pending"]);
  expect(routing().idle).toMatchObject([
    { route: { endpoint: { model: "Org/Model-1 undefined" } } },
  ]);
});

test("the service that an idle adapter has left drains, even if its last other version goes later", () => {
  const world = withAdapters({}, { idle_minutes: 0 });
  const { settings, files, update, deploy, state, draining } = world;
  Object.assign(settings.clusters["main"] ?? {}, { image: "vllm:next" });
  update("one", { request: { type: "redeploy", targets: ["1"] } });
  deploy();
  expect(state.services.size).toBe(2);
  files.delete("submissions/0.yaml");
  update("one");
  expect(draining()).toEqual(["org-model-1_v1"]);
});

test("the notes stop an unused adapter, but not one that battles, nor a service's last", () => {
  const { repo, now, wait } = withAdapters(
    { idle_minutes: 60 },
    { idle_minutes: 60 },
  );
  wait(1);
  const sleepers = (calls: object, until = now()) =>
    notedUseEvents(
      repo(),
      [{ format_version: 1, since: until, until, used: {}, ...calls }],
      now(),
    ).flatMap((pending) =>
      "id" in pending && pending.event.name === "go idle" ? pending.id : [],
    );
  const call = { "org-model-0_v1": now() };
  expect(sleepers({ used: call })).toEqual(["org-model-1_v1"]);
  expect(sleepers({ battled: call })).toEqual(["org-model-1_v1"]);
  expect(sleepers({})).toEqual([]);
  expect(
    sleepers({ used: call }, "2030-01-01T00:00:00Z"),
    "no gateway runs",
  ).toEqual([]);
});

test("if one adapter cannot store the lost base again, another tries, and the first one's status is not green", () => {
  const { look, update, step, state, repo } = withAdapters({}, {});
  look(false);
  update("one", { claimsWork: true });
  step("one", 0, "input");
  look(false);
  const [first, second] = state.records;
  expect(second?.main.todo).toEqual(["upload"]);
  const started = first && {
    ...first,
    changes: [{ effect: "start" as const, commit: "a" }],
  };
  expect(started && statusesOf(started, reportContextOf(repo()))).toMatchObject(
    [["a", [{ context: "paddock/org-model-0_v1/adapter", state: "failure" }]]],
  );
});

test.each([
  [6, 2, 6],
  [7, 1, 6],
  [7, 2, 3],
  [100, 4, 1],
])(
  "of %i adapters, each of %i gateways may ask %i at once",
  (adapters, gateways, slots) => {
    expect(slotsOfGateway(adapters, gateways)).toBe(slots);
  },
);
