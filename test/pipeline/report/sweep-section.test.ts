import { expect, test } from "vitest";
import { sweepSection } from "#pipeline/report/sweep-section.ts";

function sectionOf(...names: string[]) {
  const files = names.map((name, index) => ({
    path: `submissions/${name}.yaml`,
    text: `model_repo: s3://runs/7/checkpoint-${index}\n`,
  }));
  const versions = files.map(({ path }, index) => ({
    place: index + 1,
    record: {
      id: `checkpoint-${index}_v1`,
      file: path,
      wish: "sleep",
      passed_at: "2030-01-01T00:00:00Z",
      main: {
        todo: [],
        submission: { model_repo: `s3://runs/7/checkpoint-${index}` },
        evaluation: { cases: { pass_rate: 0.5 } },
      },
    },
  }));
  return sweepSection(versions, { files });
}

test("several files are a sweep, but the two sides of a canary are not", () => {
  expect(sectionOf("a", "b")).toContain("To ship `checkpoint-0_v1`");
  expect(sectionOf("support", "support")).toBe("");
});
