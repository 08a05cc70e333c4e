import type { Git } from "#adapters/git/git.ts";
import { type GitHub, httpStatusOf } from "#adapters/github/github.ts";
import {
  ENVIRONMENT,
  labelsOf,
  refsAllowedIn,
  rulesetsOf,
} from "#adapters/github/setup.ts";
import { messageOf } from "#base/errors.ts";
import type { DeployKey } from "#base/io/git-process.ts";
import { PREVIEW_LABEL } from "#pipeline/planner/previews.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { checkActions } from "./actions.ts";
import {
  type Pusher,
  checkBranchRules,
  checkDefaultBranch,
  checkStateBranch,
} from "./branch-rules.ts";
import { checkKeySetup, checkLocalKey, readKeySetup } from "./deploy-key.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";
import { checkSecrets } from "./secrets.ts";
import { checkEventPolicies, checkWorkflowState } from "./triggers.ts";
import { actionsInWorkflows } from "./workflows.ts";

const ACTIONS_BOT = "github-actions[bot]";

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

export function apiFailure(error: unknown): Finding {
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

interface Branches {
  head: string;
  /** Undefined if the state is on the default branch. */
  state: { name: string; exists: boolean } | undefined;
}

/** Who may write the branches, and whether Paddock may. Undefined if the plan has no rulesets. */
async function checkBranches(
  github: GitHub,
  { head, state }: Branches,
  pusher: Pusher,
): Promise<Finding[] | undefined> {
  const [ofHead, ofState] = await Promise.all([
    rulesetsOf(github, head),
    state && rulesetsOf(github, state.name),
  ]);
  if (ofHead === undefined) {
    return undefined;
  }
  const main = { name: head, exists: true, rulesets: ofHead };
  const own = state && { ...state, rulesets: ofState ?? [] };
  const findings = await Promise.all([
    checkBranchRules(github, own ?? main, pusher).catch(apiFailure),
    checkDefaultBranch(github, main).catch(apiFailure),
  ]);
  return own ? [...findings, checkStateBranch(own)] : findings;
}

async function checkAccess(
  github: GitHub,
  branches: Branches,
  usesApp: boolean,
): Promise<Finding[]> {
  const { head, state } = branches;
  const keySetup = readKeySetup(github, ENVIRONMENT);
  const keyFinding = await keySetup.then(checkKeySetup, apiFailure);
  const key = await keySetup.catch(() => undefined);
  const [ofBranches, ofEnvironment] = await Promise.all([
    checkBranches(github, branches, { key, usesApp }).catch(
      (error: unknown) => [apiFailure(error)],
    ),
    checkEnvironment(github, head).catch(apiFailure),
  ]);
  // The plans that have no rulesets also have no limits on an environment.
  return ofBranches
    ? [...ofBranches, keyFinding, ofEnvironment]
    : [
        warning(
          `On this GitHub plan, a private repository has no branch rules and cannot limit an environment to ${head}. Anyone with push access can write ${state?.name ?? head} and use every secret.`,
          "Move to GitHub Pro or Team, or give push access only to people who may deploy.",
        ),
        keyFinding,
      ];
}

interface Connections {
  git: Git;
  /** The API client, or a finding that explains why there is no client. */
  github: GitHub | Finding;
  /** Resolves to undefined if this machine has no deploy key. */
  openKey: () => Promise<DeployKey | undefined>;
}

export async function* checkGitHub(
  { git, github, openKey }: Connections,
  settings: Settings,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const { pipeline, preview } = settings;
  const { state_branch } = pipeline;
  const ref = `refs/heads/${state_branch}`;
  const { head, commits } = await git.tips(state_branch ? [ref] : []);
  if (head === undefined || !commits.has("HEAD")) {
    yield failed("The remote has no default branch.", "Push a first commit.");
    return;
  }
  yield ok(`git can read the remote, whose default branch is ${head}.`);
  yield* checkLocalKey(openKey, signal);
  if ("status" in github) {
    yield github;
    return;
  }
  const state =
    state_branch === undefined || state_branch === head
      ? undefined
      : { name: state_branch, exists: commits.has(ref) };
  const checks = [
    checkAccess(github, { head, state }, pipeline.bot_login !== ACTIONS_BOT),
    // The check of the deploy key reports a token that may not list secrets.
    checkSecrets(github, settings).catch(() => []),
    checkActions(github, actionsInWorkflows()),
    checkWorkflowState(github),
    checkEventPolicies(github, preview.required),
    checkLabel(github, preview.required),
  ];
  const findings = await Promise.all(
    checks.map((check) => check.catch(apiFailure)),
  );
  signal.throwIfAborted();
  yield* findings.flat();
}
