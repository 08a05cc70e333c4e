import { FILE_HEADERS_ONLY, createTwoFilesPatch } from "diff";
import { LEDGER } from "./ledger.ts";
import type { StepResult } from "./steps.ts";
import type { FileChange } from "./team-files.ts";
import { withLf } from "./templates.ts";

export interface InitResult {
  /** Empty if no release is known. */
  actions: string;
  branch: string;
  files: (Pick<FileChange, "path" | "outcome"> & { diff?: string })[];
  steps: StepResult[];
  warnings: string[];
  next: string[];
}

/** From the team's file to Paddock's, whether the file was updated or kept. */
export function diffOf({
  path,
  outcome,
  before,
  after,
}: FileChange): string | undefined {
  return before === undefined ||
    after === undefined ||
    outcome === "unchanged" ||
    path === LEDGER
    ? undefined
    : createTwoFilesPatch(
        `a/${path}`,
        `b/${path}`,
        withLf(before),
        after,
        undefined,
        undefined,
        {
          context: 3,
          headerOptions: FILE_HEADERS_ONLY,
        },
      );
}

export function initReport(result: InitResult): string {
  const { actions, branch, files, steps, warnings, next } = result;
  const paragraphs = [
    files.flatMap(({ outcome, diff }) =>
      diff ? `${outcome === "kept" ? "Not applied" : "Applied"}:\n${diff}` : [],
    ),
    files.map(({ path, outcome }) => `${outcome.padEnd(9)} ${path}`),
    steps.map(
      ({ description, outcome }) => `${outcome.padEnd(9)} ${description}`,
    ),
    [
      ...(actions
        ? [
            `Paddock's workflows run on the branch ${branch}, and use the actions of ${actions}.`,
          ]
        : []),
      ...warnings.map((warning) => `warning: ${warning}`),
    ],
    ["Next:", ...next.map((line, index) => `  ${index + 1}. ${line}`)],
  ];
  return paragraphs
    .filter((lines) => lines.length > 0)
    .map((lines) => `${lines.join("\n")}\n`)
    .join("\n");
}
