// Idling, waking, scaling and redeploys of many services, in the planner alone.

import { expect, test } from "vitest";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import { probeEvent, watchedServices } from "#pipeline/planner/use.ts";
import { standingsOf, statusReport } from "#pipeline/report/status-report.ts";
import { claimedStep } from "#pipeline/planner/planner.ts";
import { isDeployed } from "#pipeline/record/record.ts";
import { simulate } from "../../support/planner.ts";

const MINUTE = 1 / 24 / 60;
const ID = "org-model-1_v1";

function deployed(fields: object, policy: object = {}) {
  const world = simulate(false, policy);
  world.submit(1, fields);
  world.settle();
  /** The version's status after these minutes and this reading. */
  const after = (
    minutes: number,
    ...reading: Parameters<typeof world.read>
  ) => {
    world.wait(minutes * MINUTE);
    world.read(...reading);
    return world.state.records[0]?.wish === "sleep"
      ? "idle"
      : world.statuses()[0];
  };
  const request = (type, ...targets: string[]) =>
    world.update("one", { request: { type, targets } });
  const service = () => [...world.state.services.values()][0];
  return {
    ...world,
    after,
    request,
    service,
    record: () => world.state.records[0],
  };
}

test.each([
  ["a finished request", [{ a: 6 }], true],
  ["an open request", [{ a: 5 }, true], true],
  ["a request to a new pod", [{ b: 1 }], true],
  ["a restarted pod", [{ b: 0 }], false],
  ["counters that fell", [{ a: 2 }], false],
] as const)(
  "%s starts the count of idle minutes again",
  (_, [counters, isBusy], isUse) => {
    const { after, service } = deployed({ idle_minutes: 60 });
    after(0, { a: 5 });
    expect(after(100, counters, isBusy)).toBe("deployed");
    expect(service()?.use?.used_at !== undefined).toBe(isUse);
    expect(after(59, counters)).toBe("deployed");
    expect(after(2, counters)).toBe("idle");
  },
);

test("counters that cannot be read never count as idle, and an unchanged reading changes no record", () => {
  const { after, read } = deployed({ idle_minutes: 60 });
  after(0, { a: 5 });
  expect(read({ a: 5 })).toBe(0);
  expect(after(1000)).toBe("deployed");
  expect(after(0, { a: 5 })).toBe("idle");
});

test("Paddock's own requests count neither as use nor as quiet", () => {
  const { after, update, now, wait, record } = deployed({
    idle_minutes: 60,
  });
  after(0, { a: 5 });
  wait(50 * MINUTE);
  const before = { counters: { a: 5 }, isBusy: false, at: now() };
  wait(30 * MINUTE);
  const service = record()?.main.service?.name ?? "";
  update("one", {
    events: [
      probeEvent(service, before, {
        ...before,
        counters: { a: 900 },
        at: now(),
      }),
    ],
  });
  expect(after(9, { a: 900 })).toBe("deployed");
  expect(after(2, { a: 900 })).toBe("idle");
  expect(record()?.used_at).toBeUndefined();
});

test.each([
  [{}, "idle"],
  [{ pinned: true }, "deployed"],
  [{ pinned: true, idle_minutes: 90 }, "idle"],
  [{ idle_minutes: 500 }, "deployed"],
])("under the policy's default, %j is %s", (fields, status) => {
  const { after } = deployed(fields, { idle_minutes: 60 });
  after(0, { a: 0 });
  expect(after(100, { a: 0 })).toBe(status);
});

test("a service on which nothing can go idle is read once a day", () => {
  const { after, repo, now } = deployed({});
  const watched = () => watchedServices(repo(), Date.parse(now())).length;
  expect(watched()).toBe(1);
  after(0, { a: 0 });
  after(23 * 60);
  expect(watched()).toBe(0);
  after(2 * 60);
  expect(watched()).toBe(1);
});

test("the successor of a woken version stays for wake_minutes", () => {
  const { submit, settle, request, read, wait } = deployed({ idle_minutes: 0 });
  request("wake", "1");
  settle();
  submit(1, { idle_minutes: 0, formatter: "chatml" });
  expect(settle()).toEqual(["torndown", "deployed"]);
  read({ a: 0 });
  wait(61 * MINUTE);
  read({ a: 0 });
  expect(settle()).toEqual(["torndown", "inactive"]);
});

test("a wake only starts the service, which then stays for wake_minutes", () => {
  const { after, request, record, update, step, pods } = deployed({
    idle_minutes: 0,
  });
  const { stress, evaluation, service } = record()?.main ?? {};
  expect([record()?.wish, pods.size]).toEqual(["sleep", 0]);
  request("wake", "1");
  update("one", { claimsWork: true });
  expect(claimedStep(record(), "one")?.stage).toBe("deploy");
  step("one", 0);
  expect(record()).toMatchObject({
    id: ID,
    main: { stress, evaluation, service },
  });
  after(0, { a: 0 });
  expect(after(59, { a: 0 })).toBe("deployed");
  expect(after(2, { a: 0 })).toBe("idle");
});

