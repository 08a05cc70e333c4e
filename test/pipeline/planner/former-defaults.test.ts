// Versions that were stored before defaults came from the model.

import { join } from "node:path";
import { assert, describe, expect, test } from "vitest";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import { routingOf } from "#pipeline/arena/leaderboard/build-routing.ts";
import { claimedStep } from "#pipeline/planner/planner.ts";
import { parseRecord, recordText } from "#pipeline/record/record-file.ts";
import { checkReport } from "#pipeline/report/check-report.ts";
import { statusReport } from "#pipeline/report/status-report.ts";
import { checkOutcome, performCheck } from "#pipeline/stages/check-step.ts";
import { review } from "#pipeline/stages/review.ts";
import { endStage } from "#pipeline/record/end-stage.ts";
import { CHAT_TEMPLATE } from "../../support/chat-engine.ts";
import { DENSE, describeModel, writeModel } from "../../support/models.ts";
import { scratchFolder, writeFile } from "../../support/paddock.ts";
import { simulate } from "../../support/planner.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const FILE = "submissions/1.yaml";
const FORMER = {
  temperature: 1,
  top_p: 1,
  min_p: 0,
  top_k: 40,
  stopping_words: ["\n"],
  max_input_tokens: 1024,
  max_output_tokens: 64,
  best_of: 8,
};
const WRITTEN_OUT = {
  formatter: "pygmalion",
  generation_params: { ...FORMER, repetition_penalty: 1 },
};
const { signal } = new AbortController();

type World = ReturnType<typeof simulate>;

/** Drops what the former release did not store. A file that writes the former values out has the fingerprint that it gave. */
function asFormerlyStored({ state }: World) {
  const newer = ["file_fingerprint", "model_defaults", "repetition_penalty"];
  state.records = state.records.map(
    (record) =>
      parseRecord(
        record.id,
        JSON.stringify(JSON.parse(recordText(record)), (key, value) =>
          newer.includes(key) ? undefined : value,
        ),
      ).record,
  );
}

/** One deployed version, whose file has only these fields, after the first run of the new release. */
function upgraded(fields = {}) {
  const world = simulate(false);
  world.submit(1, { ...WRITTEN_OUT, ...fields });
  world.settle();
  asFormerlyStored(world);
  world.submit(1, fields);
  world.settle();
  return world;
}

function routing({ repo }: World) {
  return routingOf(repo(), () => ({ url: "" }));
}

function limits(world: World) {
  return routing(world).models.map(({ id, generation_params }) => [
    id,
    generation_params.max_output_tokens,
  ]);
}

const [OLD, NEW] = [[["org-model-1_v1", 64]], [["org-model-1_v2", undefined]]];

test("an upgrade starts and revives nothing", () => {
  const world = simulate(false, { max_age_days: 30 });
  const { state, submit, settle, wait, update } = world;
  submit(1, WRITTEN_OUT);
  settle();
  wait(10);
  submit(2, WRITTEN_OUT);
  settle();
  wait(21);
  settle();
  wait(10);
  submit(3, WRITTEN_OUT);
  submit(4, WRITTEN_OUT);
  submit(5, { ...WRITTEN_OUT, serving: { gpus: 8 } });
  settle();
  submit(4, { ...WRITTEN_OUT, active: false });
  expect(settle()).toEqual([
    "torndown",
    "inactive",
    "deployed",
    "inactive",
    "failed",
  ]);
  asFormerlyStored(world);
  const [records, routes] = [state.records, routing(world)];

  [{}, {}, {}, { active: false }, { serving: { gpus: 8 } }].forEach(
    (fields, index) => submit(index + 1, fields),
  );
  settle();
  expect(state.records).toEqual(
    records.map((record) => ({
      ...record,
      file_fingerprint: expect.any(String),
    })),
  );
  expect(routing(world)).toEqual(routes);
  expect(routes).toMatchObject({
    format_version: 1,
    models: [{ generation_params: FORMER }],
  });
  expect(update("one", { claimsWork: true })).toBe(0);
});

test("a file whose version was removed before the upgrade gets a new one", () => {
  const world = simulate(false);
  world.submit(1, WRITTEN_OUT);
  world.settle();
  world.files.clear();
  world.settle();
  asFormerlyStored(world);
  world.submit(1);
  world.settle();
  expect(limits(world)).toEqual(NEW);
});

describe("the version and its values stay through", () => {
  test("a rename", () => {
    const world = upgraded();
    world.files.clear();
    world.write("submissions/other.yaml", "model_repo: Org/Model-1");
    world.settle();
    expect(world.state.records).toMatchObject([
      { file: "submissions/other.yaml" },
    ]);
    expect(limits(world)).toEqual(OLD);
  });

  test("an edit of serving", () => {
    const world = upgraded();
    world.submit(1, { serving: { gpus: 2 } });
    world.settle();
    expect(world.state.records).toMatchObject([
      { main: { service: { gpus: 2 } } },
    ]);
    expect(limits(world)).toEqual(OLD);
  });

  test("a pause", () => {
    const world = upgraded();
    world.submit(1, { active: false });
    expect(world.settle()).toEqual(["inactive"]);
    world.submit(1);
    world.settle();
    expect(limits(world)).toEqual(OLD);
  });
});

