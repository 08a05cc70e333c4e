import type { Git } from "#adapters/git/git.ts";
import { type GitHub, refusedWith } from "#adapters/github/github.ts";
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

async function actions(github: GitHub): Promise<Finding> {
  return (await hasActions(github))
    ? ok("Actions are enabled.")
    : failed("Actions are disabled.", "Enable them in Settings > Actions.");
}

async function environment(github: GitHub, branch: string): Promise<Finding> {
  const allowed = await refsAllowedIn(github, ENVIRONMENT);
  const subject = `The environment ${ENVIRONMENT}`;
  const fix = `In Settings > Environments, give ${ENVIRONMENT} the one deployment branch ${branch}.`;
  if (allowed === undefined) {
    return failed(`${subject} does not exist.`, fix);
  }
  if (allowed === "all") {
    return failed(`${subject} gives its secrets to every branch.`, fix);
  }
  if (allowed === "protected") {
    return warning(
      `${subject} admits every protected branch, and all branches if none is protected.`,
      fix,
    );
  }
  return allowed.length === 1 && allowed[0] === branch
    ? ok(`${subject} is limited to ${branch}.`)
    : failed(`${subject} admits ${allowed.join(", ") || "no branch"}.`, fix);
}

async function label(github: GitHub, isRequired: boolean): Promise<Finding> {
  return (await labelsOf(github)).includes(PREVIEW_LABEL)
    ? ok(`The label ${PREVIEW_LABEL} exists.`)
    : (isRequired ? failed : warning)(
        `There is no label ${PREVIEW_LABEL}, so nobody can ask for a preview.`,
        `Run gh label create ${PREVIEW_LABEL}.`,
      );
}

async function runners(
  github: GitHub,
  wanted: Settings["runners"],
): Promise<Finding> {
  const online = await onlineRunners(github);
  const isServed = (labels: string[]): boolean =>
    labels.every((name) => HOSTED_LABEL.test(name)) ||
    online.some((own) =>
      labels.every((name) => own.includes(name.toLowerCase())),
    );
  const unserved = Object.entries(wanted)
    .filter(([, labels]) => !isServed(labels))
    .map(([kind, labels]) => `runners.${kind} (${labels.join(", ")})`);
  return unserved.length === 0
    ? ok("Each kind of job has a runner.")
    : warning(
        `No runner of this repository is online for ${unserved.join(" or ")}.`,
        "Register one, or correct the labels. An idle scale set has none, and an organization's runners are not seen here.",
      );
}

function unanswered(error: unknown): Finding {
  const status = refusedWith(error);
  return status === 403 || status === 404
    ? warning(
        messageOf(error),
        "Look in the repository's settings, or set GH_TOKEN to an administrator's token.",
      )
    : failed(
        messageOf(error),
        status === 401
          ? "Set GH_TOKEN to a valid token."
          : "Check the network, and that GITHUB_API_URL names the remote's API.",
      );
}

/** `github` is the API, or the finding that says why it cannot be asked. */
export async function* checkGitHub(
  { git, github }: { git: Git; github: GitHub | Finding },
  { pipeline, preview, runners: wanted }: Settings,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const { state_branch: own } = pipeline;
  const ref = `refs/heads/${own}`;
  const { head, commits } = await git.tips(own === undefined ? [] : [ref]);
  if (head === undefined || !commits.has("HEAD")) {
    yield failed("The remote has no default branch.", "Push a first commit.");
    return;
  }
  yield ok(`git can read the remote, whose default branch is ${head}.`);
  if ("status" in github) {
    yield github;
    return;
  }
  const trials = [
    checkBranchRules(github, {
      name: own ?? head,
      exists: own === undefined || commits.has(ref),
      mayBypass: pipeline.bot_login !== ACTIONS_BOT,
    }),
    actions(github),
    environment(github, head),
    label(github, preview.required),
    runners(github, wanted),
  ];
  const findings = await Promise.all(
    trials.map((trial) => trial.catch(unanswered)),
  );
  signal.throwIfAborted();
  yield* findings;
}
