import { expect, test } from "vitest";
import { JOBS, STAGES } from "#pipeline/record/stages.ts";

const jobs = Object.values(STAGES).flatMap(({ job }) => job ?? []);

test("the stages name their jobs in the order in which a workflow runs them", () => {
  expect(jobs).toEqual(
    jobs.toSorted((a, b) => JOBS.indexOf(a) - JOBS.indexOf(b)),
  );
});

test("the plan job performs only the first stage", () => {
  expect(jobs.lastIndexOf("plan")).toBe(0);
});
