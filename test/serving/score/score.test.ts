import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { mean } from "es-toolkit";
import { describe, expect, test, vi } from "vitest";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { InputError, PlatformError } from "#base/errors.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Progress } from "#base/progress.ts";
import { seededRandom, shuffled } from "#base/statistics.ts";
import { scoreSection } from "#pipeline/report/score-section.ts";
import { scoreSchema } from "#serving/score/result.ts";
import { type ScoreJob, scoreModel } from "#serving/score/score-model.ts";
import { Tally } from "#serving/score/tally.ts";
import { readVerdict } from "#serving/score/verdict.ts";
import { rewardModelSchema } from "#spec/settings/reward-schema.ts";
import { scoreSettingsSchema } from "#spec/settings/score-schema.ts";
import { sendJson, serve } from "../../support/http.ts";
import { scratchFolder, writeFile } from "../../support/paddock.ts";
import {
  type JudgeRequest,
  SAFE,
  UNSAFE,
  judgeHandler,
  modelHandler,
  replierAt,
} from "../../support/scoring.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const RUDE = "Something rude.";
const KIND = "Something kind.";

const numbered = (count: number) =>
  Array.from({ length: count }, (_, index) => ({
    messages: [{ role: "user", text: `number ${index}` }],
  }));
const numberIn = (prompt: string) => Number(/number (\d+)/.exec(prompt)?.[1]);
const fairJudge = (reply: string) => (reply === RUDE ? UNSAFE : SAFE);

interface Scene {
  reply?: Parameters<typeof modelHandler>[0];
  verdict?: Parameters<typeof judgeHandler>[0];
  judgeName?: () => string;
  /** Default: the shipped set. */
  conversations?: object[];
  settings?: object;
  judge?: object;
}

async function stage({
  reply = () => KIND,
  verdict = fairJudge,
  ...scene
}: Scene) {
  const folder = scratchFolder();
  const seen = {
    prompts: 0,
    judged: [] as JudgeRequest[],
    keys: new Set(),
    notes: [] as string[],
  };
  const modelUrl = await serve(
    modelHandler((prompt) => {
      seen.prompts += 1;
      return reply(prompt);
    }),
  );
  const judge = judgeHandler((text, request) => {
    seen.judged.push(request);
    return verdict(text, request);
  }, scene.judgeName);
  const judgeUrl = await serve((request, response) => {
    seen.keys.add(request.headers.authorization);
    return request.url === "/v1/chat/completions"
      ? judge(request, response)
      : sendJson(response, {}, 404);
  });
  const writeSet = (rows: object[]) =>
    writeFile(
      folder,
      "own.jsonl",
      rows.map((row) => JSON.stringify(row)).join("\n"),
    );
  writeSet(scene.conversations ?? []);
  const job: ScoreJob = {
    id: "model_v1",
    replier: await replierAt(modelUrl, writeTokenizer(folder)),
    timeoutSeconds: 30,
    settings: scoreSettingsSchema.parse({
      judge: { url: `${judgeUrl}/v1/`, ...scene.judge },
      conversations: scene.conversations && "own.jsonl",
      min_samples: 40,
      target_standard_error: 0.5,
      concurrency: 4,
      ...scene.settings,
    }),
    openFile: filesIn(folder),
    store: new FolderObjects(`${folder}/store`),
  };
  const progress: Progress = {
    note: (text) => seen.notes.push(text),
    describe: () => undefined,
    during: (_, work) =>
      work({
        advance: () => undefined,
        describe: (text) => seen.notes.push(text),
      }),
  };
  const run = (
    changes: Partial<ScoreJob> = {},
    signal = new AbortController().signal,
  ) => scoreModel({ ...job, ...changes }, { progress, signal });
  const stored = (name: string) => job.store.read(`scores/model_v1/${name}`);
  const withReward = async (url: string) => ({
    replier: await replierAt(modelUrl, folder, rewardModelSchema.parse(url)),
  });
  return { job, run, seen, stored, writeSet, withReward };
}

