import { whoAmI, type HubAccount } from "#adapters/hub/account.ts";
import type { Hub } from "#adapters/hub/hub.ts";
import type { Settings } from "#spec/settings/schema.ts";
import { failed, ok, warning, type Finding } from "./finding.ts";

function checkPublishing(account: HubAccount, organization: string): Finding {
  const isOrganization = (name: string | undefined): boolean =>
    name?.toLowerCase() === organization.toLowerCase();
  const fix = `Set HF_TOKEN to a token that may write to ${organization}.`;
  const membership = account.orgs.find(({ name }) => isOrganization(name));
  const role = isOrganization(account.name) ? "admin" : membership?.roleInOrg;
  const token = account.auth?.accessToken;
  const isInScope = token?.fineGrained?.scoped.some(
    ({ entity, permissions }) =>
      isOrganization(entity.name) && permissions.includes("repo.write"),
  );
  if (!isOrganization(account.name) && membership === undefined) {
    return failed(`${account.name} is not a member of ${organization}.`, fix);
  }
  if (role === "read") {
    return failed(`${account.name} may only read in ${organization}.`, fix);
  }
  if (token?.role === "read" || isInScope === false) {
    return failed(`The token may not write to ${organization}.`, fix);
  }
  return isInScope || (role !== undefined && token?.role === "write")
    ? ok(`The token may publish in ${organization}.`)
    : warning(
        `The Hub does not say whether the token may write to ${organization}.`,
        "Look at the token's permissions on the Hub.",
      );
}

export async function* checkHub(
  hub: Hub,
  { publish, organization }: Settings["hub"],
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const { endpoint, token } = hub.access;
  const account = await whoAmI(hub, signal);
  if (token === undefined) {
    yield ok(
      `${endpoint} is reachable. Without HF_TOKEN, only public models can be read.`,
    );
    if (publish) {
      yield failed(
        "hub.publish is set, and there is no token.",
        `Set HF_TOKEN to a token that may write to ${organization}.`,
      );
    }
  } else if (account === "refused") {
    yield failed(
      `${endpoint} refuses the token.`,
      "Set HF_TOKEN to a valid token.",
    );
  } else if (account === "unknown") {
    yield warning(
      `${endpoint} is reachable, but does not report the token's owner or permissions.`,
      "That is usual for a mirror. To test the token, run paddock check on a private model.",
    );
  } else {
    yield ok(
      `${endpoint} accepts the token, which belongs to ${account.name}.`,
    );
    if (publish && organization !== undefined) {
      yield checkPublishing(account, organization);
    }
  }
}
