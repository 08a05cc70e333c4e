import type { GitHub } from "#adapters/github/github.ts";
import { protectionsOf, rulesOf } from "#adapters/github/setup.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

const STOPPING = new Set([
  "code_scanning",
  "creation",
  "merge_queue",
  "pull_request",
  "required_deployments",
  "required_signatures",
  "required_status_checks",
  "update",
  "workflows",
]);
/** Paddock only adds plain commits to a tip. */
const HARMLESS = new Set([
  "copilot_code_review",
  "deletion",
  "non_fast_forward",
  "required_linear_history",
]);

export interface StateBranch {
  name: string;
  exists: boolean;
  /** An App of the operator's may be let past a rule. The workflows' own token cannot. */
  mayBypass: boolean;
}

export async function checkBranchRules(
  github: GitHub,
  { name, exists, mayBypass }: StateBranch,
): Promise<Finding> {
  const types = new Set(await rulesOf(github, name));
  if (exists) {
    types.delete("creation");
  }
  const stopping = (): string[] =>
    [...types].filter((type) => STOPPING.has(type));
  // Only an administrator may read a protection, and that must not hide a rule that anyone can.
  if (exists && stopping().length === 0) {
    for (const type of await protectionsOf(github, name)) {
      types.add(type);
    }
  }
  const fix =
    "Set pipeline.state_branch in paddock.yaml to a branch that no rule covers.";
  if (stopping().length > 0 && !mayBypass) {
    return failed(
      `Rules stop Paddock's commits to ${name}: ${stopping().join(", ")}.`,
      fix,
    );
  }
  const doubtful = [...types].filter((type) => !HARMLESS.has(type));
  if (doubtful.length > 0) {
    return warning(
      `Rules may stop Paddock's commits to ${name}: ${doubtful.join(", ")}.`,
      fix,
    );
  }
  return ok(
    exists
      ? `No rule or protection stops Paddock's commits to ${name}.`
      : `No ruleset stops Paddock's commits to ${name}. A protection shows only once the branch exists.`,
  );
}
