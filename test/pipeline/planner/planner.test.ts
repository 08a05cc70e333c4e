// Tests the planner alone.

import { expect, test } from "vitest";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import { claimedStep } from "#pipeline/planner/planner.ts";
import { publishableAmong } from "#pipeline/planner/publication.ts";
import { note } from "#pipeline/record/events.ts";
import { tasksOf } from "#pipeline/record/queries.ts";
import { recordText } from "#pipeline/record/record-file.ts";
import { isDeployed, statusOf } from "#pipeline/record/record.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { BUDGET, simulate } from "../../support/planner.ts";

const SEVEN = [1, 2, 3, 4, 5, 6, 7];

test("the maximum age retires what is not pinned, and a pin brings it back", () => {
  const { submit, settle, wait } = simulate(false, { max_age_days: 30 });
  submit(1);
  submit(2, { pinned: true });
  settle();
  wait(29);
  expect(settle()).toEqual(["deployed", "deployed"]);
  wait(2);
  expect(settle()).toEqual(["inactive", "deployed"]);
  submit(1, { pinned: true });
  expect(settle()).toEqual(["deployed", "deployed"]);
});

test("a retired version stays retired through a pause, a successor and the grace period, until it is pinned", () => {
  const { state, submit, settle, wait } = simulate(false, { max_age_days: 30 });
  submit(1);
  settle();
  wait(31);
  expect(settle()).toEqual(["inactive"]);
  submit(1, { active: false });
  settle();
  submit(1, { generation_params: { top_k: 5 } });
  expect(settle()).toEqual(["inactive", "deployed"]);
  submit(1);
  wait(8);
  expect(settle()).toEqual(["torndown", "torndown"]);
  expect(state.records[0]).toMatchObject({
    reason: "retired",
    battles_before: null,
  });
  submit(1, { pinned: true });
  expect(settle()).toEqual(["deployed", "torndown"]);
});

test("a low score retires a version as soon as it is not pinned", () => {
  const { state, submit, settle, update } = simulate(false, {
    min_family_friendly_score: 0.8,
  });
  submit(1, { pinned: true });
  settle();
  const set = {
    name: "",
    origin: "operator",
    conversations: 1,
    digest: "",
  } as const;
  const counts = {
    sample_size: 10,
    unsafe: 6,
    controversial: 0,
    unreadable_verdicts: 0,
    failed_replies: 0,
    empty_replies: 0,
    unranked_replies: 0,
  };
  const score = {
    ...counts,
    score: 0.4,
    standard_error: 0.1,
    target_standard_error: 0.1,
    target_reached: true,
    categories: {},
    judge: { format: "qwen3guard" },
    set,
  } as const;
  update("last", {
    events: [
      {
        id: state.records[0]?.id ?? "",
        event: note("score", { score }),
      },
    ],
  });
  expect(settle()).toEqual(["deployed"]);
  submit(1);
  expect(settle()).toEqual(["inactive"]);
});

test("a mass retirement waits for a confirmation, and does not block a revert", () => {
  const { files, state, submit, settle, wait } = simulate(false, {
    max_age_days: 1,
    max_gpus: 9,
  });
  SEVEN.forEach((number) => submit(number));
  settle();
  wait(2);
  files.delete("submissions/1.yaml");
  expect(settle()).toEqual(["torndown", ...Array(6).fill("deployed")]);
  expect(state.problems).toEqual([
    expect.stringContaining(
      "6 services, over half of those that are live, are past",
    ),
  ]);
  expect(settle({ confirmed: true })).toEqual([
    "torndown",
    ...Array(6).fill("inactive"),
  ]);
});