test("a copy of the file is a new version beside it", () => {
  const world = upgraded();
  world.write("submissions/copy.yaml", "model_repo: Org/Model-1");
  world.settle();
  expect(limits(world)).toEqual([...OLD, ...NEW]);
});

test.each([{ top_k: 5 }, { temperature: 1 }])(
  "the edit %j brings the model's defaults, and its revert the old version",
  (generation_params) => {
    const world = upgraded();
    world.submit(1, { generation_params });
    world.settle();
    expect([limits(world), routing(world).format_version]).toEqual([NEW, 2]);
    world.submit(1);
    expect(world.settle()).toEqual(["deployed", "torndown"]);
    expect(limits(world)).toEqual(OLD);
  },
);

test("writing the values out keeps the version, and deleting them again is an edit", () => {
  const world = upgraded();
  const [{ deployed_at } = {}] = world.state.records;
  world.submit(1, WRITTEN_OUT);
  world.settle();
  expect(world.state).toMatchObject({
    records: [{ wish: "serve", deployed_at }],
    problems: [],
  });
  world.submit(1);
  world.settle();
  expect(limits(world)).toEqual(NEW);
});

test("a resubmit brings the model's defaults, once in a run", () => {
  const world = upgraded();
  const request = { type: "resubmit", targets: [FILE] } as const;
  world.update("one", { request });
  world.update("one", { request });
  expect(limits(world)).toEqual(OLD);
  expect(world.settle()).toEqual(["torndown", "deployed"]);
  expect([limits(world), world.state.problems]).toEqual([NEW, []]);
});

test("status and the operator's problems name the running versions, with a command that moves them all", () => {
  const world = simulate(false);
  const { state, submit, settle, repo } = world;
  [1, 2, 3].forEach((number) => submit(number, WRITTEN_OUT));
  settle();
  asFormerlyStored(world);
  submit(1);
  submit(2);
  submit(3, { active: false });
  settle();
  submit(4);
  settle();
  const targets = ["org-model-1_v1", "org-model-2_v1"];
  const notice = expect.stringMatching(
    `old defaults.*: paddock sync --resubmit ${targets.join(" ")}\\s*$`,
  );
  const status = () =>
    statusReport(repo(), state.records, Date.parse(world.now()));
  expect([state.problems, status()]).toEqual([[notice], notice]);

  world.update("one", { request: { type: "resubmit", targets } });
  settle();
  expect(state.problems).toEqual([]);
  expect(status()).not.toContain("old defaults");
});

describe("with a model that has a template and sampling of its own", () => {
  function adaptersFor({ settings }: World) {
    const folder = writeModel(
      join(scratchFolder(), "model"),
      describeModel(DENSE),
    );
    writeTokenizer(folder, { config: { chat_template: CHAT_TEMPLATE } });
    writeFile(
      folder,
      "generation_config.json",
      '{"temperature": 0.6, "repetition_penalty": 1.1}',
    );
    return {
      settings,
      openSource: () => openFolderSource(folder, signal),
      findStored: () => Promise.resolve(null),
      openFile: () => Promise.resolve(undefined),
      openObjects: () => Promise.reject(new Error("There is no store.")),
    };
  }

  test("the check of an edit lists each default that changes, and only that of such a version", async () => {
    const report = async (world: World) => {
      world.submit(1, { generation_params: { best_of: 2 } });
      const result = await review(
        {
          ...world.repo(),
          changedPaths: [FILE],
          manifestOf: () => Promise.resolve(""),
        },
        { adapters: adaptersFor(world), lacksHubToken: false, signal },
      );
      return checkReport(result, {
        settings: world.settings,
        hasClusters: true,
      });
    };
    expect(
      /has the old defaults.*\n+```text\n([^`]*)\n```/
        .exec(await report(upgraded()))?.[1]
        ?.split("\n"),
    ).toEqual([
      "formatter: pygmalion → chat_template",
      "temperature: 1 → 0.6",
      "top_k: 40 → 0",
      String.raw`stopping_words: ["\n"] → []`,
      "max_input_tokens: 1024 → no limit",
      "max_output_tokens: 64 → no limit",
      "repetition_penalty: 1 → 1.1",
    ]);

    const fresh = simulate(false);
    fresh.submit(1);
    fresh.settle();
    const usual = await report(fresh);
    expect(usual).toContain("which replaces org-model-1");
    expect(usual).not.toContain("old defaults");
  });

  test.each([
    ["redeploy", { ...FORMER, repetition_penalty: undefined }],
    ["resubmit", { temperature: 0.6, repetition_penalty: 1.1 }],
  ] as const)("after a %s, the sampling is %j", async (type, expected) => {
    const world = upgraded({ formatter: "chat_template" });
    world.update("one", {
      request: { type, targets: [FILE] },
      claimsWork: true,
    });
    const record = world.state.records.at(-1);
    const step = record && claimedStep(record, "one");
    assert(record && step?.stage === "check");
    const checked = await performCheck(step.input, adaptersFor(world), signal);
    const event = endStage({
      stage: "check",
      at: world.now(),
      ...checkOutcome(checked),
    });
    world.update("one", { events: [{ id: record.id, step, event }] });
    world.settle();
    expect(routing(world).models).toMatchObject([
      { id: record.id, generation_params: expected },
    ]);
  });
});
