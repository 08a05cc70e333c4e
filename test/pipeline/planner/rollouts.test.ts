// Rollbacks, standbys, canaries and blends, in the planner alone.

import { range } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { changedFiles } from "#adapters/git/state-files.ts";
import { claimedStep } from "#pipeline/planner/planner.ts";
import { simulate } from "../../support/planner.ts";

const HOUR = 1 / 24;
const EDIT = { quantization: "none" };
const STANDBY = { ...EDIT, rollout: { standby_minutes: 60 } };
const canary = (percent: number, fields = {}) => ({
  ...EDIT,
  rollout: { percent },
  ...fields,
});

/** A file whose first version has been deployed, and then edited. */
function edited(edit: object, policy = {}, replace = false) {
  const world = simulate(replace, policy);
  world.submit(1);
  world.settle();
  world.submit(1, edit);
  world.settle();
  /** Runs every step that the records ask for, and gives their stages. */
  const stages = (fault?: "input") => {
    const done = [];
    for (;;) {
      world.release();
      world.update("one", { claimsWork: true });
      const step = world.state.records
        .map((one) => claimedStep(one, "one"))
        .find(Boolean);
      if (step === undefined) {
        return done;
      }
      done.push(step.stage);
      world.step("one", 0, fault);
    }
  };
  /** The name's shares after one plan of these fields. */
  const sharesAfter = (fields: object) => {
    world.submit(1, fields);
    world.update("one");
    return world.shares("1");
  };
  return {
    ...world,
    stages,
    sharesAfter,
    wishes: () => world.state.records.map(({ wish }) => wish),
  };
}

describe("a revert", () => {
  test.each([
    ["on standby", STANDBY],
    ["beside a canary", canary(10)],
    ["on the same service", { formatter: "chatml" }],
  ])("moves the name in one plan if the earlier version is %s", (_, edit) => {
    const { sharesAfter, stages, wishes } = edited(edit);
    expect(sharesAfter({})).toEqual({ v1: 1 });
    expect([stages(), wishes()]).toEqual([[], ["serve", "gone"]]);
  });

  test("otherwise starts its service and measures nothing, while the reverted version serves", () => {
    const { sharesAfter, stages, shares, state } = edited(EDIT);
    const { stress, evaluation } = state.records[0]?.main ?? {};
    expect(sharesAfter({})).toEqual({ v2: 1 });
    expect([stages(), shares("1")]).toEqual([
      ["check", "upload", "deploy"],
      { v1: 1 },
    ]);
    expect(state.records[0]?.main).toMatchObject({ stress, evaluation });
  });

  test("does not move the name to a standby that is down", () => {
    const { state, sharesAfter } = edited(STANDBY);
    const unhealthy = {
      since: "2030-01-01T00:00:00Z",
      cause: "",
      answers: false,
    };
    Object.assign(
      state.services.get(state.records[0]?.main.service?.name ?? "") ?? {},
      { unhealthy },
    );
    expect(sharesAfter({})).toEqual({ v2: 1 });
  });

  test("that fails leaves the reverted version serving, and the operator is told", () => {
    const { sharesAfter, stages, shares, state } = edited(EDIT);
    sharesAfter({});
    stages("input");
    expect([shares("1"), state.problems]).toEqual([
      { v2: 1 },
      [
        expect.stringContaining(
          "org-model-1_v1 cannot come back, so org-model-1_v2 still answers",
        ),
      ],
    ]);
  });

  test("stops the reverted version first where both do not fit, without replace, and never has it stand by", () => {
    const { submit, settle, wishes, settings, state } = edited(EDIT);
    Object.assign(settings.policy, { max_gpus: 1 });
    submit(1, { rollout: { standby_minutes: 60 } });
    expect(settle()).toEqual(["deployed", "torndown"]);
    expect([wishes(), state.events.has("make room")]).toEqual([
      ["serve", "gone"],
      true,
    ]);
  });

  test("never has the reverted version stand by, even where there is room", () => {
    const { submit, settle } = edited(EDIT);
    submit(1, { rollout: { standby_minutes: 60 } });
    expect(settle()).toEqual(["deployed", "torndown"]);
  });

  test.each([
    [
      "a limit that its results miss",
      (settings) => (settings.policy.stress.limits.max_p90_s = 1e-6),
    ],
    [
      "another namespace",
      (settings) => (settings.clusters.main.namespace = "other"),
    ],
  ])("is measured again under %s", (_, change) => {
    const { sharesAfter, stages, settings } = edited(EDIT);
    change(settings);
    sharesAfter({});
    expect(stages()).toContain("stress");
  });
});

