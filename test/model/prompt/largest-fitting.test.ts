import * as fc from "fast-check";
import { expect, test } from "vitest";
import { largestFitting } from "#model/prompt/largest-fitting.ts";

async function search(
  maxSize: number,
  limit: number,
  tokens: (size: number) => number,
) {
  const probes: number[] = [];
  const tokensAt = (size: number) => {
    probes.push(size);
    return Promise.resolve(tokens(size));
  };
  return { size: await largestFitting({ maxSize, limit, tokensAt }), probes };
}

test("ends where one more would not fit, even where more text has fewer tokens", async () => {
  const steps = fc.array(fc.constantFrom(-1, 0, 0, 1, 1, 30, 500), {
    maxLength: 300,
    size: "max",
  });
  await fc.assert(
    fc.asyncProperty(steps, fc.nat(5000), async (added, limit) => {
      const tokens = (size: number) =>
        added.slice(0, size).reduce<number>((sum, one) => sum + one, 10);
      const { size, probes } = await search(added.length, limit, tokens);
      expect(size === 0 || tokens(size) <= limit).toBe(true);
      expect(size === added.length || tokens(size + 1) > limit).toBe(true);
      expect(probes.every((one) => one >= 1 && one <= added.length)).toBe(true);
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("needs few probes if the count is linear, and none far past the limit", async () => {
  expect(await search(1e6, 1024, (size) => 100 + 30 * size)).toEqual({
    size: 30,
    probes: [1, 16, 31, 30],
  });
});

test.each([
  ["a jump and then nothing", (size: number) => (size < 2 ? 0 : 999), 1e6],
  [
    "nothing and then a jump",
    (size: number) => (size < 7e5 ? 0 : 1e9),
    7e5 - 1,
  ],
])("converges quickly despite %s", async (_name, tokens, expected) => {
  const { size, probes } = await search(1e6, 1000, tokens);
  expect(size).toBe(expected);
  expect(probes.length).toBeLessThan(50);
});
