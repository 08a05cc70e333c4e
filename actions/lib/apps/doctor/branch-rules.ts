import { difference, intersection, uniq } from "es-toolkit";
import type { GitHub } from "#adapters/github/github.ts";
import { type Ruleset, protectionsOf } from "#adapters/github/setup.ts";
import type { KeySetup } from "./deploy-key.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

const BLOCKING_RULES = [
  "code_scanning",
  "creation",
  "merge_queue",
  "pull_request",
  "required_deployments",
  "required_signatures",
  "required_status_checks",
  "update",
  "workflows",
];
/** These never block Paddock, which only adds ordinary commits to the branch's tip. */
const HARMLESS_RULES = [
  "copilot_code_review",
  "deletion",
  "non_fast_forward",
  "required_linear_history",
];
/** Without all three, a person could change the branch, or delete it and push another in its place. */
const LOCKING_RULES = ["creation", "update", "deletion"];

export interface Branch {
  name: string;
  exists: boolean;
  rulesets: Ruleset[];
}

export interface Pusher {
  /** Undefined if the token may not see the keys and the secrets. */
  key: KeySetup | undefined;
  /** A rule can exempt the operator's GitHub App, but not the workflows' default token. */
  usesApp: boolean;
}

function typesOf(rulesets: readonly Ruleset[]): string[] {
  return uniq(rulesets.flatMap(({ rules }) => rules));
}

/** Whether Paddock may commit to the state branch. */
export async function checkBranchRules(
  github: GitHub,
  { name, exists, rulesets }: Branch,
  { key, usesApp }: Pusher,
): Promise<Finding> {
  const harmless = [...HARMLESS_RULES, ...(exists ? ["creation"] : [])];
  const keyProblems = key?.problems ?? [];
  /** The rules that may apply to Paddock's pushes, and those that are known to stop them. */
  const weigh = (all: readonly Ruleset[]) => {
    const hasKey = key !== undefined && keyProblems.length === 0;
    const applying = all.filter((one) => !(hasKey && one.admitsDeployKeys));
    const blockers = applying
      .filter((one) => keyProblems.length > 0 || one.admitsDeployKeys === false)
      .map((one) => ({
        ...one,
        rules: difference(intersection(one.rules, BLOCKING_RULES), harmless),
      }))
      .filter(({ rules }) => rules.length > 0);
    return { possible: difference(typesOf(applying), harmless), blockers };
  };
  // Only an administrator may read branch protection. Skip it if a ruleset blocks, so that a 403 does not hide that.
  const isBlocked = weigh(rulesets).blockers.length > 0;
  const { possible, blockers } = weigh([
    ...rulesets,
    ...(exists && !isBlocked ? await protectionsOf(github, name) : []),
  ]);
  const fix =
    "Give Paddock a deploy key with write access, in the secret PADDOCK_DEPLOY_KEY of the environment paddock, and put Deploy keys on each ruleset's bypass list. Or set pipeline.state_branch in paddock.yaml to a branch that no rule covers.";
  if (blockers.length > 0 && (key?.isUsed || !usesApp)) {
    const causes = [
      ...keyProblems,
      ...blockers
        .filter(({ admitsDeployKeys }) => admitsDeployKeys === false)
        .map((one) => `Deploy keys may not bypass ${one.name}.`),
    ];
    return failed(
      `Branch rules block Paddock's commits to ${name}: ${typesOf(blockers).join(", ")}. ${causes.join(" ")}`,
      fix,
    );
  }
  if (possible.length > 0) {
    return warning(
      `Branch rules may block Paddock's commits to ${name}: ${possible.join(", ")}.`,
      fix,
    );
  }
  return ok(
    exists
      ? `No ruleset or branch protection blocks Paddock's commits to ${name}.`
      : `No ruleset blocks Paddock's commits to ${name}. Branch protection can only be checked once the branch exists.`,
  );
}

/** A merge is how people change the default branch, so a rule that requires a pull request is enough. */
export async function checkDefaultBranch(
  github: GitHub,
  { name, rulesets }: Branch,
): Promise<Finding> {
  const isGuarded = (all: readonly Ruleset[]): boolean =>
    intersection(typesOf(all), ["pull_request", "update"]).length > 0;
  return isGuarded(rulesets) || isGuarded(await protectionsOf(github, name))
    ? ok(`A rule restricts direct pushes to ${name}.`)
    : warning(
        `Anyone with push access can write ${name}, and so change what is deployed and read the environment's secrets.`,
        `Once Paddock has a deploy key, add a ruleset for ${name} that requires a pull request, with Deploy keys on its bypass list.`,
      );
}

/** For a state branch other than the default branch. Only Paddock has reason to write it. */
export function checkStateBranch({ name, rulesets }: Branch): Finding {
  const missing = difference(LOCKING_RULES, typesOf(rulesets));
  return missing.length === 0
    ? ok(`Only those on a ruleset's bypass list can write ${name}.`)
    : warning(
        `Anyone with push access can write the state branch ${name}, and so the manifests: no ruleset restricts its ${missing.join(" or ")}.`,
        `Once Paddock has a deploy key, add a ruleset for ${name} that restricts creations, updates and deletions, with only Deploy keys on its bypass list.`,
      );
}