test("a wake that fails keeps its results, and can be asked for again", () => {
  const { request, record, update, step, release, repo, settle } = deployed({
    idle_minutes: 0,
  });
  const { stress } = record()?.main ?? {};
  request("wake", "1");
  for (let tries = 0; tries < 3; tries += 1) {
    update("one", { claimsWork: true });
    expect(claimedStep(record(), "one")?.stage).toBe("deploy");
    step("one", 0, "platform");
    release();
  }
  expect(settle()).toEqual(["failed"]);
  expect(routingOf(repo(), () => ({ url: "" })).idle).toMatchObject([
    { id: ID, since: record()?.idle_since },
  ]);
  request("wake", "1");
  settle();
  expect(record()?.main.stress).toEqual(stress);
});

test("versions that wait for each other's GPUs to scale still go idle", () => {
  const { submit, settle, read, wait, pods } = simulate(false, {
    max_gpus: 2,
    idle_minutes: 60,
  });
  [1, 2].forEach((number) => submit(number));
  settle();
  [1, 2].forEach((number) => submit(number, { serving: { replicas: 2 } }));
  settle();
  read({ a: 0 });
  wait(1);
  read({ a: 0 });
  expect([...settle(), pods.size]).toEqual(["inactive", "inactive", 0]);
});

test("fewer replicas need no step that a crashing pod could fail", () => {
  const { submit, update, record, service } = deployed({
    serving: { replicas: 2 },
  });
  submit(1);
  update("one");
  expect(record()?.move).toBeUndefined();
  expect(service()).toMatchObject({ spec: { replicas: 1 }, held: 2 });
});

test("an idle version wakes for a longer idle_minutes or a blend, and for no other edit", () => {
  const { submit, settle, write, files, record } = deployed({
    idle_minutes: 0,
  });
  submit(1, { idle_minutes: 0, model_name: "x", serving: { replicas: 2 } });
  expect(settle()).toEqual(["inactive"]);
  submit(1, { serving: { replicas: 2 } });
  expect(settle()).toEqual(["deployed"]);
  expect(record()?.main.service?.replicas).toBe(2);
  submit(1, { idle_minutes: 0 });
  expect(settle()).toEqual(["inactive"]);
  write(
    "submissions/b.yaml",
    `submission_type: blend\nmembers: [{id: ${ID}}, {id: other_v1}]`,
  );
  expect(settle()).toEqual(["deployed"]);
  files.delete("submissions/1.yaml");
  expect(settle()).toEqual(["torndown"]);
});

test("an idle version whose file now keeps it awake comes back, though the same edit's move fails", () => {
  const { submit, update, step, settle } = deployed({ idle_minutes: 0 });
  submit(1, { serving: { gpus: 2 } });
  update("one", { claimsWork: true });
  step("one", 0, "input");
  expect(settle()).toEqual(["deployed"]);
});

test("an idle version stays wakeable until its successor has passed, and is retired by age", () => {
  const { submit, settle, update, step, request, wait, read } = deployed(
    { idle_minutes: 0 },
    { max_age_days: 9 },
  );
  submit(1, { idle_minutes: 0, quantization: "none" });
  update("one", { claimsWork: true });
  step("one", 0, "input");
  request("wake", "1");
  expect(settle()).toEqual(["deployed", "failed"]);
  submit(1, { idle_minutes: 0, formatter: "chatml" });
  expect(settle()).toEqual(["torndown", "torndown", "deployed"]);
  submit(1, { idle_minutes: 1e-9, formatter: "chatml" });
  settle();
  read({ a: 0 });
  read({ a: 0 });
  expect(settle().at(-1)).toBe("inactive");
  wait(10);
  expect(() => request("wake", "1")).toThrow("1 is inactive, not deployed.");
});

test("a shared service runs the largest count, and goes when all its versions are idle", () => {
  const { write, settle, pods, read, wait } = simulate(false);
  const share = (name: number, replicas: number, idle_minutes: number) =>
    write(
      `submissions/${name}.yaml`,
      JSON.stringify({
        model_repo: "Org/Model",
        generation_params: { top_k: name },
        serving: { replicas },
        idle_minutes,
      }),
    );
  const counts = () => (
    settle(),
    [...pods.values()].map(({ replicas }) => replicas)
  );
  share(1, 3, 10);
  share(2, 2, 100);
  expect(counts()).toEqual([3]);
  read({ a: 0 });
  wait(11 * MINUTE);
  read({ a: 0 });
  expect(counts()).toEqual([2]);
  wait(100 * MINUTE);
  read({ a: 0 });
  expect(counts()).toEqual([]);
});

test.each([false, true])(
  "a replica waits for its GPU without stopping the first, with replace: %s",
  (replace) => {
    const { submit, settle, state, files, repo, now } = simulate(replace, {
      max_gpus: 2,
    });
    submit(1);
    submit(2);
    settle();
    const { deployed_at } = state.records[0] ?? {};
    submit(1, { serving: { replicas: 2 } });
    expect(settle()).toEqual(["deployed", "deployed"]);
    expect(statusReport(repo(), [], Date.parse(now()))).toContain(
      "2 GPUs used, 0 free, 1 queued",
    );
    files.delete("submissions/2.yaml");
    settle();
    expect(state.records[0]).toMatchObject({
      deployed_at,
      main: { service: { replicas: 2 } },
    });
  },
);

