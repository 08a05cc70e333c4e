import { randomBytes } from "node:crypto";
import { expect, onTestFinished } from "vitest";
import { actionRoutes } from "./action-routes.ts";
import { administrationRoutes } from "./administration-routes.ts";
import { startApiServer } from "./api-server.ts";
import { commitRoutes } from "./commit-routes.ts";
import { deploymentRoutes } from "./deployment-routes.ts";
import { startGitServer } from "./git-server.ts";
import { issueRoutes } from "./issue-routes.ts";
import { createPeople } from "./people.ts";
import { Repository } from "./repository.ts";
import { setupRoutes, usualSetup } from "./setup-routes.ts";
import { REPOSITORY, State, type Permissions } from "./state.ts";

export type GitHub = Awaited<ReturnType<typeof startGitHub>>;

/**
 * A GitHub with one repository, team/models, that has these files on main.
 * The test fails if it ends with violations; `violations.splice(0)` takes those that it expects.
 */
export async function startGitHub(files: Record<string, string>) {
  const state = new State();
  onTestFinished(() => {
    expect(state.violations, "requests that GitHub would reject").toEqual([]);
  });
  const repository = new Repository();
  const people = createPeople(state, repository, files);
  const gitServer = await startGitServer(state, repository);
  const setup = usualSetup();
  const apiUrl = await startApiServer(state, [
    ...commitRoutes(state, repository),
    ...issueRoutes(state, gitServer.url),
    ...deploymentRoutes(state, repository),
    ...actionRoutes(state, repository),
    ...setupRoutes(setup),
    ...administrationRoutes(setup),
  ]);

  // Frozen, because the servers would not see a list that a test had replaced.
  return Object.freeze({
    env: {
      GITHUB_API_URL: apiUrl,
      GITHUB_SERVER_URL: gitServer.url,
      GITHUB_REPOSITORY: REPOSITORY,
    },
    bare: repository.bare,
    token: (permissions: Permissions) => {
      const secret = `ghs_${randomBytes(18).toString("hex")}`;
      state.tokens.set(secret, { permissions, limitedUntil: 0 });
      return secret;
    },

    ...people,
    protect: gitServer.protect,
    setup,

    read: repository.read.bind(repository),
    readAll: repository.readAll.bind(repository),
    list: repository.list.bind(repository),
    log: repository.log.bind(repository),
    tip: repository.tip.bind(repository),
    comments: (number: number) =>
      state.comments
        .filter((comment) => comment.number === number)
        .map(({ id, login, body, history }) => ({
          id,
          login,
          body,
          history: [...history],
        })),
    statuses: (sha: string) =>
      Object.fromEntries(
        state.statuses
          .filter((status) => status.sha === sha)
          .map(({ context, description, target_url, ...status }) => [
            context,
            { state: status.state, description, target_url },
          ]),
      ),
    deployments: state.deployments,
    issues: state.issues,
    dispatches: state.dispatches,
    requests: state.requests,
    violations: state.violations,
    runs: state.runs,
    lock: (number: number) =>
      Object.assign(state.findPull(number) ?? {}, { isLocked: true }),
    /** Notes a job that has run. GitHub bills only its own runners, and rounds each job up to a minute. */
    billJob: (labels: string[], seconds: number) =>
      state.bill.push({
        labels,
        minutes: labels.includes("ubuntu-latest")
          ? Math.max(1, Math.ceil(seconds / 60))
          : 0,
      }),
    bill: state.bill,
    faults: state.faults,
  });
}
