// Whether the repository's settings let its workflows load their actions.

import { compact, partition, uniqBy } from "es-toolkit";
import pMap from "p-map";
import picomatch from "picomatch";
import { GitHub } from "#adapters/github/github.ts";
import {
  type ActionsPolicy,
  accessTo,
  actionsPolicyOf,
} from "#adapters/github/setup.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

async function obstacleTo(
  action: string,
  github: GitHub,
  policy: ActionsPolicy,
): Promise<Finding | undefined> {
  const [path = "", ref = ""] = action.split("@");
  const [owner = "", repo = ""] = path.split("/");
  const isOwn = owner.toLowerCase() === github.repo.owner.toLowerCase();
  if (policy.needsCommits && !/^[0-9a-f]{40}$/.test(ref)) {
    return failed(
      `The Actions settings require a full commit SHA, and the workflows use ${owner}/${repo}@${ref}.`,
      `Run paddock init --upgrade --actions ${owner}/${repo}@SHA, with the commit of that release.`,
    );
  }
  const matches = (pattern: string): boolean =>
    [action, `${owner}/${repo}@${ref}`].some((name) =>
      picomatch.isMatch(name, pattern.replace(/^!/, ""), {
        bash: true,
        nocase: true,
      }),
    );
  const [blocked, allowed] = partition(policy.patterns ?? ["*"], (pattern) =>
    pattern.startsWith("!"),
  );
  if (blocked.some(matches) || !(isOwn || allowed.some(matches))) {
    return failed(
      `The Actions settings do not allow the actions of ${owner}/${repo}.`,
      `In Settings > Actions > General, allow ${owner}/${repo}/*.`,
    );
  }
  const access = await accessTo(github, { owner, repo });
  const fix = `If ${owner}/${repo} is private, open its Settings > Actions > General > Access to this repository, which must be private too.`;
  if (access === "none") {
    return failed(
      `${owner}/${repo} shares its actions with no other repository.`,
      fix,
    );
  }
  return access === undefined
    ? warning(
        `This token cannot tell whether the actions of ${owner}/${repo} can load.`,
        fix,
      )
    : undefined;
}

export async function checkActions(
  github: GitHub,
  actions: string[],
): Promise<Finding[]> {
  const policy = await actionsPolicyOf(github);
  if (policy === undefined) {
    return [
      failed("Actions are disabled.", "Enable them in Settings > Actions."),
    ];
  }
  const obstacles = await pMap(actions, (action) =>
    obstacleTo(action, github, policy),
  );
  const findings = uniqBy(compact(obstacles), ({ message }) => message);
  return findings.length > 0
    ? findings
    : [ok("Actions are enabled, and the workflows' actions can load.")];
}