describe("a standby", () => {
  test("takes no traffic, and ends after its minutes", () => {
    const { shares, wishes, pods, wait, settle } = edited(STANDBY);
    expect([shares("1"), wishes(), pods.size]).toEqual([
      { v2: 1 },
      ["standby", "serve"],
      2,
    ]);
    wait(1.1 * HOUR);
    expect([settle(), pods.size]).toEqual([["torndown", "deployed"], 1]);
  });

  test("gives way only to what needs its GPUs", () => {
    const { submit, settle } = edited(STANDBY);
    submit(2);
    expect(settle()).toEqual(["inactive", "deployed", "deployed"]);
    submit(3);
    expect(settle()).toEqual(["torndown", "deployed", "deployed", "deployed"]);
  });

  test("goes with its file", () => {
    const { files, settle, pods } = edited(STANDBY);
    files.clear();
    expect([settle(), pods.size]).toEqual([["torndown", "torndown"], 0]);
  });
});

describe("a canary", () => {
  test("changes its share, is promoted and goes back, with its id and without a step", () => {
    const rollout = { percent: 100, standby_minutes: 60 };
    const { shares, sharesAfter, stages } = edited(canary(10));
    expect(shares("1")).toEqual({ v2: 10, v1: 90 });
    expect(sharesAfter(canary(50))).toEqual({ v2: 50, v1: 50 });
    expect(sharesAfter({ ...EDIT, rollout })).toEqual({ v2: 1 });
    expect(sharesAfter(canary(50))).toEqual({ v2: 50, v1: 50 });
    expect(stages()).toEqual([]);
  });

  test("keeps its share until its successor has passed, which runs beside the same version", () => {
    const { shares, sharesAfter, settle } = edited(canary(10));
    expect(sharesAfter(canary(20, { formatter: "chatml" }))).toEqual({
      v2: 10,
      v1: 90,
    });
    settle();
    expect(shares("1")).toEqual({ v3: 20, v1: 80 });
    expect(sharesAfter(canary(10))).toEqual({ v2: 10, v1: 90 });
  });

  test("with no other side takes all, also after the revert of its successor", () => {
    const { submit, settle, shares } = simulate(false);
    for (const [fields, expected] of [
      [{ rollout: { percent: 10 } }, { v1: 1 }],
      [EDIT, { v2: 1 }],
      [{ rollout: { percent: 10 } }, { v1: 1 }],
    ] as const) {
      submit(1, fields);
      settle();
      expect(shares("1")).toEqual(expected);
    }
  });

  test("may change places with its other side", () => {
    const world = edited(EDIT);
    world.submit(1, { rollout: { percent: 50 } });
    world.settle();
    expect(world.shares("1")).toEqual({ v1: 50, v2: 50 });
    expect(world.sharesAfter(canary(10))).toEqual({ v2: 10, v1: 90 });
  });

  test("that cannot run beside its other side fails, even under replace", () => {
    const { state, shares } = edited(canary(10), { max_gpus: 1 }, true);
    expect(shares("1")).toEqual({ v1: 1 });
    expect(state.records[1]?.main.failure?.message).toContain(
      "takes the rest of this canary's requests",
    );
  });

  test("and its other side do not go idle", () => {
    const { read, wait, shares } = edited(canary(10), { idle_minutes: 30 });
    read({ a: 0 });
    wait(1);
    read({ a: 0 });
    expect(shares("1")).toEqual({ v2: 10, v1: 90 });
  });
});

test.each(["name: '1'", "id: org-model-1_v1"])(
  "a blend keeps its shares through an edit of the member %s",
  (member) => {
    const { submit, write, settle, update, shares, names } = simulate(false);
    submit(1);
    submit(2, { formatter: "chatml" });
    write(
      "submissions/mix.yaml",
      `submission_type: blend\nmembers: [{${member}, weight: 9}, {name: '2'}]`,
    );
    settle();
    submit(1, EDIT);
    update("one");
    expect(names()).toContain("mix org-model-1_v1 org-model-2_v1");
    settle();
    expect(shares("mix")).toEqual({ v2: 9, v1: 1 });
  },
);

test("a version that has made room takes another file's name at once, if its service is still up", () => {
  const world = simulate(true);
  world.submit(1);
  world.submit(2);
  world.settle();
  world.submit(1, { ...EDIT, serving: { gpus: 2 } });
  world.deploy();
  expect(world.state.records[0]?.wish).toBe("yield");
  world.submit(2, { model_repo: "Org/Model-1" });
  world.update("one");
  expect(world.shares("2")).toEqual({ v1: 1 });
  expect(world.statuses()).toEqual(["deployed", "torndown", "pending"]);
});

test("one reading of a service with 50 versions writes one file", async () => {
  const { write, settle, read, repo } = simulate(
    false,
    { idle_minutes: 60 },
    { serializes: false },
  );
  for (const top_k of range(1, 51)) {
    write(
      `submissions/${top_k}.yaml`,
      JSON.stringify({ model_repo: "Org/Model", generation_params: { top_k } }),
    );
  }
  expect(settle()).toEqual(Array(50).fill("deployed"));
  const before = {
    ...repo(),
    migrated: new Set<string>(),
    hasFile: () => true,
    stateText: () => Promise.resolve(""),
  };
  read({ a: 1 });
  expect([...(await changedFiles(before, [], repo())).keys()]).toEqual([
    expect.stringMatching(/^records\/services\//),
  ]);
});