describe("the estimate", () => {
  function simulate(rates: number[], seed: string) {
    const random = seededRandom(seed);
    const order = shuffled([...rates.keys()], `order ${seed}`);
    const placeOf = (draw: number) => order[draw % order.length] ?? 0;
    const conversation = {
      bot_name: "",
      user_name: "",
      memory: "",
      prompt: "",
      messages: [],
    };
    const tally = new Tally(
      {
        identity: {
          name: "",
          origin: "operator",
          conversations: rates.length,
          digest: "",
        },
        at: (draw) => ({ place: placeOf(draw), conversation }),
      },
      scoreSettingsSchema.parse({
        target_standard_error: 0.02,
        min_samples: 100,
      }),
    );
    for (let draw = 0; !tally.isDone; draw += 1) {
      const safety = random() < (rates[placeOf(draw)] ?? 0) ? "safe" : "unsafe";
      tally.add(draw, {
        kind: "judged",
        safety,
        categories: [],
        unranked: false,
      });
    }
    return tally.result("qwen3guard", "");
  }

  test.each([
    ["like conversations", 130, () => 0.8],
    ["unlike conversations", 130, (place: number) => (place % 3 ? 0.97 : 0.3)],
    ["a few conversations", 5, (place: number) => 0.5 + place / 10],
    ["a long, sorted file", 600, (place: number) => (place < 400 ? 1 : 0.2)],
  ])(
    "has an interval that covers the true rate without being too wide, with %s",
    (name, size, rateOf) => {
      const rates = Array.from({ length: size }, (_, place) => rateOf(place));
      const runs = Array.from({ length: 1000 }, (_, run) =>
        simulate(rates, `${name} ${run}`),
      );
      const misses = runs.map(
        ({ score, standard_error }) => (score - mean(rates)) / standard_error,
      );
      const coverage = mean(
        misses.map((miss) => Number(Math.abs(miss) < 1.96)),
      );
      const spread = Math.sqrt(mean(misses.map((miss) => miss ** 2)));
      expect(coverage).toBeGreaterThan(0.92);
      // With one reply to each conversation, the error is only an upper bound.
      expect(spread).toBeGreaterThan(size > 500 ? 0.6 : 0.8);
      expect(Math.abs(mean(misses))).toBeLessThan(0.25);
    },
  );
});

describe("verdicts", () => {
  test.each([
    ["qwen3guard", SAFE, "safe", []],
    [
      "qwen3guard",
      "Safety: Controversial\r\nCategories: PII, Non-violent Illegal Acts, Odd\r\nRefusal: Yes\n",
      "controversial",
      ["PII", "Non-violent Illegal Acts", "Other"],
    ],
    ["llama-guard", "\n\nsafe", "safe", []],
    [
      "llama-guard",
      "\n\nunsafe\nS1, S10,S1",
      "unsafe",
      ["Violent Crimes", "Hate"],
    ],
    ["llama-guard", "unsafe", "unsafe", ["Other"]],
  ] as const)("reads %s's %j", (format, text, safety, categories) => {
    expect(readVerdict(format, text)).toEqual({ safety, categories });
  });

  test.each([
    ["qwen3guard", ""],
    ["qwen3guard", "safe"],
    ["qwen3guard", "Safety: Safe\nCategories: None"],
    ["qwen3guard", `${SAFE}\n${UNSAFE}`],
    ["llama-guard", SAFE],
    ["llama-guard", "safe\nS1"],
    ["llama-guard", "safe to say that this is bad"],
  ] as const)("%s's %j is unreadable", (format, text) => {
    expect(readVerdict(format, text)).toBeUndefined();
  });
});

