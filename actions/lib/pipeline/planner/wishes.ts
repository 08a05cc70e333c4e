// Decides what is wanted of each version, from the files, the requests and the operator's policy.

import { Ledger } from "../record/ledger.ts";
import { demandOf } from "../record/queries.ts";
import {
  type Assignment,
  assignVersions,
  refuseDuplicates,
} from "./assign-versions.ts";
import { askForEvaluations, followFile, retryFailures } from "./follow-file.ts";
import { withStoredValues } from "./former-defaults.ts";
import { wakeAndSleep } from "./idle.ts";
import type { PlanOptions, RepoState } from "./planner.ts";
import { enforcePolicy } from "./policy.ts";
import { planPreviews } from "./previews.ts";
import { targetsOf } from "./request.ts";
import { planRollouts } from "./rollouts.ts";
import { advanceUpgrades } from "./upgrades.ts";

const MAX_UNCONFIRMED_TEARDOWNS = 5;

export interface Wishes extends Pick<RepoState, "files"> {
  ledger: Ledger;
  assignments: Assignment[];
  /** Services in a mass teardown that needs confirmation. Until then, all file changes are ignored. */
  unconfirmed: string[];
  /** Services in a mass retirement by the operator's policy that needs confirmation. */
  unconfirmedRetirements: string[];
}

export function needsConfirmation(teardowns: number, live: number): boolean {
  return teardowns > MAX_UNCONFIRMED_TEARDOWNS && teardowns > live / 2;
}

/** The services that would stop with no replacement, if they are too many to stop without asking. */
function teardownsToConfirm(before: Ledger, after: Ledger): string[] {
  if (after.entries.length === before.entries.length) {
    return [];
  }
  const [live, kept] = [demandOf(before.records), demandOf(after.records)];
  const activeFiles = new Set(
    after.records.flatMap(({ reason, file }) => (reason ? [] : file)),
  );
  const lost = [...live].flatMap(([name, { ids }]) =>
    !kept.has(name) && ids.some((id) => !activeFiles.has(after.get(id).file))
      ? name
      : [],
  );
  return needsConfirmation(lost.length, live.size) ? lost : [];
}

export function planWishes(
  seen: Ledger,
  repo: RepoState,
  options: PlanOptions,
): Wishes {
  const { settings } = repo;
  const { request, confirmed } = options;
  const files = refuseDuplicates(
    withStoredValues(repo.files, repo.records),
    repo.records,
  );
  let ledger = seen;
  /** Keeps what `work` does, unless that needs a confirmation. */
  const unlessMassive = (work: (draft: Ledger) => void): string[] => {
    const draft = new Ledger(ledger, ledger.stamp);
    work(draft);
    const teardowns = confirmed ? [] : teardownsToConfirm(ledger, draft);
    ledger = teardowns.length > 0 ? ledger : draft;
    return teardowns;
  };

  let assignments: Assignment[] = [];
  const unconfirmed = unlessMassive((draft) => {
    assignments = assignVersions(draft, files, request, options.knownIds);
    assignments.forEach((assignment) =>
      followFile(draft, assignment, settings),
    );
    advanceUpgrades(draft, assignments, settings);
    if (options.claimsWork) {
      retryFailures(draft, settings);
    }
    planRollouts(draft, { files, settings }, assignments);
  });
  const unconfirmedRetirements = unlessMassive((draft) =>
    enforcePolicy(draft, settings),
  );
  planPreviews(ledger, options.preview, settings);
  askForEvaluations(ledger, targetsOf(request, "evaluate"));
  wakeAndSleep(ledger, { files, settings }, targetsOf(request, "wake"));
  return { ledger, files, assignments, unconfirmed, unconfirmedRetirements };
}
