import { mkdir } from "node:fs/promises";
import * as z from "zod";
import { defaultBranchOf } from "#apps/init/checkout.ts";
import { chooseActions } from "#apps/init/choose-actions.ts";
import { type Facts, firstSettings } from "#apps/init/first-settings.ts";
import { type InitResult, diffOf, initReport } from "#apps/init/init-report.ts";
import { APPLY } from "#apps/init/plan-cluster.ts";
import { lacksSettings, planInit, planUpgrade } from "#apps/init/plan-files.ts";
import { type Step, performSteps } from "#apps/init/steps.ts";
import {
  type TeamFiles,
  readTeamFiles,
  writeChanges,
} from "#apps/init/team-files.ts";
import { SETTINGS, SYNC, WORKFLOWS } from "#apps/init/template-files.ts";
import { branchIn } from "#apps/init/templates.ts";
import { printable } from "#base/documents/printable.ts";
import type { Supervision } from "#base/progress.ts";
import { contextAsker, gpuFactsOf, planSetup } from "#connect/init.ts";
import { type Prompts, openPrompts } from "#connect/prompts.ts";
import { readSetup } from "#spec/settings/read-settings.ts";
import packageJson from "../../package.json" with { type: "json" };
import { parseRelease } from "./arguments.ts";
import { type CommonOptions, EXIT, printResult } from "./frame.ts";
import { gatherFacts } from "./init-questions.ts";

export interface InitOptions extends CommonOptions, Partial<Facts> {
  actions?: string;
  branch?: string;
  context?: string;
  yes?: boolean;
  upgrade?: boolean;
}

/** The token that init takes may not push, and gh's helper would give it to git in place of the user's own login. */
const LAST_STEPS = [
  "GH_TOKEN= git push origin HEAD",
  "paddock doctor",
  "unset GH_TOKEN",
];

interface Target {
  folder: string;
  team: TeamFiles;
  branch: string;
}

/** This build's actions, as owner/repository@ref. Only a release has `repository` in its package.json. */
function releasedActions(): string | undefined {
  const repository = z.object({ repository: z.string() }).safeParse(packageJson)
    .data?.repository;
  return (
    repository &&
    `${repository.replace(/^github:/, "")}@v${packageJson.version}`
  );
}

/** Undefined until the team has settings that name a cluster. */
function storeIn(text: string | undefined): string | undefined {
  const { value } = readSetup(text ?? "");
  return value?.hasClusters ? value.settings.store.url : undefined;
}

async function upgrade(
  { folder, team, branch }: Target,
  { actions: given }: InitOptions,
): Promise<InitResult> {
  const built = releasedActions();
  const actionsFor = (path: string): string | undefined =>
    chooseActions(team, path, { given, built }, true);
  const { changes, warnings } = planUpgrade(team, {
    branch,
    actionsFor,
    store: storeIn(team.texts.get(SETTINGS)),
  });
  await writeChanges(folder, changes);
  const actions = actionsFor(SYNC) ?? "";
  const isNew = changes.some(
    ({ path, outcome }) => WORKFLOWS.includes(path) && outcome === "updated",
  );
  if (isNew && !given && actions.split("@")[1] !== built?.split("@")[1]) {
    warnings.push(
      `The new workflows still use ${actions}. Unless those actions are as new as this build, run the upgrade again with --actions.`,
    );
  }
  return {
    actions,
    branch,
    files: changes.map((change) => ({
      path: change.path,
      outcome: change.outcome,
      diff: diffOf(change),
    })),
    steps: [],
    warnings,
    next: [
      "Review the changes, then commit and push them.",
      APPLY,
      "paddock doctor",
    ],
  };
}

/** Shows the steps, and performs them only after --yes or a confirmation. */
async function offer(
  steps: Step[],
  { yes }: InitOptions,
  prompts: Prompts | undefined,
  signal: AbortSignal,
): ReturnType<typeof performSteps> {
  if (steps.length > 0 && (yes || prompts)) {
    const lines = steps.map(({ description }) => `  - ${description}\n`);
    process.stderr.write(printable(`Paddock will:\n${lines.join("")}\n`));
  }
  return steps.length === 0 || yes || (await prompts?.confirm("Go ahead?"))
    ? performSteps(steps, signal)
    : {
        results: steps.map(({ description }) => ({
          description,
          outcome: "planned",
        })),
        warnings: [
          "Only files were written. To perform the planned steps, run init again with --yes.",
        ],
      };
}

async function setUp(
  { folder, team, branch }: Target,
  options: InitOptions,
  signal: AbortSignal,
): Promise<InitResult> {
  const prompts = options.yes || options.json ? undefined : openPrompts(signal);
  const choose = (
    path: string,
    given: string | undefined,
  ): string | undefined =>
    chooseActions(team, path, { given, built: releasedActions() }, false);
  const given =
    choose(SYNC, options.actions) ||
    WORKFLOWS.every((path) => team.texts.has(path))
      ? options.actions
      : await prompts?.text(
          "Paddock's released actions, as OWNER/REPOSITORY@REF. Enter skips it",
          {
            check: parseRelease,
          },
        );
  const context = contextAsker(options.context, prompts);
  const facts = await gatherFacts(
    options,
    lacksSettings(team) ? prompts : undefined,
    () => gpuFactsOf(context, signal),
  );
  const { changes, warnings } = planInit(
    team,
    {
      branch,
      actionsFor: (path) => choose(path, given),
      store: storeIn(team.texts.get(SETTINGS)) ?? facts?.store,
    },
    facts && firstSettings(facts),
  );
  await writeChanges(folder, changes);
  const plan = await planSetup(
    { folder, branch, changes, context, prompts },
    signal,
  );
  const performed = await offer(plan.steps, options, prompts, signal);
  const all = [...warnings, ...plan.warnings, ...performed.warnings];
  return {
    actions: choose(SYNC, given) ?? "",
    branch,
    files: changes.map(({ path, outcome }) => ({ path, outcome })),
    steps: performed.results,
    warnings: all,
    next: [
      ...(all.length > 0 ? ["See to the warnings above."] : []),
      ...(plan.runners
        ? [...plan.runners, ...LAST_STEPS]
        : [
            "Try the example on this machine: paddock run submissions/examples/smollm2.yaml",
          ]),
    ],
  };
}

export async function init(
  folder: string,
  options: InitOptions,
  { signal }: Supervision,
): Promise<number> {
  if (!options.upgrade) {
    await mkdir(folder, { recursive: true });
  }
  const team = await readTeamFiles(folder);
  const branch =
    options.branch ??
    branchIn(team.texts.get(SYNC) ?? "") ??
    (await defaultBranchOf(folder));
  const target = { folder, team, branch };
  const result = options.upgrade
    ? await upgrade(target, options)
    : await setUp(target, options, signal);
  // A kept file's difference quotes the team's text, which may hold a key.
  const shown: InitResult = {
    ...result,
    files: result.files.map(({ diff, ...file }) => ({
      ...file,
      diff: diff && printable(diff),
    })),
    warnings: result.warnings.map(printable),
  };
  printResult(options, { json: shown, text: printable(initReport(shown)) });
  return EXIT.done;
}