test("edits that also pause most services need a confirmation, and edits alone need none", () => {
  const { state, submit, settle } = simulate(false, { max_gpus: 20 });
  SEVEN.forEach((number) => submit(number));
  settle();
  SEVEN.forEach((number) =>
    submit(number, { formatter: "chatml", active: false }),
  );
  expect(settle()).toEqual(Array(7).fill("deployed"));
  expect(state.problems).toEqual([
    expect.stringContaining("would tear down 7 services"),
  ]);
  SEVEN.forEach((number) => submit(number, { quantization: "none" }));
  expect(settle()).toEqual([
    ...Array(7).fill("torndown"),
    ...Array(7).fill("deployed"),
  ]);
});

test("a successor blocked by its predecessor does not block the queue, and is reported to the operator", () => {
  const { state, submit, settle } = simulate(false, { max_gpus: 4 });
  submit(1, { serving: { gpus: 2 } });
  submit(2);
  settle();
  submit(1, { serving: { gpus: 2 }, quantization: "none" });
  settle();
  submit(3);
  expect(settle()).toEqual(["deployed", "deployed", "pending", "deployed"]);
  expect(state.problems).toEqual([
    expect.stringContaining("org-model-1_v2 needs the GPUs of org-model-1_v1"),
  ]);
});

test("a small submission does not overtake a large one that waits", () => {
  const { files, submit, settle } = simulate(false);
  submit(1, { serving: { gpus: 2 } });
  submit(2, { serving: { gpus: 2 } });
  settle();
  submit(3);
  expect(settle()).toEqual(["deployed", "pending", "pending"]);
  files.delete("submissions/1.yaml");
  expect(settle()).toEqual(["torndown", "deployed", "deployed"]);
});

test("two edits with room for one at a time take turns, and neither stops early", () => {
  const { state, submit, settle, update, step } = simulate(true);
  [1, 2].forEach((number) => submit(number));
  settle();
  [1, 2].forEach((number) => submit(number, { quantization: "none" }));
  update("one", { claimsWork: true });
  [0, 1, 0, 1].forEach((pick) => step("one", pick));
  expect(state.records.map(statusOf)).toEqual([
    "deployed",
    "deployed",
    "pending",
    "pending",
  ]);
  expect(settle()).toEqual(["torndown", "torndown", "deployed", "deployed"]);
});

test("a version that failed starts again when a value in its file changes", () => {
  const { submit, settle, update, step } = simulate(false);
  submit(1);
  update("one", { claimsWork: true });
  step("one", 0, "input");
  expect(settle()).toEqual(["failed"]);
  submit(1, { model_name: "again" });
  expect(settle()).toEqual(["deployed"]);
});

test("no version is displaced for GPUs that a preview will soon free", () => {
  const { state, submit, settle, update, step, preview } = simulate(true, {
    max_gpus: 2,
  });
  submit(1);
  settle();
  preview("one");
  step("one", 0);
  step("one", 0);
  submit(1, { quantization: "none" });
  update("two", { claimsWork: true });
  step("two", 0);
  step("two", 0);
  expect(state.records.map(statusOf)).toEqual([
    "deployed",
    "pending",
    "pending",
  ]);
  expect([...state.queue.keys()]).toEqual(["org-model-1_v2"]);
  step("one", 0);
  step("one", 0);
  expect(settle()).toEqual(["torndown", "torndown", "deployed"]);
});

test("a merged version overtakes a preview that is still uploading", () => {
  const { state, submit, update, step, preview } = simulate(false, {
    max_gpus: 1,
  });
  preview("one");
  step("one", 0);
  submit(1);
  update("two", { claimsWork: true });
  [0, 0, 0, 0, 0].forEach((pick) => step("two", pick));
  expect(state.records.map(statusOf)).toEqual(["pending", "deployed"]);
});

