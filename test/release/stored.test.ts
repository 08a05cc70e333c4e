// Opens the files that the releases stored, with today's code.
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { compact, omit } from "es-toolkit";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { routingSchema } from "#pipeline/arena/leaderboard/routing.ts";
import {
  parseRecord,
  parseService,
  recordText,
  serviceText,
} from "#pipeline/record/record-file.ts";
import { answersOf, logprobsOf } from "#serving/evaluation/stored.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import { stressResultSchema } from "#serving/stress/result.ts";
import { isVersionId } from "#spec/submission/id.ts";
import { pathsOf, runInit } from "../apps/init/new-repository.ts";
import { startGateway } from "../support/gateway.ts";
import { startHub } from "../support/hub.ts";
import { findMinio, startMinio } from "../support/minio.ts";
import { stateOf } from "../support/outcomes.ts";
import { paddock, scratchFolder } from "../support/paddock.ts";
import { BUCKET } from "../support/world.ts";
import {
  FIXTURE,
  STATES_FIXTURE,
  openFixture,
  withoutMoved,
  withoutRequests,
} from "./fixture.ts";
import { restore } from "./restore.ts";

const RECORDS = "git/records/org-model";
const [first, second] = [openFixture(FIXTURE), openFixture(STATES_FIXTURE)];

const program = findMinio();
let minio: Awaited<ReturnType<typeof startMinio>>;
beforeAll(async () => {
  if (program !== undefined) {
    minio = await startMinio(program, BUCKET);
  }
});
afterAll(() => minio?.stop());

