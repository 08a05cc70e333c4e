import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { DAY_MS } from "#base/units.ts";
import { parse } from "yaml";
import { Tally } from "#pipeline/arena/battles/battle.ts";
import { leaderboardOf } from "#pipeline/arena/leaderboard/leaderboard.ts";
import { rateBattles } from "#pipeline/arena/leaderboard/rate-battles.ts";
import {
  type Contender,
  judgeContenders,
} from "#pipeline/arena/leaderboard/retirement.ts";
import { applyStandings } from "#pipeline/arena/leaderboard/standings.ts";
import { rate } from "#pipeline/arena/ratings/ratings.ts";
import { parseRecord } from "#pipeline/record/record-file.ts";
import { leaderboardPage } from "#pipeline/report/leaderboard-page.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readManagedFile } from "#spec/submission/managed-file.ts";
import { DEPLOYED, stateOf } from "../../support/outcomes.ts";

const stored = JSON.parse(
  readFileSync("test/golden/records/format-1.json", "utf8"),
);
const pastedText = readFileSync(
  "test/cases/pasted-from-chaiverse.yaml",
  "utf8",
);
const NOW = "2030-01-01T00:00:00.000Z";
const settings = settingsSchema.parse({
  leaderboard: {
    internal_developers: ["chai_backend_admin"],
    max_output_tokens: 64,
  },
});

function record(id: string, fields: object = {}, max_output_tokens = 64) {
  const submission = {
    model_repo: "Org/Model",
    generation_params: { max_output_tokens },
  };
  return parseRecord(
    "",
    JSON.stringify({
      ...stored,
      id,
      ...DEPLOYED,
      submission,
      ...fields,
    }),
  );
}

function boardOf(
  records: ReturnType<typeof record>[],
  battles: [string, string, number, number][],
  files: string[] = [],
  last?: string,
) {
  const tally = new Tally();
  for (const [a, b, wins, losses] of battles) {
    tally.add(a, b, "model_a", wins);
    tally.add(a, b, "model_b", losses);
  }
  const repo = {
    ...stateOf(records),
    settings,
    files: files.map((text) =>
      readManagedFile("submissions/blend.yaml", text, settings),
    ),
  };
  return leaderboardOf(
    repo,
    rateBattles(tally, repo, {
      format_version: 1,
      anchor: last ?? null,
      min_battles: 0,
      rows: [],
    }),
  );
}

test("a row has every field of Chaiverse's, computed correctly", () => {
  const pasted = parse(pastedText);
  const own = record(pasted.submission_id, {
    created_at: "2026-04-03T19:21:59Z",
    submission: readManagedFile("a.yaml", pastedText, settings).value
      ?.submission,
    model: {
      ...stored.model,
      architecture: "Glm4MoeForCausalLM",
      parameters: 352_797_829_024,
    },
  });
  const [row] = boardOf([own], [[own.record.id, "other", 5741, 4304]]).rows;
  expect(row).toMatchObject({
    ...pasted,
    timestamp: "2026-04-03T19:21:59Z",
    celo_rating: 1000,
    model_num_parameters: 352_797_829_024,
    model_size: "353B",
    family_friendly_score: null,
    family_friendly_standard_error: null,
    rank: null,
  });
});

test("the page ranks the eligible within each group, and withholds what has too few battles", async () => {
  const board = boardOf(
    [
      record("a_v1"),
      record("b_v1"),
      record("long_v1", {}, 80),
      record("new_v1"),
      record("idle_v1"),
      record("gone_v1", { status: "inactive", reason: "retired" }),
    ],
    [
      ["a_v1", "b_v1", 900, 1100],
      ["long_v1", "b_v1", 700, 500],
      ["new_v1", "a_v1", 9, 0],
      ["gone_v1", "a_v1", 400, 800],
      ["their|model", "@theirs", 600, 500],
    ],
    [
      "submission_type: blend\nmodel_name: <b>Mix</b>\nmembers: [{id: a_v1}, {id: b_v1}]",
    ],
  );
  await expect(leaderboardPage(board)).toMatchFileSnapshot(
    "../../golden/reports/leaderboard.md",
  );
  expect(
    board.rows.find((row) => row.submission_id === "new_v1"),
  ).toMatchObject({ celo_rating: null, ci95: null, num_battles: 9 });
});

test("the anchor of the previous leaderboard is kept", () => {
  const { anchor, rows } = boardOf(
    [record("a_v1"), record("b_v1")],
    [["a_v1", "b_v1", 900, 1100]],
    [],
    "b_v1",
  );
  expect([anchor, rows[0]?.celo_rating]).toEqual(["b_v1", 1000]);
});

test("an imported anchor gives way to a version, unless battles connect them", () => {
  const anchorAfter = (...battles: [string, string, number, number][]) =>
    boardOf(
      [record("a_v1"), record("b_v1")],
      [["gpt", "llama", 5, 5], ...battles],
      [],
      "llama",
    ).anchor;
  expect(anchorAfter()).toBe("llama");
  expect(anchorAfter(["a_v1", "gpt", 1, 1])).toBe("llama");
  expect(anchorAfter(["a_v1", "b_v1", 1, 1])).toMatch(/_v1$/);
});