test("a failed scale gives its GPUs back, and is retried without a check", () => {
  const { submit, update, step, release, pods, record } = deployed({});
  submit(1, { serving: { replicas: 3 } });
  update("one", { claimsWork: true });
  step("one", 0, "platform");
  release();
  expect([...pods.values()]).toMatchObject([{ replicas: 1 }]);
  update("one", { claimsWork: true });
  expect(claimedStep(record(), "one")?.stage).toBe("deploy");
});

test("the versions on one service split its GPU hours, which stop while they are idle", () => {
  const { settings, write, settle, wait, repo, now, state } = simulate(false);
  Object.assign(settings.clusters["main"]?.gpu ?? {}, { cost_per_hour: 2 });
  const share = (top_k: number, more = {}) =>
    write(
      `submissions/${top_k}.yaml`,
      JSON.stringify({
        model_repo: "Org/Model",
        generation_params: { top_k },
        ...more,
      }),
    );
  share(1);
  share(2);
  settle();
  wait(1);
  share(2, { idle_minutes: 0 });
  settle();
  wait(1);
  expect(
    state.records.map(standingsOf(repo(), Date.parse(now()))),
  ).toMatchObject([
    { name: "1", gpus: 1, cost: expect.closeTo(72, 1) },
    { name: "2", gpus: 0, cost: expect.closeTo(24, 1) },
  ]);
});

function outdated(replace: boolean, count: number, spare = 1) {
  const world = simulate(
    replace,
    { max_gpus: count + spare },
    { serializes: false },
  );
  for (let number = 1; number <= count; number += 1) {
    world.write(
      `submissions/${number % 2 ? "odd" : "even"}/${number}.yaml`,
      `model_repo: Org/Model-${number}`,
    );
  }
  world.settle();
  Object.assign(world.settings.clusters["main"] ?? {}, { image: "new" });
  const redeploy = (...targets: string[]) =>
    world.update("one", { request: { type: "redeploy", targets } });
  const moved = () =>
    world.state.records.filter(({ main }) => main.service?.image === "new");
  return { ...world, redeploy, moved };
}

test.each([false, true])(
  "thirty services move with room for one more, and none is ever without a server, with replace: %s",
  (replace) => {
    const { state, redeploy, moved, update, step, release } = outdated(
      replace,
      30,
    );
    redeploy("all");
    for (
      let pick = 0;
      update("one", { claimsWork: true }) + step("one", pick) + release() > 0;
      pick += 1
    ) {
      expect(state.records.filter((one) => !isDeployed(one))).toEqual([]);
      expect(
        state.records.filter(({ move }) => move).length,
      ).toBeLessThanOrEqual(moved().length > 0 ? 4 : 1);
    }
    expect(moved()).toHaveLength(30);
    expect(redeploy("all")).toBe(0);
  },
);

test.each([
  ["submissions/odd", 2],
  ["./submissions/odd/", 2],
  ["even", 1],
  ["submissions/**/[12].yaml", 2],
  ["odd/*", 2],
])("a redeploy of %s moves %i services", (target, count) => {
  const { redeploy, settle, moved } = outdated(false, 3);
  redeploy(target);
  settle();
  expect(moved()).toHaveLength(count);
  expect(() => redeploy("submissions/od")).toThrow("neither a valid file");
});

test("a redeploy goes on through an edit of the replicas, and ends when the settings are restored", () => {
  const { redeploy, moved, write, settle, settings, update, step, state } =
    outdated(false, 2, 3);
  redeploy("all");
  write(
    "submissions/odd/1.yaml",
    "{model_repo: Org/Model-1, serving: {replicas: 2}}",
  );
  settle();
  expect(moved()).toHaveLength(2);

  Object.assign(settings.clusters["main"] ?? {}, { image: "newer" });
  redeploy("all");
  update("one", { claimsWork: true });
  step("one", 0);
  Object.assign(settings.clusters["main"] ?? {}, { image: "new" });
  settle();
  expect([moved().length, state.problems]).toEqual([2, []]);
});

test("a redeploy without a spare GPU waits, and says why", () => {
  const { state, redeploy, settle } = outdated(false, 2, 0);
  redeploy("all");
  expect(settle()).toEqual(["deployed", "deployed"]);
  expect(state.problems).toEqual([
    expect.stringContaining(`${ID} needs the GPUs of its old service`),
  ]);
});

test("a redeploy stops at its first failure, and says so until it is dispatched again", () => {
  const { state, redeploy, moved, update, step, settle } = outdated(false, 8);
  redeploy("all");
  while (moved().length === 0) {
    update("one", { claimsWork: true });
    step("one", 0);
  }
  update("one", { claimsWork: true });
  step("one", 0, "input");
  settle();
  expect(moved()).toHaveLength(1);
  expect(state.problems).toEqual([
    expect.stringContaining("A redeploy stopped at its first failure"),
  ]);
  redeploy("all");
  settle();
  expect([moved().length, state.problems]).toEqual([8, []]);
});
