import { sum } from "es-toolkit";
import { describe, expect, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import { Tally, type Winner } from "#pipeline/arena/battles/battle.ts";
import { rate } from "#pipeline/arena/ratings/ratings.ts";
import published from "../../cases/bradley-terry.json" with { type: "json" };
import { type Season, simulateBattles } from "../../support/battles.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";

const POINTS = 400 / Math.LN10;

function tallyOf(...battles: [string, string, Winner, number?][]) {
  const tally = new Tally();
  for (const battle of battles) {
    tally.add(...battle);
  }
  return tally;
}

function play(rated: Season, random: () => number) {
  const tally = new Tally();
  for (const { modelA, modelB, winner } of simulateBattles(rated, random)) {
    tally.add(modelA, modelB, winner);
  }
  return tally;
}

function field(size: number, random: () => number) {
  return Object.fromEntries(
    Array.from({ length: size }, (_, model) => [`m${model}`, 400 * random()]),
  );
}

function rateCsv(rows: string[], ...args: string[]) {
  const cwd = scratchFolder();
  writeFile(cwd, "battles.csv", ["model_a,model_b,winner", ...rows].join("\n"));
  return paddock(["rate", "battles.csv", ...args], { cwd });
}

describe("paddock rate", () => {
  test("gives the published fit and standard errors with --no-prior", async () => {
    const { players, wins, coefficients, standard_errors } = published;
    const rows = wins.flatMap((row, a) =>
      row.flatMap((count, b) =>
        Array.from(
          { length: count },
          () => `${players[a]},${players[b]},model_a`,
        ),
      ),
    );
    const { stdout } = await rateCsv(rows.toReversed(), "--no-prior", "--json");
    const expected = [3, 0, 2, 1].map((index) => {
      const rating = 1000 + POINTS * Number(coefficients[index]);
      const error = POINTS * Number(standard_errors[index]);
      const won = sum(wins[index] ?? []);
      return {
        id: players[index],
        celo_rating: expect.closeTo(rating, 3),
        standard_error: expect.closeTo(error, 2),
        ci95: [-1.96, 1.96].map((z) => expect.closeTo(rating + z * error, 2)),
        num_battles: won + sum(wins.map((row) => Number(row[index]))),
        num_wins: won,
        num_ties: 0,
        group: 1,
      };
    });
    expect(JSON.parse(stdout)).toEqual(expected);
  });

  test("prints a table for each group, with names as text", async () => {
    const { stdout } = await rateCsv(
      ["a,b,a", "b,c,tie", "x|y,`z`,model_b"],
      "--anchor",
      "b",
    );
    expect(stdout).toMatchInlineSnapshot(`
      "No battle connects these 2 groups, so ratings can be compared only within each.

      Group 1:

      | Model | Rating | 95% interval | Battles | Wins | Ties |
      | ----- | -----: | -----------: | ------: | ---: | ---: |
      | \`a\`   |   1226 |  598 to 1853 |       1 |    1 |    0 |
      | \`b\`   |   1000 |       anchor |       2 |    0 |    1 |
      | \`c\`   |   1000 |  485 to 1515 |       1 |    0 |    1 |

      Group 2:

      | Model     | Rating | 95% interval | Battles | Wins | Ties |
      | --------- | -----: | -----------: | ------: | ---: | ---: |
      | \`\` \`z\` \`\` |   1000 |       anchor |       1 |    1 |    0 |
      | \`x\\|y\`    |    809 |  253 to 1365 |       1 |    0 |    0 |
      "
    `);
  });

  test.each([
    [["a,b,a"], ["--no-prior"], /"a" won every battle.*\nLeave out --no-prior/],
    [["alpha,b,b"], ["--anchor", "alpah"], /no battle.\nDid you mean "alpha"/],
    [[], [], /no battles in battles.csv/],
    [["a,b,a", "a,b,c"], [], /^error: battles.csv:3: winner is "c".\nWrite/],
    [["a,b,a"], ["absent.csv"], /absent.csv cannot be read.\nThere is no such/],
    [["a,b,a"], ["."], /This is a folder/],
  ])("refuses %j with %j", async (rows, args, message) => {
    expect(await rateCsv(rows, ...args)).toEqual({
      status: 1,
      stdout: "",
      stderr: expect.stringMatching(message),
    });
  });

  test("says on stderr what it left out", async () => {
    const { stdout, stderr } = await rateCsv(
      ["a,b,a", "a,b,a"],
      "battles.csv",
      "--json",
    );
    expect(JSON.parse(stdout)[0].num_battles).toBe(2);
    expect(stderr).toMatch(/Left out 2 repeated battles.\nwarning: Rows with/);
  });
});

describe("the fit", () => {
  test("makes odds of ten to one 400 points, with a tie as half a win", () => {
    const tally = tallyOf(["a", "b", "model_b", 9], ["b", "a", "tie", 2]);
    expect(rate(tally, { prior: false }).models).toMatchObject([
      {
        id: "b",
        rating: expect.closeTo(1400, 6),
        battles: 11,
        wins: 9,
        ties: 2,
      },
      { id: "a", rating: 1000, ci95: [1000, 1000], wins: 0, isAnchor: true },
    ]);
  });

  test("keeps an unbeaten model finite, by one tie", () => {
    const { difference } = rate(tallyOf(["a", "b", "model_a", 1e6]), {
      prior: true,
    });
    expect(difference("a", "b")?.points).toBeCloseTo(
      POINTS * Math.log(2e6 + 1),
      4,
    );
  });

  test("moves a well-known model by less than a point for the prior", () => {
    const random = seededRandom("prior");
    const tally = play({ ratings: field(10, random), count: 10_000 }, random);
    const plain = rate(tally, { prior: false }).models;
    const shifts = rate(tally, { prior: true }).models.map(({ rating }, rank) =>
      Math.abs(rating - Number(plain[rank]?.rating)),
    );
    expect(Math.max(...shifts)).toBeLessThan(1);
  });

  test.each([
    ["model_a", /"d", "e" lost every battle/],
    ["model_b", /"d", "e" won every battle/],
  ] as const)(
    "without a prior, names the models that drift off (%s)",
    (winner, message) => {
      const tally = tallyOf(
        ["a", "b", "tie"],
        ["b", "c", "tie"],
        ["d", "e", "tie"],
        ["c", "d", winner],
      );
      expect(() => rate(tally, { prior: false })).toThrow(message);
    },
  );

  test("adds up gaps and variances along a long, lopsided chain", () => {
    const tally = new Tally();
    let variance = 0;
    let gap = 0;
    for (let link = 0; link < 201; link += 1) {
      const wins = 10 ** (link % 6);
      tally.add(`m${link}`, `m${link + 1}`, "model_a", wins);
      tally.add(`m${link}`, `m${link + 1}`, "model_b");
      gap += Math.log(wins);
      variance += 1 + 1 / wins;
    }
    expect(rate(tally, { prior: false }).difference("m0", "m201")).toEqual({
      points: expect.closeTo(POINTS * gap, 2),
      standardError: expect.closeTo(POINTS * Math.sqrt(variance), 2),
    });
  });

  test("gives differences whose errors do not depend on the anchor", () => {
    const tally = tallyOf(
      ["b", "c", "model_a", 500],
      ["b", "c", "model_b", 500],
      ["a", "b", "tie"],
    );
    const noisy = rate(tally, { prior: false });
    const steady = rate(tally, {
      prior: false,
      anchor: { id: "c", rating: 1200 },
    });
    const error = expect.closeTo(POINTS * Math.sqrt(4 / 1000), 6);
    expect(noisy.models[1]?.standardError).toBeGreaterThan(300);
    expect(noisy.difference("b", "c")?.standardError).toEqual(error);
    expect(steady.models[1]).toMatchObject({
      id: "b",
      rating: 1200,
      standardError: error,
    });
  });

  test("keeps groups that never met apart, each with an anchor", () => {
    const tally = tallyOf(
      ["a", "b", "model_b"],
      ["x", "y", "model_a"],
      ["y", "z", "model_a"],
    );
    const { models, difference } = rate(tally, {
      prior: true,
      anchor: { id: "y", rating: 0 },
    });
    expect(models.map(({ id, group }) => `${id}${group}`).join()).toBe(
      "x1,y1,z1,b2,a2",
    );
    expect(models.filter(({ isAnchor }) => isAnchor)).toMatchObject([
      { id: "y", rating: 0 },
      { id: "a", rating: 1000 },
    ]);
    expect(difference("a", "x")).toBeUndefined();
    expect(difference("absent", "unknown")).toBeUndefined();
  });

  test.each([
    { prior: true, ties: 0, count: 300, least: 0.935, most: 0.965 },
    { prior: true, ties: 0, count: 1500, least: 0.935, most: 0.965 },
    { prior: false, ties: 0, count: 1500, least: 0.935, most: 0.965 },
    { prior: true, ties: 0.3, count: 1500, least: 0.96, most: 0.985 },
  ])(
    "covers true differences: $count battles, ties $ties, prior $prior",
    ({ prior, least, most, ...rated }) => {
      const random = seededRandom("coverage");
      const intervals: boolean[] = [];
      const differences: boolean[] = [];
      for (let round = 0; round < 400; round += 1) {
        const ratings = field(10, random);
        const truth = (id: string) => Number(ratings[id]);
        const { models, difference } = rate(
          play({ ratings, ...rated }, random),
          {
            prior,
            anchor: { id: "m0", rating: truth("m0") },
          },
        );
        for (const { id, ci95 = [] } of models.filter(
          (model) => !model.isAnchor,
        )) {
          intervals.push(
            Math.min(...ci95) < truth(id) && truth(id) < Math.max(...ci95),
          );
          const next = `m${(Number(id[1]) + 1) % 10}`;
          const { points = 0, standardError = 0 } = difference(id, next) ?? {};
          const miss = points - (truth(id) - truth(next));
          differences.push(Math.abs(miss) < 1.96 * standardError);
        }
      }
      for (const covered of [intervals, differences]) {
        const share = covered.filter(Boolean).length / covered.length;
        expect(share).toBeGreaterThan(least);
        expect(share).toBeLessThan(most);
      }
    },
  );
});

describe("a group of over 5,000 models", () => {
  /** Each of these has met only m0, so none changes how the other models compare. */
  const old = Array.from({ length: 5000 }, (_, model) => `old${model}`);

  test("gives its live models the same figures as a small group does", () => {
    const random = seededRandom("large");
    const tally = play({ ratings: field(30, random), count: 3000 }, random);
    const options = { prior: false, anchor: { id: "m3", rating: 1000 } };
    const small = rate(tally, options);
    for (const id of old) {
      tally.add("m0", id, "model_a", 99);
      tally.add("m0", id, "tie");
    }
    const live = new Set(small.models.map(({ id }) => id));
    const large = rate(Tally.fromJSON(tally.toJSON()), { ...options, live });
    expect(large.models).toHaveLength(5030);
    expect(large.models.filter(({ ci95 }) => ci95)).toMatchObject(
      small.models.map(({ id, rating, standardError = 0 }) => ({
        id,
        rating: expect.closeTo(rating, 3),
        standardError: expect.closeTo(standardError, 3),
      })),
    );
    expect(large.difference("m7", "m21")?.standardError).toBeCloseTo(
      small.difference("m7", "m21")?.standardError ?? 0,
      3,
    );
  });

  test("is rated by the command, which says which intervals it left out", async () => {
    const rows = old.map((id) => `m0,${id},${id}`);
    const csv = ["model_a,model_b,winner", ...rows].join("\n");
    const path = writeFile(scratchFolder(), "battles.csv", csv);
    const [text, json] = await Promise.all([
      paddock(["rate", path]),
      paddock(["rate", path, "--json"]),
    ]);
    expect(text.stdout).toContain("all but the best 20 and the anchor");
    const models: { ci95: unknown }[] = JSON.parse(json.stdout);
    expect(models).toHaveLength(5001);
    expect(models.filter(({ ci95 }) => ci95 !== null)).toHaveLength(21);
  });
});

describe("a tally", () => {
  const json = {
    format_version: 1,
    models: ["a", "b", "c"],
    pairs: [
      [0, 1, 3, 1, 0],
      [1, 2, 0, 0, 2],
    ],
  };

  test("has one JSON form, whatever the order of its battles", () => {
    const tally = tallyOf(
      ["c", "b", "tie", 2],
      ["b", "a", "model_b", 2],
      ["a", "d", "tie", 0],
    );
    tally.merge(tallyOf(["a", "b", "model_a"], ["a", "b", "model_b"]));
    expect(tally.battles).toBe(6);
    expect(JSON.parse(JSON.stringify(tally))).toEqual(json);
    expect(Tally.fromJSON(json).toJSON()).toEqual(json);
  });

  test.each([
    { format_version: 2 },
    { models: ["a", "a", "c"] },
    { pairs: [[0, 3, 1, 0, 0]] },
    { pairs: [[1, 1, 1, 0, 0]] },
    { pairs: [[0, 1, -1, 0, 0]] },
  ])("refuses JSON with %j", (damage) => {
    expect(() => Tally.fromJSON({ ...json, ...damage })).toThrow(
      expect.objectContaining({ name: "ZodError" }),
    );
  });

  test("refuses a model against itself, and fractional or oversized counts", () => {
    expect(() => tallyOf(["a", "a", "tie"])).toThrow(RangeError);
    expect(() => tallyOf(["a", "b", "tie", 0.5])).toThrow(RangeError);
    expect(() => tallyOf(["a", "b", "tie", 2 ** 32])).toThrow(RangeError);
  });
});
