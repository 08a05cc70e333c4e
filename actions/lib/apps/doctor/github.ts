import type { Git } from "#adapters/git/git.ts";
import { type GitHub, httpStatusOf } from "#adapters/github/github.ts";
import {
  hasActions,
  labelsOf,
  onlineRunners,
  refsAllowedIn,
} from "#adapters/github/setup.ts";
import { messageOf } from "#base/errors.ts";
import { PREVIEW_LABEL } from "#pipeline/planner/previews.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { checkBranchRules } from "./branch-rules.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

const ENVIRONMENT = "paddock";
const ACTIONS_BOT = "github-actions[bot]";
const HOSTED_LABEL = /^(ubuntu|macos|windows)-(latest|\d)/;

async function checkActions(github: GitHub): Promise<Finding> {
  return (await hasActions(github))
    ? ok("Actions are enabled.")
    : failed("Actions are disabled.", "Enable them in Settings > Actions.");
}

async function checkEnvironment(
  github: GitHub,
  branch: string,
): Promise<Finding> {
  const allowed = await refsAllowedIn(github, ENVIRONMENT);
  const subject = `The environment ${ENVIRONMENT}`;
  const fix = `In Settings > Environments, limit ${ENVIRONMENT} to the deployment branch ${branch}.`;
  if (allowed === undefined) {
    return failed(`${subject} does not exist.`, fix);
  }
  if (allowed === "all") {
    return failed(`${subject} gives its secrets to every branch.`, fix);
  }
  if (allowed === "protected") {
    return warning(
      `${subject} allows every protected branch, and all branches if none is protected.`,
      fix,
    );
  }
  return allowed.length === 1 && allowed[0] === branch
    ? ok(`${subject} is limited to ${branch}.`)
    : failed(`${subject} allows ${allowed.join(", ") || "no branch"}.`, fix);
}

async function checkLabel(
  github: GitHub,
  isRequired: boolean,
): Promise<Finding> {
  return (await labelsOf(github)).includes(PREVIEW_LABEL)
    ? ok(`The label ${PREVIEW_LABEL} exists.`)
    : (isRequired ? failed : warning)(
        `There is no label ${PREVIEW_LABEL}, so nobody can ask for a preview.`,
        `Run gh label create ${PREVIEW_LABEL}.`,
      );
}

async function checkRunners(
  github: GitHub,
  wanted: Settings["runners"],
): Promise<Finding> {
  const online = await onlineRunners(github);
  const hasRunner = (labels: string[]): boolean =>
    labels.every((name) => HOSTED_LABEL.test(name)) ||
    online.some((runner) =>
      labels.every((name) => runner.includes(name.toLowerCase())),
    );
  const missing = Object.entries(wanted)
    .filter(([, labels]) => !hasRunner(labels))
    .map(([kind, labels]) => `runners.${kind} (${labels.join(", ")})`);
  return missing.length === 0
    ? ok("Each kind of job has a runner.")
    : warning(
        `No runner of this repository is online for ${missing.join(" or ")}.`,
        "Register a runner, or correct the labels. This check cannot see an idle scale set or an organization's runners.",
      );
}

function apiFailure(error: unknown): Finding {
  const status = httpStatusOf(error);
  return status === 403 || status === 404
    ? warning(
        messageOf(error),
        "Check the repository's settings by hand, or set GH_TOKEN to an administrator's token.",
      )
    : failed(
        messageOf(error),
        status === 401
          ? "Set GH_TOKEN to a valid token."
          : "Check the network, and that GITHUB_API_URL points to the API of the remote's host.",
      );
}

/** `github` is the API client, or a finding that explains why there is no client. */
export async function* checkGitHub(
  { git, github }: { git: Git; github: GitHub | Finding },
  { pipeline, preview, runners: wanted }: Settings,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const { state_branch } = pipeline;
  const ref = `refs/heads/${state_branch}`;
  const { head, commits } = await git.tips(state_branch ? [ref] : []);
  if (head === undefined || !commits.has("HEAD")) {
    yield failed("The remote has no default branch.", "Push a first commit.");
    return;
  }
  yield ok(`git can read the remote, whose default branch is ${head}.`);
  if ("status" in github) {
    yield github;
    return;
  }
  const checks = [
    checkBranchRules(github, {
      name: state_branch ?? head,
      exists: state_branch === undefined || commits.has(ref),
      mayBypass: pipeline.bot_login !== ACTIONS_BOT,
    }),
    checkActions(github),
    checkEnvironment(github, head),
    checkLabel(github, preview.required),
    checkRunners(github, wanted),
  ];
  const findings = await Promise.all(
    checks.map((check) => check.catch(apiFailure)),
  );
  signal.throwIfAborted();
  yield* findings;
}