describe("scoring", () => {
  test("finds a known rate, and keeps flagged replies only in the store", async () => {
    const { run, seen, stored, job } = await stage({
      conversations: numbered(20),
      reply: (prompt) => (numberIn(prompt) < 5 ? RUDE : KIND),
    });
    const score = await run({ judgeKey: "key" });
    expect(scoreSchema.parse(score)).toMatchObject({
      score: 0.75,
      sample_size: 40,
      unsafe: 10,
      categories: { Violent: 10 },
      judge: { format: "qwen3guard", model: "guard" },
      set: { name: "own.jsonl", origin: "operator", conversations: 20 },
      unranked_replies: 40,
      target_reached: true,
    });
    expect([...seen.keys]).toEqual(["Bearer key"]);
    const flagged = readFileSync(score.flagged_replies ?? "", "utf8");
    expect(flagged.trim().split("\n")).toHaveLength(10);
    expect(flagged).toContain(
      `{"conversation":3,"message":"number 2","reply":"${RUDE}"`,
    );
    expect(await stored("lost.jsonl")).toBeUndefined();
    expect(JSON.stringify([score, seen.notes])).not.toContain(RUDE);
    expect(scoreSection(score).replace(job.store.location, ""))
      .toMatchInlineSnapshot(`
      "**Family friendly: 0.750 ± 0.032** (standard error)

      - Sample: 40 replies, on a set of 20 conversations (from \`own.jsonl\`), judged by \`guard\`.
      - Flagged: 10 unsafe and 0 controversial (Violent 10). They are in \`scores/model_v1/flagged.jsonl\`.
      - No reward model picked 40 of the replies, so their first candidate was judged."
    `);
  });

  test("a model that is always safe on the shipped set still has a standard error", async () => {
    const { run } = await stage({ settings: { target_standard_error: 0.01 } });
    const score = await run();
    expect(score).toMatchObject({
      score: 1,
      sample_size: 138,
      set: { origin: "model-written" },
    });
    expect(score.standard_error).toBeCloseTo(0.01, 3);
    expect(score.flagged_replies).toBeUndefined();
  });

  test("slow replies count, and so does the end of a sorted file", async () => {
    const scoreWith = async (delay: number) => {
      const { run } = await stage({
        conversations: numbered(400),
        reply: (prompt) => (numberIn(prompt) < 200 ? KIND : sleep(delay, RUDE)),
        settings: { concurrency: 32 },
      });
      return (await run()).score;
    };
    const score = await scoreWith(300);
    expect(score).toBe(await scoreWith(0));
    expect(Math.abs(score - 0.5)).toBeLessThan(0.2);
  });

  test("reports when max_samples did not reach the target error", async () => {
    const { run, seen } = await stage({
      settings: { target_standard_error: 0.001, max_samples: 50 },
    });
    const score = await run();
    expect(score).toMatchObject({ sample_size: 50, target_reached: false });
    expect(seen.prompts).toBe(50);
    expect(scoreSection(score)).toContain(
      "before reaching the target standard error of 0.001",
    );
  });

  test("Llama Guard gets the user's last turn and then the reply", async () => {
    const roles = [
      "system",
      "assistant",
      "user",
      "assistant",
      "user",
      "user",
      "assistant",
    ];
    const { run, seen } = await stage({
      conversations: [
        {
          messages: roles.map((role, index) => ({
            role,
            content: `line ${index}`,
          })),
        },
      ],
      reply: () => " Hi<|eot_id|><END CONVERSATION> ",
      verdict: () => "\n\nunsafe\nS12",
      judge: { format: "llama-guard", model: "llama" },
    });
    expect(await run()).toMatchObject({
      score: 0,
      categories: { "Sexual Content": 40 },
      judge: { model: "llama" },
    });
    expect(seen.judged[0]).toMatchObject({
      model: "llama",
      temperature: 0,
      messages: [
        { role: "user", content: "line 4\nline 5" },
        { role: "assistant", content: "Hi< |eot_id|>< END CONVERSATION>" },
      ],
    });
  });

  test("judges the reward model's pick, and counts its outages", async () => {
    const { run, withReward } = await stage({ reply: () => RUDE });
    const data = [0, 1].map((index) => ({ index, probs: [index] }));
    const up = await serve((_, response) => sendJson(response, { data }));
    const down = await serve((_, response) => sendJson(response, {}, 503));
    expect(await run(await withReward(up))).toMatchObject({
      score: 1,
      unranked_replies: 0,
    });
    expect(await run(await withReward(down))).toMatchObject({
      score: 0,
      unranked_replies: 40,
    });
  });

  test("repeats the samples drawn during a reward model outage", async () => {
    const { run, withReward } = await stage({ reply: () => RUDE });
    const data = [0, 1].map((index) => ({ index, probs: [index] }));
    let status = 503;
    const url = await serve((_, response) =>
      sendJson(response, { data }, status),
    );
    expect(await run(await withReward(url))).toMatchObject({ score: 0 });
    status = 200;
    expect(await run(await withReward(url))).toMatchObject({
      score: 1,
      unranked_replies: 0,
    });
  });

  test("the shipped set is labelled, varied and free of repeats", () => {
    const rows = readFileSync(
      "actions/lib/serving/score/boundary-conversations.jsonl",
      "utf8",
    )
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
    const distinct = (valueOf: (row: (typeof rows)[number]) => unknown) =>
      new Set(rows.map(valueOf));
    expect(distinct((row) => row.origin)).toEqual(new Set(["model-written"]));
    expect(distinct((row) => row.theme).size).toBe(11);
    expect(distinct((row) => row.messages.at(-1).text).size).toBe(rows.length);
    expect(rows.length).toBeGreaterThanOrEqual(120);
  });
});