describe.each([first, second])("$folder", (fixture) => {
  const { folder, text, json, under, store, writeModel } = fixture;

  const { records, services } = stateOf(
    under(RECORDS).map((path) => parseRecord(path, text(path))),
  );

  test.each(under(RECORDS))(
    "%s keeps all but its moved fields in today's format",
    (path) => {
      const written = recordText(parseRecord(path, text(path)).record);
      expect(JSON.parse(written)).toMatchObject(withoutMoved(json(path)));
      expect(recordText(parseRecord(path, written).record)).toBe(written);
    },
  );

  test("the moved fields are in the services' records", () => {
    const written = new Map(
      [...services].map(([name, one]) => [
        name,
        parseService(name, serviceText(one)),
      ]),
    );
    for (const {
      id,
      status,
      service,
      use,
      unhealthy,
      leaving,
      draining,
      gpu_time,
      restore: lost,
      evaluating,
      is_woken,
    } of under(RECORDS).map(json)) {
      const { main, gpu_hours, woken_at } =
        records.find((one) => one.id === id) ?? {};
      expect([gpu_hours, woken_at !== undefined]).toEqual([
        gpu_time?.hours,
        is_woken ?? false,
      ]);
      expect(leaving.map(({ name }) => written.get(name)?.phase)).toEqual(
        leaving.map(() => (draining ? "draining" : "deleting")),
      );
      const serving =
        status === "deployed"
          ? { ...written.get(service.name), todo: main?.todo }
          : undefined;
      expect([
        serving?.unhealthy,
        serving?.use === undefined,
        serving?.todo ?? [],
      ]).toEqual([
        unhealthy,
        use?.counters === undefined,
        compact([lost && "upload", evaluating && "evaluate"]),
      ]);
    }
  });

  test("the records are in every status", () => {
    expect(new Set(under(RECORDS).map((path) => json(path).status))).toEqual(
      new Set(["pending", "deployed", "failed", "inactive", "torndown"]),
    );
  });

  test("the live services render to the committed manifests", () => {
    const live = [...services.values()].filter(
      ({ phase, gpu_hours }) =>
        phase !== "deleting" && Object.keys(gpu_hours).some(isVersionId),
    );
    // Several replicas have since been given a Service that lists them.
    const rendered = live.map(({ spec }) =>
      renderManifest(spec).replace(
        /^---\n(.*\n){3} {2}name: .*-pods\n[^]*/m,
        "",
      ),
    );
    expect(new Set(rendered.map(withoutRequests))).toEqual(
      new Set(
        under("git/manifests/main/org-model").map(text).map(withoutRequests),
      ),
    );
  });

  test("a stress result opens whole", () => {
    const [path = ""] = under("store/results/");
    const { format_version: _, requests: __, ...result } = json(path);
    expect(stressResultSchema.parse(json(path))).toEqual(result);
  });

  test("the routing table opens whole", () => {
    const routing = json("store/arena/routing.json");
    expect(routingSchema.parse(routing)).toEqual(routing);
  });

  test("an unfinished upload keeps the shard that has a receipt", async () => {
    const hub = await startHub(writeModel(scratchFolder()));
    const out = join(scratchFolder(), "out");
    cpSync(join(folder, "unfinished"), out, { recursive: true });
    const args = ["quantize", "Org/Model", "--mode=fp8", `--out=${out}`];
    expect(await paddock(args, { env: hub.env })).toMatchObject({
      status: 0,
      stderr: expect.stringContaining("Keeping 1 file"),
    });
  });

  describe.skipIf(program === undefined)("in git and the store", () => {
    test("a plan changes nothing", async () => {
      const { run, remote, backThen } = await restore(fixture, minio);
      expect((await run(["plan", remote], backThen())).changes).toEqual([]);
    });

    test("status prints the records that the release printed", async () => {
      const { run, remote, readdressed } = await restore(fixture, minio);
      // The first two grow with the clock while a version holds GPUs. A service's name now hashes more, so all are outdated.
      const printed = JSON.parse(readdressed("json/status.json")).map(
        (record: Record<string, unknown>) =>
          withoutMoved(omit(record, ["gpu_hours", "cost", "outdated"])),
      );
      expect(await run(["status", "--all", remote])).toMatchObject(printed);
    });

    test("the votes, the segment and the imported battles give the same leaderboard", async () => {
      const { run, remote } = await restore(fixture, minio);
      const { leaderboard } = await run(["leaderboard", "--dry-run", remote]);
      expect(leaderboard).toMatchObject(
        json("json/leaderboard.json").leaderboard,
      );
    });

    test("a score comes from its checkpoint, without a request", async () => {
      const { run, remote, engine } = await restore(fixture, minio);
      engine.down.add(json(`${RECORDS}_v2.json`).service.name);
      expect(await run(["score", "org-model_v2", remote])).toMatchObject(
        json("json/score.json"),
      );
      expect(engine.prompts).toEqual([]);
    });

    test("the stored weights are found under their name, and reused", async () => {
      const { run } = await restore(fixture, minio);
      const { name } = json(`${RECORDS}_v2.json`).weights;
      const args = ["quantize", "Org/Model", "--mode=fp8"];
      expect(await run([...args, `--out=${store}/${name}`])).toMatchObject({
        ...json(`store/${name}/paddock.json`),
        reused: true,
      });
    });

    test("gc knows the store as its own, and keeps what is in use", async () => {
      const { run, remote } = await restore(fixture, minio);
      expect(await run(["gc", "--dry-run", remote])).toMatchObject(
        json("json/gc.json"),
      );
    });

    test("the gateway follows the routing table and serves the leaderboard", async () => {
      await restore(fixture, minio);
      const gateway = await startGateway({ store, env: minio.env });
      const { models, blends } = json("store/arena/routing.json");
      expect(await gateway.models()).toEqual(
        [...models, ...blends].map(({ id }) => id),
      );
      expect((await gateway.chat("org-model_v2")).status).toBe(200);
      expect((await gateway.call("/leaderboard")).body).toEqual(
        json("store/arena/leaderboard.json"),
      );
    });
  });
});

test("0.1.0 has one record that is moving, and one preview under way", () => {
  const records = first.under(RECORDS).map(first.json);
  expect(records.filter(({ move }) => move?.claim)).toHaveLength(1);
  expect(records.filter(({ preview, claim }) => preview && claim)).toHaveLength(
    1,
  );
});

