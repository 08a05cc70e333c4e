import { difference, intersection, union } from "es-toolkit";
import type { GitHub } from "#adapters/github/github.ts";
import { protectionsOf, rulesOf } from "#adapters/github/setup.ts";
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

export interface StateBranch {
  name: string;
  exists: boolean;
  /** A rule can exempt the operator's GitHub App, but not the workflows' default token. */
  mayBypass: boolean;
}

export async function checkBranchRules(
  github: GitHub,
  { name, exists, mayBypass }: StateBranch,
): Promise<Finding> {
  const rulesets = difference(
    await rulesOf(github, name),
    exists ? ["creation"] : [],
  );
  // Only an administrator may read branch protection. Skip it if a ruleset blocks, so that a 403 does not hide that.
  const isBlocked = intersection(rulesets, BLOCKING_RULES).length > 0;
  const protections =
    exists && !isBlocked ? await protectionsOf(github, name) : [];
  const rules = union(rulesets, protections);
  const blocking = intersection(rules, BLOCKING_RULES);
  const fix =
    "Set pipeline.state_branch in paddock.yaml to a branch that no rule covers.";
  if (blocking.length > 0 && !mayBypass) {
    return failed(
      `Branch rules block Paddock's commits to ${name}: ${blocking.join(", ")}.`,
      fix,
    );
  }
  const possiblyBlocking = difference(rules, HARMLESS_RULES);
  if (possiblyBlocking.length > 0) {
    return warning(
      `Branch rules may block Paddock's commits to ${name}: ${possiblyBlocking.join(", ")}.`,
      fix,
    );
  }
  return ok(
    exists
      ? `No ruleset or branch protection blocks Paddock's commits to ${name}.`
      : `No ruleset blocks Paddock's commits to ${name}. Branch protection can only be checked once the branch exists.`,
  );
}
