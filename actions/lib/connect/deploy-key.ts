import { openDeployKey } from "#adapters/github/deploy-key.ts";
import { locateOnGitHub } from "#adapters/github/remote.ts";
import { InputError } from "#base/errors.ts";
import type { DeployKey } from "#base/io/git-process.ts";
import { variable } from "./environment.ts";

const privateKey = variable("PADDOCK_DEPLOY_KEY");
// Child processes, such as a quantizer, would inherit it.
delete process.env["PADDOCK_DEPLOY_KEY"];

/** The key that pushes to this remote. Undefined if PADDOCK_DEPLOY_KEY is not set. */
export async function deployKeyFor(
  url: string,
): Promise<DeployKey | undefined> {
  if (privateKey === undefined) {
    return undefined;
  }
  const place = locateOnGitHub(url, variable("GITHUB_API_URL"));
  if (place === undefined) {
    throw new InputError(
      "PADDOCK_DEPLOY_KEY is set, but the remote is not on GitHub.",
      { fix: "Unset it, or give --remote the repository's URL on GitHub." },
    );
  }
  return openDeployKey(place, privateKey, variable("PADDOCK_SSH_KNOWN_HOSTS"));
}