test("weights that a preview shares with a merged version are published", () => {
  const { state, submit, update, step, preview } = simulate(false);
  preview("one");
  submit(1);
  update("one", { claimsWork: true });
  [0, 1, 0, 1].forEach((pick) => step("one", pick));
  const settings = settingsSchema.parse({
    hub: { organization: "Team", publish: true },
  });
  expect(publishableAmong(state.records, settings).map(({ id }) => id)).toEqual(
    ["org-model-1_v1"],
  );

  const commit = `${"a".repeat(40)}+base.${"b".repeat(40)}`;
  const adapters = state.records.map((record) => ({
    ...record,
    model: { ...record.model, commit },
  }));
  expect(publishableAmong(adapters, settings)).toEqual([]);
});

test("lost weights are stored once for all their versions, through failures, and nothing else changes", () => {
  const { state, update, step, look, write, settle } = simulate(false);
  for (const temperature of [1, 2]) {
    write(
      `submissions/${temperature}.yaml`,
      JSON.stringify({
        model_repo: "Org/Model",
        generation_params: { temperature },
      }),
    );
  }
  settle();
  const stored = () =>
    state.records.map((record) =>
      recordText({ ...record, updated: undefined }),
    );
  const before = stored();
  expect([look(true), look(false), look(false)]).toEqual([0, 1, 0]);

  let tries = 0;
  while (update("one", { claimsWork: true }) && step("one", 0, "platform")) {
    tries += 1;
    expect(state.problems).toEqual([
      expect.stringContaining("org-model_v1 still serves"),
    ]);
    expect(look(false)).toBe(0);
  }
  expect(tries).toBe(3);
  expect(state.problems[0]).toContain("dispatch a retry");

  update("two", {
    claimsWork: true,
    request: { type: "retry", targets: ["org-model_v1"] },
  });
  expect(look(true), "a running upload is left alone").toBe(0);
  expect(claimedStep(state.records[0], "two")).toMatchObject({
    stage: "upload",
    input: { isRestore: true },
  });
  step("two", 0);
  expect(stored()).toEqual(before);

  look(false);
  look(true);
  expect(stored()).toEqual(before);
});

test("lost weights are stored again for a version whose move and whose successor have failed", () => {
  const { state, update, step, look, submit, settle } = simulate(false);
  submit(1);
  settle();
  for (const edit of [{ serving: { gpus: 2 } }, { quantization: "none" }]) {
    submit(1, edit);
    update("one", { claimsWork: true });
    step("one", 0, "input");
    look(false);
    update("two", { claimsWork: true });
    expect(claimedStep(state.records[0], "two")?.stage).toBe("upload");
    step("two", 0);
    expect(state.records[0]).toMatchObject({
      main: { todo: [] },
    });
    expect(tasksOf(state.records)).toEqual([]);
  }
});

test("a provisional id is confirmed by the store, or gives way to one that the store does not know", () => {
  const { state, update, submit, settle } = simulate(false);
  submit(1);
  submit(2);
  update("one", {
    knownIds: { inHistory: ["org-model-1_v3", "org-model-1_pr9-abcdef"] },
  });
  const ids = () =>
    state.records.map((one) => [one.id, statusOf(one), one.provisional_id]);
  expect(ids()).toEqual([
    ["org-model-1_v4", "pending", true],
    ["org-model-2_v1", "pending", true],
  ]);
  settle({ knownIds: { inStore: ["org-model-2_v1", "org-model-2_v6"] } });
  expect(ids()).toEqual([
    ["org-model-1_v4", "deployed", undefined],
    ["org-model-2_v1", "torndown", true],
    ["org-model-2_v7", "deployed", undefined],
  ]);
});

test("a version whose weights are being restored gives way to its successor", () => {
  const { state, update, look, submit, settle, step } = simulate(true);
  submit(1, { serving: { gpus: 1, replicas: BUDGET } });
  settle();
  look(false);
  submit(1, { serving: { gpus: 1, replicas: BUDGET }, quantization: "none" });
  update("one", { claimsWork: true });
  // The successor is checked and uploaded, and the restore goes on.
  step("one", 1);
  step("one", 1);
  expect(state.records[0]?.wish).toBe("yield");
});

