// Decides what init and an upgrade do to each file. Nothing is written here.

import { difference, omit } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { LEDGER, type Ledger, ledgerText, parseLedger } from "./ledger.ts";
import type { FileChange, TeamFiles } from "./team-files.ts";
import {
  SETTINGS,
  STARTERS,
  STORE_POLICIES,
  SUBMIT,
  SYNC,
  TEMPLATE_FILES,
  WORKFLOWS,
} from "./template-files.ts";
import {
  branchIn,
  fingerprintOf,
  readTemplate,
  withActions,
  withBranch,
  withLf,
  withStore,
} from "./templates.ts";

export interface FileRequest {
  branch: string;
  /** The store's URL, if the team has one. */
  store?: string;
  /** The release for a workflow, as owner/repository@ref. If undefined, that workflow is not written. */
  actionsFor: (path: string) => string | undefined;
}

export interface FilePlan {
  changes: FileChange[];
  warnings: string[];
}

function textOf(
  path: string,
  { branch, actionsFor, store }: FileRequest,
): string | undefined {
  const text = withBranch(readTemplate(path), branch);
  if (STORE_POLICIES.includes(path)) {
    return store && withStore(text, store);
  }
  if (!WORKFLOWS.includes(path)) {
    return text;
  }
  const actions = actionsFor(path);
  return actions && withActions(text, actions);
}

function changeOf(
  { path, before, after }: Omit<FileChange, "outcome">,
  mayReplace: boolean,
): FileChange {
  const file = { path, before, after };
  if (before === undefined) {
    return { ...file, outcome: after === undefined ? "skipped" : "written" };
  }
  if (withLf(before) === after) {
    return { ...file, outcome: "unchanged" };
  }
  return {
    ...file,
    outcome: mayReplace && after !== undefined ? "updated" : "kept",
  };
}

/** Adds the ledger. A file that is kept or skipped keeps its entry. */
function withLedger(
  changes: FileChange[],
  { texts }: TeamFiles,
  ledger: Ledger,
  branch: string,
): FileChange[] {
  const entries = changes
    .filter(({ outcome }) => outcome !== "kept" && outcome !== "skipped")
    .map(
      ({ path, after = "" }) => [path, fingerprintOf(after, branch)] as const,
    );
  const files = omit({ ...ledger, ...Object.fromEntries(entries) }, STARTERS);
  const [before, after] = [texts.get(LEDGER), ledgerText(files)];
  return [...changes, changeOf({ path: LEDGER, before, after }, true)];
}

function pathsOf(
  changes: FileChange[],
  wanted: FileChange["outcome"],
): string[] {
  return changes
    .filter(({ outcome }) => outcome === wanted)
    .map(({ path }) => path);
}

/** True unless the team has settings of its own. The commented-out paddock.yaml that init writes is not that. */
export function lacksSettings({ texts, hasOtherSettings }: TeamFiles): boolean {
  const text = texts.get(SETTINGS);
  const blank = fingerprintOf(readTemplate(SETTINGS), "main");
  return (
    !hasOtherSettings &&
    (text === undefined || fingerprintOf(text, "main") === blank)
  );
}

/** Writes what is missing. `settings` is the text of a paddock.yaml that names a store and a cluster. */
export function planInit(
  team: TeamFiles,
  request: FileRequest,
  settings: string | undefined,
): FilePlan {
  const changes = TEMPLATE_FILES.map((path): FileChange => {
    const before = team.texts.get(path);
    if (path === SETTINGS && team.hasOtherSettings) {
      return { path, outcome: "kept" };
    }
    return path === SETTINGS && settings !== undefined
      ? changeOf({ path, before, after: settings }, lacksSettings(team))
      : changeOf({ path, before, after: textOf(path, request) }, false);
  });
  const kept = pathsOf(changes, "kept");
  const warnings = [
    pathsOf(changes, "skipped").some((path) => WORKFLOWS.includes(path)) &&
      "The workflows were left out, because this build is not a release. Run init again with --actions OWNER/REPOSITORY@REF, naming a release of Paddock.",
    settings === undefined &&
      lacksSettings(team) &&
      "paddock.yaml has no bucket and no cluster, so nothing can be deployed yet. Run init again with --store s3://BUCKET/PREFIX.",
    settings !== undefined &&
      kept.includes(SETTINGS) &&
      "The repository already has settings, so --store and the other settings' flags were not used. Edit the settings file instead.",
    difference(kept, STARTERS).length > 0 &&
      "The files that were kept differ from Paddock's. paddock init --upgrade shows how, and updates those that you have not changed.",
  ].filter((warning) => warning !== false);
  const ledger = parseLedger(team.texts.get(LEDGER)) ?? {};
  return {
    changes: withLedger(changes, team, ledger, request.branch),
    warnings,
  };
}

/** Replaces each file that is still as an earlier init wrote it, and writes those that are new. */
export function planUpgrade(team: TeamFiles, request: FileRequest): FilePlan {
  const paths = difference(TEMPLATE_FILES, STARTERS);
  if (!paths.some((path) => team.texts.has(path))) {
    throw new InputError(
      "This folder has none of Paddock's files to upgrade.",
      {
        fix: "Name the repository's top folder, or run paddock init without --upgrade.",
      },
    );
  }
  const ledger = parseLedger(team.texts.get(LEDGER)) ?? {};
  const writtenFor = branchIn(team.texts.get(SYNC) ?? "") ?? request.branch;
  const isAsWritten = (path: string, text: string): boolean =>
    ledger[path] === fingerprintOf(text, writtenFor);
  const separate = paths.map((path): FileChange => {
    const [before, after] = [team.texts.get(path), textOf(path, request)];
    return before === undefined && path in ledger
      ? { path, outcome: "skipped" }
      : changeOf({ path, before, after }, isAsWritten(path, before ?? ""));
  });
  // sync.yml calls submit.yml, and GitHub starts no run if their inputs, secrets or permissions do not match.
  const pair = separate.filter(({ path }) => [SYNC, SUBMIT].includes(path));
  const behind = pair.find(
    ({ path, outcome, after = "" }) =>
      outcome === "kept" &&
      ledger[path] !== fingerprintOf(after, request.branch),
  );
  const held = behind && pair.find(({ outcome }) => outcome === "updated");
  const changes = separate.map((change): FileChange =>
    change === held ? { ...change, outcome: "kept" } : change,
  );
  const edited = pathsOf(
    separate.filter(({ after }) => after !== undefined),
    "kept",
  );
  const deleted = pathsOf(separate, "skipped").filter((path) => path in ledger);
  const warnings = [
    WORKFLOWS.some((path) => request.actionsFor(path) === undefined) &&
      "The workflows were left out, because they name no release of Paddock, and this build is not one. Run the upgrade again with --actions OWNER/REPOSITORY@REF.",
    edited.length > 0 &&
      `These files were kept, because they are not as init wrote them: ${edited.join(", ")}. Take what you need from the differences.`,
    held !== undefined &&
      `${held.path} was kept too, because it must match ${behind?.path}. To upgrade both, delete them, run paddock init, and make your changes again.`,
    deleted.length > 0 &&
      `These files were deleted, and stay so: ${deleted.join(", ")}. paddock init writes them again.`,
  ].filter((warning) => warning !== false);
  return {
    changes: withLedger(changes, team, ledger, request.branch),
    warnings,
  };
}
