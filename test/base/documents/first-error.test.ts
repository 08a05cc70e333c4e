import { expect, test } from "vitest";
import { z } from "zod";
import { parseToFirstError } from "#base/documents/first-error.ts";

const schema = z.object({ weight_map: z.record(z.string(), z.string()) });
const others = Object.fromEntries(
  Array.from({ length: 300 }, (_, index) => [`key${index}`, 1]),
);

test("an error in a late field of a large object is named", () => {
  expect(
    parseToFirstError(schema, { ...others, weight_map: { a: 1 } }),
  ).toMatchObject({
    fault: expect.stringMatching(/^ at weight_map\.a: .*expected string/),
  });
});

test("a field that a large object lacks is named", () => {
  expect(parseToFirstError(schema, others)).toMatchObject({
    fault: expect.stringMatching(/^ at weight_map: .*received undefined/),
  });
});