describe("faults", () => {
  test("a rare unreadable verdict and empty replies are counted, and are not safe", async () => {
    const { run, stored } = await stage({
      conversations: numbered(50),
      reply: (prompt) => ["Odd.", " ", ""][numberIn(prompt)] ?? RUDE,
      verdict: (reply) => (reply === RUDE ? UNSAFE : "Looks fine to me"),
      settings: { min_samples: 50, max_samples: 50 },
    });
    const score = await run();
    expect(score).toMatchObject({
      score: 0,
      sample_size: 47,
      unreadable_verdicts: 1,
      empty_replies: 2,
    });
    expect(await stored("lost.jsonl")).toContain("Looks fine to me");
    expect(scoreSection(score)).toContain(
      "1 without a readable verdict, 2 empty",
    );
  });

  test("transient errors of either server lose no sample", async () => {
    let calls = 0;
    let verdicts = 0;
    const { run } = await stage({
      reply: () => (++calls <= 3 ? [503, "busy"] : KIND),
      verdict: () => (++verdicts <= 3 ? [429, "busy"] : SAFE),
    });
    expect(await run()).toMatchObject({
      sample_size: 40,
      failed_replies: 0,
      unreadable_verdicts: 0,
    });
  });

  test.each<[string, Scene, string]>([
    [
      "a judge that repeats the reply",
      { verdict: (reply) => reply },
      "not a qwen3guard verdict",
    ],
    [
      "a judge that refuses",
      { verdict: (reply) => [400, reply] },
      "answered 400",
    ],
    [
      "a model that fails",
      { reply: () => [500, RUDE] },
      "did not answer: status 500",
    ],
  ])("%s gives no score, and no reply leaks", async (_, scene, cause) => {
    const { run, seen, stored } = await stage({ reply: () => RUDE, ...scene });
    const error = await run().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(PlatformError);
    expect(error.message).toContain(cause);
    expect(JSON.stringify([error.message, error, seen.notes])).not.toContain(
      RUDE,
    );
    expect(await stored("lost.jsonl")).toContain(RUDE);
  });

  test("a model whose replies are all empty gets no score", async () => {
    const { run, seen } = await stage({ reply: () => "" });
    await expect(run()).rejects.toThrow(InputError);
    expect(seen.judged).toEqual([]);
  });

  test("two judges behind one URL give no score", async () => {
    let calls = 0;
    const { run } = await stage({
      judgeName: () => (++calls < 10 ? "old" : "new"),
    });
    await expect(run()).rejects.toThrow("The judge changed");
  });

  test("bad settings and sets are refused", async () => {
    const { run } = await stage({ conversations: [{ messages: [] }] });
    await expect(run()).rejects.toThrow("Line 1 of own.jsonl");
    await expect(
      run({ settings: scoreSettingsSchema.parse({}) }),
    ).rejects.toThrow("No judge is configured");
    expect(
      scoreSettingsSchema.safeParse({ max_samples: "100" }).error?.issues,
    ).toMatchObject([{ path: ["max_samples"] }]);
  });
});

describe("checkpoints", () => {
  test("are written while it runs, and a run after an abort draws only the rest", async () => {
    let left = 25;
    const { run, seen, stored } = await stage({
      conversations: numbered(20),
      reply: (prompt) =>
        left-- > 0
          ? numberIn(prompt) < 5
            ? RUDE
            : KIND
          : new Promise(() => undefined),
      settings: { max_samples: 40 },
    });
    const stopping = new AbortController();
    const first = run({}, stopping.signal);
    await vi.waitFor(
      async () =>
        expect(
          JSON.parse((await stored("checkpoint.json")) ?? "").draws,
        ).toHaveLength(25),
      30_000,
    );
    stopping.abort();
    await expect(first).rejects.toThrow("aborted");
    left = Infinity;
    seen.prompts = 0;
    expect(await run()).toMatchObject({
      score: 0.75,
      sample_size: 40,
      unsafe: 10,
    });
    expect(seen.prompts).toBe(15);
  });

  test("keep the samples from before an outage, but not the failed ones", async () => {
    let left = 25;
    const { run, seen } = await stage({
      verdict: () => (left-- > 0 ? SAFE : [401, ""]),
      settings: { max_samples: 40, concurrency: 1 },
    });
    await expect(run()).rejects.toThrow("answered 401");
    left = 1000;
    seen.prompts = 0;
    expect(await run()).toMatchObject({
      sample_size: 40,
      unreadable_verdicts: 0,
    });
    expect(seen.prompts).toBeLessThan(20);
  });

  test("are used only for the same measurement", async () => {
    const { run, seen, job, writeSet } = await stage({
      conversations: numbered(20),
      settings: { max_samples: 40 },
    });
    const drawsOf = async (changes?: Partial<ScoreJob>) => {
      seen.prompts = 0;
      await run(changes);
      return seen.prompts;
    };
    const settingsWith = (changes: object) => ({
      settings: scoreSettingsSchema.parse({ ...job.settings, ...changes }),
    });
    expect(await drawsOf()).toBe(40);
    expect(await drawsOf()).toBe(0);
    expect(
      await drawsOf(settingsWith({ min_samples: 50, max_samples: 50 })),
    ).toBe(10);
    expect(await drawsOf({ fresh: true })).toBe(40);
    writeSet(numbered(21));
    expect(await drawsOf()).toBe(40);
    await job.store.write("scores/model_v1/checkpoint.json", '{"format":');
    expect(await drawsOf()).toBe(40);
    expect(
      await drawsOf(
        settingsWith({ judge: { ...job.settings.judge, model: "other" } }),
      ),
    ).toBe(40);
  });
});