test.each([
  { winner: "", loser: "", retired: ["b_v1"] },
  { winner: "", loser: "pinned: true", retired: [] },
  { winner: "active: false", loser: "", retired: [] },
  { winner: undefined, loser: "", retired: [] },
])(
  "files count before a sync has followed them: $winner, $loser",
  ({ winner, loser, retired }) => {
    const tally = new Tally();
    tally.add("a_v1", "b_v1", "model_a", 9000);
    tally.add("a_v1", "b_v1", "model_b", 3000);
    const repo = {
      settings: settingsSchema.parse({
        retirement: { keep_best: 1, spare_days: 0 },
      }),
      ...stateOf([
        record("a_v1", { file: "a.yaml" }),
        record("b_v1", { file: "b.yaml" }),
      ]),
      files: Object.entries({ "a.yaml": winner, "b.yaml": loser }).flatMap(
        ([path, line]) =>
          line === undefined
            ? []
            : readManagedFile(path, `model_repo: Org/Model\n${line}`, settings),
      ),
    };
    const rated = rateBattles(tally, repo, "a_v1");
    expect(
      applyStandings(repo, rated, {
        isTrusted: true,
        at: NOW,
        appUse: [],
      }).retired.map(({ id }) => id),
    ).toEqual(retired);
  },
);

test("with over 5,000 models, the live ones are ranked and retired, and an old one's missing battles are seen", () => {
  const tallyWith = (battlesOfOld: number) => {
    const tally = new Tally();
    for (let model = 0; model < 5000; model += 1) {
      tally.add("first_v1", `old${model}`, "model_b", battlesOfOld);
    }
    tally.add("first_v1", "a_v1", "tie", 2000);
    tally.add("a_v1", "b_v1", "model_a", 9000);
    tally.add("a_v1", "b_v1", "model_b", 3000);
    return tally;
  };
  const repo = {
    settings: settingsSchema.parse({
      retirement: { keep_best: 1, spare_days: 0 },
    }),
    ...stateOf(
      ["a", "b"].map((name) => record(`${name}_v1`, { file: `${name}.yaml` })),
    ),
    files: ["a.yaml", "b.yaml"].map((path) =>
      readManagedFile(path, "model_repo: Org/Model", settings),
    ),
  };
  const last = {
    format_version: 1,
    anchor: "first_v1",
    min_battles: 0,
  } as const;
  const rated = rateBattles(tallyWith(1000), repo, { ...last, rows: [] });
  const board = leaderboardOf(repo, rated);
  expect(board.rows).toHaveLength(5003);
  expect(board.rows.slice(-3)).toMatchObject([
    { submission_id: "a_v1", ci95: [expect.any(Number), expect.any(Number)] },
    { submission_id: "first_v1", ci95: [1000, 1000] },
    { submission_id: "b_v1", rank: 5003, celo_rating: expect.closeTo(809, 0) },
  ]);
  expect(leaderboardPage(board)).toContain("intervals are left out");
  expect(
    applyStandings(repo, rated, { isTrusted: true, at: NOW, appUse: [] })
      .retired,
  ).toMatchObject([{ id: "b_v1" }]);
  expect(
    rateBattles(tallyWith(1000), repo, board).former_battles,
  ).toBeUndefined();
  expect(
    rateBattles(tallyWith(999), repo, board).former_battles,
  ).toHaveProperty("old4999", 1000);
});

test("a record with a provisional id is not credited with that id's battles", () => {
  const { rows } = boardOf(
    [
      record("a_v1", {
        provisional_id: true,
        status: "torndown",
        reason: "replaced",
      }),
    ],
    [["a_v1", "b", 9, 1]],
  );
  expect(rows[0]).toMatchObject({
    submission_id: "a_v1",
    status: "unknown",
    model_repo: null,
  });
});