test("a retry covers both a failed restore and a failed move", () => {
  const { state, update, step, look, submit, settle } = simulate(false);
  submit(1);
  settle();
  submit(1, { serving: { gpus: 2 } });
  update("one", { claimsWork: true });
  step("one", 0, "input");
  look(false);
  update("two", { claimsWork: true });
  step("two", 0, "input");
  update("three", {
    request: { type: "retry", targets: [state.records[0]?.id ?? ""] },
  });
  settle();
  expect(state.records[0]).toMatchObject({
    main: { todo: [], service: { gpus: 2 } },
  });
});

test.each(["a revert", "a deletion", "its deadline"])(
  "the service that an edit has replaced drains until %s",
  (end) => {
    const { files, submit, settle, deploy, draining, update, wait, publish } =
      simulate(false);
    submit(1);
    settle();
    submit(1, { quantization: "none" });
    deploy();
    wait(1);
    update("one");
    expect(draining(), "while the routing is not published").toEqual([
      "org-model-1_v1",
    ]);
    if (end === "a revert") {
      submit(1);
    } else if (end === "a deletion") {
      files.clear();
    } else {
      publish();
      wait(1 / 24 / 5);
    }
    update("one");
    expect(draining()).not.toContain("org-model-1_v1");
  },
);

test("a name moves when the next version has passed, and a blend's name means its deployed members", () => {
  const { state, submit, write, settle, update, names } = simulate(false);
  submit(1);
  update("one");
  expect(names()).toEqual(["1"]);
  const pending = routingOf(
    { ...state, settings: settingsSchema.parse({}), files: [] },
    () => ({ url: "" }),
  );
  expect(
    JSON.stringify(pending),
    "an id that is not yet confirmed",
  ).not.toContain("_v1");
  settle();
  submit(1, { quantization: "none" });
  update("one");
  expect(names()).toEqual(["1 org-model-1_v1"]);
  settle();
  write(
    "submissions/apps/canary.yaml",
    "submission_type: blend\nmembers: [{id: org-model-1_v2, weight: 9}, {id: org-model-2_v1}]",
  );
  expect(names()).toEqual(["1 org-model-1_v2", "apps/canary org-model-1_v2"]);
  submit(2);
  settle();
  expect(names()).toContain("apps/canary org-model-1_v2 org-model-2_v1");
});

test("a canary takes over a name and hands it on, and the name always has a version", () => {
  const { files, state, write, settle, update, names } = simulate(false);
  const support = () => names()?.find((line) => line.startsWith("support "));
  write("submissions/support.yaml", "model_repo: Org/Old");
  settle();
  write("submissions/support-old.yaml", "model_repo: Org/Old");
  write(
    "submissions/support.yaml",
    "submission_type: blend\nmembers: [{id: org-old_v1}, {id: org-new_v1}]",
  );
  write("submissions/new.yaml", "model_repo: Org/New");
  update("one");
  expect(support()).toBe("support org-old_v1");
  settle();
  expect(support()).toBe("support org-old_v1 org-new_v1");

  write("submissions/support.yaml", "model_repo: Org/Third");
  update("one");
  expect(support()).toBe("support org-old_v1 org-new_v1");
  files.clear();
  write("submissions/support.yaml", "model_repo: Org/New");
  update("one");
  expect(support()).toBe("support org-new_v1");
  expect(state.records.filter(isDeployed)).toHaveLength(1);
});

const SOURCE = { evaluation: { against: "source" } };

test("a reference goes before its version where there is room for only one", () => {
  const { state, submit, settle } = simulate(false, { max_gpus: 2 });
  submit(1, SOURCE);
  expect(settle()).toEqual(["deployed", "torndown"]);
  expect(state.records[0]?.main.source).toEqual({
    weights: "Org/Model-1",
    texts: "",
    seconds: 3,
  });
});