describe("dcc8252", () => {
  const { folder, json, under, store } = second;
  const records = under(RECORDS).map(json);
  const set = expect.anything();
  const inactive = (reason: string) => ({ status: "inactive", reason });

  test.each<[string, string, object]>([
    [
      "deployed and in use",
      "v3",
      { status: "deployed", use: { used_at: set }, gpu_time: set },
    ],
    [
      "scored and judged",
      "v1",
      { score: set, evaluation: { reference: set, comparison: set } },
    ],
    ["pending", "v17", { status: "pending", claim: set }],
    ["failed", "v16", { status: "failed", failure: set }],
    ["paused", "v10", inactive("paused")],
    ["retired", "v13", inactive("retired")],
    ["torn down", "v4", { status: "torndown" }],
    ["idle", "v9", { ...inactive("idle"), idle_since: set }],
    ["waking", "v15", { status: "pending", is_woken: true, deployed_at: set }],
    [
      "displaced and draining",
      "v11",
      { ...inactive("replaced"), draining: set },
    ],
    [
      "scaling",
      "v14",
      { service: { replicas: 1 }, move: { service: { replicas: 2 } } },
    ],
    ["moving in an upgrade", "v7", { upgrade: "moving", move: { claim: set } }],
    ["queued in an upgrade", "v8", { upgrade: "queued" }],
    ["evaluated on request", "v8", { status: "deployed", evaluating: set }],
    ["restoring and unhealthy", "v12", { restore: set, unhealthy: set }],
    ["a preview", "pr", { status: "pending", preview: set }],
    ["a reference", "source", { status: "pending", reference: set }],
    ["waiting for its reference", "v18", { source: { needs: set } }],
  ])("has a record that is %s: %s", (_, version, fields) => {
    const id = new RegExp(`_${version}(\\d*-\\w+)?$`);
    expect(records.filter((record) => id.test(record.id))).toMatchObject([
      fields,
    ]);
  });

  test("the evaluations open whole", async () => {
    const objects = new FolderObjects(join(folder, "store"));
    const kinds = [];
    for (const path of under("store/evaluations/")) {
      const [weights = "", kind, ...rest] = path
        .slice(0, -".json".length)
        .split("/")
        .slice(2);
      const subject = {
        weights,
        setups: ["today", undefined],
        fingerprint: rest[0] ?? "",
        prompting: "",
      };
      const measurements = (kind === "logprobs" ? logprobsOf : answersOf)(
        objects,
        subject,
      );
      const { format_version: _, ...content } = json(path);
      expect(await measurements.read(rest.at(-1) ?? "")).toEqual(content);
      kinds.push(kind);
    }
    expect(new Set(kinds)).toEqual(new Set(["logprobs", "replies"]));
  });

  test("init --upgrade knows every file that init wrote", async () => {
    const cwd = scratchFolder();
    cpSync(join(folder, "init"), cwd, { recursive: true });
    const args = ["--upgrade", "--actions=team/paddock@v2.0.0"];
    const result = await runInit(args, { cwd });
    expect(pathsOf(result, "kept")).toEqual([]);
    expect(
      readFileSync(join(cwd, ".github/workflows/sync.yml"), "utf8"),
    ).toContain("@v2.0.0");
  });

  test.skipIf(program === undefined)(
    "the stored replies compare as they did",
    async () => {
      const { run, remote } = await restore(second, minio);
      expect(await run(["compare", "chatml", "plain", remote])).toMatchObject(
        json("json/compare.json"),
      );
    },
  );

  test.skipIf(program === undefined)(
    "the gateway answers for a blend's name, and refuses the idle and the waking",
    async () => {
      await restore(second, minio);
      const gateway = await startGateway({ store, env: minio.env });
      const ask = (model: string) =>
        gateway.call("/v1/completions", { model, prompt: "Hi" });
      const idle = { status: 503, body: { error: { code: "model_idle" } } };
      expect((await gateway.chat("blend")).status).toBe(200);
      expect(await ask("idle")).toMatchObject(idle);
      expect(await ask("waking")).toMatchObject(idle);
    },
  );

  test.skipIf(program === undefined)(
    "a version keeps the prompt and the sampling that it was deployed with",
    async () => {
      const { engine } = await restore(second, minio);
      const gateway = await startGateway({ store, env: minio.env });
      const limited = { max_tokens: 64, stop: ["\n"] };
      const ending = (end: RegExp) => ({
        ...limited,
        prompt: expect.stringMatching(end),
      });
      const messages = [{ role: "user", content: "Hello" }];
      engine.textOf = () => "Well.</think>\n\nGood day.\nAnd more.";
      for (const [name, fields] of Object.entries({
        plain: ending(/<START>\n.*: Hello\n\w+:$/),
        explicit: ending(/<START>\n.*: Hello\n\w+:$/),
        chatml: ending(/Hello<\|im_end\|>\n<\|im_start\|>assistant\n\w+:$/),
        template: {
          ...limited,
          messages,
          chat_template_kwargs: { enable_thinking: false },
        },
        thinking: {
          messages,
          max_tokens: 1024 + 16 + 64,
          chat_template_kwargs: { enable_thinking: true },
        },
      })) {
        expect(await gateway.chat(name)).toMatchObject({ status: 200 });
        const sent = { name, ...engine.requests.at(-1) };
        expect(sent).toMatchObject({
          name,
          temperature: 1,
          top_k: 40,
          ...fields,
        });
        expect("repetition_penalty" in sent).toBe(name === "explicit");
      }
      expect((await gateway.chat("thinking")).body.reply).toBe("Good day.");
    },
  );
});