describe("retirement", () => {
  const rules = { ...settings.retirement, keep_best: 1, max_per_run: 2 };
  const judge = (
    points: Record<string, number>,
    changes: Record<string, Partial<Contender>> = {},
  ) =>
    judgeContenders(
      Object.keys(points).map((id) => ({
        id,
        battles: 10_000,
        hasPassedCheckpoint: true,
        isRanked: true,
        isProtected: false,
        ...changes[id],
      })),
      {
        difference: (a, b) =>
          a.startsWith("apart") === b.startsWith("apart")
            ? { points: (points[a] ?? 0) - (points[b] ?? 0), standardError: 10 }
            : undefined,
      },
      rules,
    );
  const retired = (...args: Parameters<typeof judge>) =>
    judge(...args).retired.map(({ id }) => id);

  test("retires the furthest behind first, up to the cap, but no model that is protected or has no rival", () => {
    expect(
      retired(
        { a: 0, b: -5, c: -50, d: -20, pinned: -99, apart: -99 },
        { pinned: { isProtected: true } },
      ),
    ).toEqual(["c", "d"]);
  });

  test("counts as a rival only one that is ranked, and whose lead is clear or has lasted", () => {
    expect(retired({ a: 0, b: 50 }, { b: { isRanked: false } })).toEqual([]);
    expect(retired({ a: 0, b: 20 }, { b: { battles: 1000 } })).toEqual([]);
    expect(retired({ a: 0, b: 50 }, { b: { battles: 1000 } })).toEqual(["a"]);
  });

  test("tests a model only once at the checkpoint", () => {
    const due = { battles: 2100, hasPassedCheckpoint: false };
    expect(
      judge(
        { a: 0, near: -20, far: -40, seen: -90, early: -90 },
        {
          near: due,
          far: due,
          seen: { battles: 5000 },
          early: { ...due, battles: 1900 },
        },
      ),
    ).toEqual({
      retired: [
        {
          id: "far",
          why: "At the checkpoint, after 2100 battles, it was clearly behind the best 1: it is 40 points behind a, with a standard error of 10.0.",
        },
      ],
      passedCheckpoint: ["near"],
    });
  });

  /** Twelve models join one after another, their true ratings within 100 points. */
  function playSeason(seed: number) {
    const random = seededRandom(`season ${seed}`);
    const truths = Array.from({ length: 12 }, () => 100 * random());
    const tally = new Tally();
    let live: Contender[] = [];
    for (let round = 0; round < 36; round += 1) {
      if (round % 2 === 0 && round < 24) {
        live.push({
          id: String(round / 2),
          battles: 0,
          hasPassedCheckpoint: false,
          isRanked: false,
          isProtected: false,
        });
      }
      for (const [index, one] of live.entries()) {
        for (const other of live.slice(0, index)) {
          const chance =
            1 /
            (1 +
              10 **
                (((truths[Number(other.id)] ?? 0) -
                  (truths[Number(one.id)] ?? 0)) /
                  400));
          const count = Math.round(1000 / (live.length - 1));
          let wins = 0;
          for (let battle = 0; battle < count; battle += 1) {
            wins += Number(random() < chance);
          }
          tally.add(one.id, other.id, "model_a", wins);
          tally.add(one.id, other.id, "model_b", count - wins);
          one.battles += count;
          other.battles += count;
        }
      }
      live.forEach((one) => (one.isRanked = one.battles >= 1000));
      const verdict = judgeContenders(live, rate(tally, { prior: true }), {
        ...settings.retirement,
        keep_best: 3,
      });
      live.forEach(
        (one) =>
          (one.hasPassedCheckpoint ||= verdict.passedCheckpoint.includes(
            one.id,
          )),
      );
      live = live.filter(
        (one) => !verdict.retired.some(({ id }) => id === one.id),
      );
    }
    return {
      keptBest: live.some(
        ({ id }) => truths[Number(id)] === Math.max(...truths),
      ),
      left: live.length,
    };
  }

  test("keeps the truly best in over 99% of simulated seasons, and retires the rest", () => {
    const seasons = Array.from({ length: 500 }, (_, seed) => playSeason(seed));
    expect(seasons.filter(({ keptBest }) => !keptBest).length).toBeLessThan(5);
    expect(new Set(seasons.map(({ left }) => left))).toEqual(new Set([3]));
  });
});

const daysAgo = (days: number) =>
  new Date(Date.parse(NOW) - days * DAY_MS).toISOString();
const noteOf = (since: number, until: number, used = {}) =>
  ({
    format_version: 1,
    since: daysAgo(since),
    until: daysAgo(until),
    used,
  }) as const;

test.each([
  ["no gateway has left a note", [], "no gateway has noted"],
  [
    "an app called it six days ago",
    [noteOf(9, 0, { b_v1: daysAgo(6) })],
    "an app called it",
  ],
  [
    "the notes have a gap",
    [noteOf(9, 4), noteOf(3, 0)],
    "no gateway has noted",
  ],
  ["the notes ended yesterday", [noteOf(9, 1)], "no gateway has noted"],
  ["the notes began three days ago", [noteOf(3, 0)], "no gateway has noted"],
  [
    "its last call was eight days ago",
    [noteOf(9, 4, { b_v1: daysAgo(8) }), noteOf(4, 0, { a_v1: NOW })],
    undefined,
  ],
])("a loser where %s", (_, appUse, why) => {
  const tally = new Tally();
  tally.add("a_v1", "b_v1", "model_a", 9000);
  tally.add("a_v1", "b_v1", "model_b", 3000);
  const repo = {
    settings: settingsSchema.parse({ retirement: { keep_best: 1 } }),
    ...stateOf(
      ["a", "b"].map((name) => record(`${name}_v1`, { file: `${name}.yaml` })),
    ),
    files: ["a.yaml", "b.yaml"].map((path) =>
      readManagedFile(path, "model_repo: Org/Model", settings),
    ),
  };
  const { retired, spared } = applyStandings(
    repo,
    rateBattles(tally, repo, undefined),
    { isTrusted: true, at: NOW, appUse },
  );
  expect(retired).toHaveLength(why ? 0 : 1);
  expect(spared).toHaveLength(why ? 1 : 0);
  expect(spared.join("")).toContain(why ?? "");
});