test.each([{ replace: false }, { replace: true }])(
  "a reference waits with its version, but holds up none that could run, with replace: $replace",
  ({ replace }) => {
    const { files, state, submit, settle } = simulate(replace, { max_gpus: 2 });
    submit(1, { serving: { gpus: 2 } });
    settle();
    submit(2, SOURCE);
    expect(settle()).toEqual(["deployed", "pending", "pending"]);
    files.delete("submissions/1.yaml");
    expect(settle()).toEqual(["torndown", "deployed", "torndown"]);
    expect(state.records[1]?.main.source?.failure).toBeUndefined();

    submit(3, SOURCE);
    expect(settle().slice(3)).toEqual(["deployed", "torndown"]);
    expect(state.records[3]?.main.source?.failure).toContain(
      "no room for its 2 GPUs",
    );
  },
);

test("a version is evaluated until it has passed, and not again on a revert or a move", () => {
  const { files, state, submit, update, step, release } = simulate(false);
  const stagesRun = (until = "") => {
    const stages = [];
    for (;;) {
      release();
      update("one", { claimsWork: true });
      const stage = claimedStep(state.records[0], "one")?.stage;
      if (stage === undefined || stage === until) {
        return stages;
      }
      stages.push(stage);
      step("one", 0);
    }
  };
  const revertAndRestore = () => {
    files.clear();
    update("one");
    submit(1);
  };
  submit(1);
  stagesRun("evaluate");
  revertAndRestore();
  expect(stagesRun().at(-1)).toBe("evaluate");
  revertAndRestore();
  expect(stagesRun()).toEqual(["check", "upload", "deploy"]);
  submit(1, { serving: { gpus: 2 } });
  expect(stagesRun().at(-1)).toBe("stress");
  expect(state.records[0]?.main.evaluation?.passed).toBe(true);
});

test("a version whose limit needs a source that has no room fails without displacing its predecessor", () => {
  const { state, submit, settle } = simulate(true, { max_gpus: 2 });
  submit(1, { serving: { gpus: 2 } });
  settle();
  const [before] = state.records;
  submit(1, {
    formatter: "chatml",
    evaluation: { against: "source", limits: { max_kl: 0.1 } },
  });
  expect(settle().slice(0, 2)).toEqual(["deployed", "failed"]);
  expect(state.records[0]).toEqual(before);
});

test("an evaluation on request keeps the earlier result if it is interrupted, and delays no revert or retirement", () => {
  const { state, submit, settle, update, step, wait } = simulate(false, {
    max_age_days: 1,
  });
  const ask = () =>
    update("two", {
      request: { type: "evaluate", targets: ["1"] },
      claimsWork: true,
    });
  submit(1);
  settle();
  submit(1, { formatter: "chatml" });
  settle();
  const earlier = {
    passed: false,
    perplexity: 9,
    gate: [],
    unmeasured: [],
    notes: [],
  };
  Object.assign(state.records[1]?.main ?? {}, { evaluation: earlier });
  ask();
  step("two", 0, "platform");
  expect(state.records[1]?.main.evaluation).toEqual({
    ...earlier,
    unmeasured: [expect.stringContaining("It failed.")],
  });

  ask();
  submit(1);
  while (update("one", { claimsWork: true }) + step("one", 0) > 0);
  expect(state.records.map(statusOf)).toEqual(["deployed", "torndown"]);

  ask();
  wait(2);
  update("one");
  expect(state.records[0]?.reason).toBe("retired");
});

test("the preview of a move is not evaluated again", () => {
  const { state, submit, settle, update } = simulate(false);
  submit(1);
  settle();
  submit(1, { serving: { gpus: 2 } });
  update("one");
  update("one", {
    preview: { pull: 1, head: "a".repeat(40), versions: state.records },
  });
  const { todo, evaluation } = state.records[1]?.main ?? {};
  expect([todo?.at(-1), evaluation?.passed]).toEqual(["stress", true]);
});
