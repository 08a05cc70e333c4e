// Who may use the gateway.

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { InputError } from "#base/errors.ts";
import { Refusal } from "./refusal.ts";

const SHORTEST = { token: 16, secret: 32 };
const VARIABLES = {
  token: "PADDOCK_GATEWAY_TOKEN",
  secret: "PADDOCK_GATEWAY_SECRET",
};

export interface Secrets {
  /** What users present. */
  token: string | undefined;
  /** What seals battles. Replicas share it, and users never see it. */
  secret: string | undefined;
}

function isLoopback(host: string): boolean {
  return /^(localhost|127(\.\d{1,3}){3}|::1|\[::1\])$/i.test(host);
}

export function checkSecrets(secrets: Secrets, host: string): void {
  const fix = "Set it to the output of: openssl rand -hex 32";
  for (const name of ["token", "secret"] as const) {
    const value = secrets[name];
    if (value === undefined && !isLoopback(host)) {
      throw new InputError(
        `${VARIABLES[name]} is not set, and ${host} is not a loopback address.`,
        { fix },
      );
    }
    if (value !== undefined && value.length < SHORTEST[name]) {
      throw new InputError(
        `${VARIABLES[name]} is shorter than ${SHORTEST[name]} characters.`,
        { fix },
      );
    }
  }
  if (/[^!-~]/.test(secrets.token ?? "")) {
    throw new InputError(
      `${VARIABLES.token} has a space, or a character that no header can carry.`,
      { fix },
    );
  }
  if (secrets.token !== undefined && secrets.token === secrets.secret) {
    throw new InputError(
      `${VARIABLES.secret} equals the token, so any user could forge votes.`,
      { fix },
    );
  }
}

/** Any web page can send requests to loopback, and can read the answers once its own name points there. */
function admitLocal({
  host = "",
  origin,
  ...headers
}: IncomingHttpHeaders): void {
  const isOwn =
    isLoopback(host.replace(/:\d+$/, "")) &&
    (origin === undefined || origin === `http://${host}`) &&
    !["cross-site", "same-site"].includes(headers["sec-fetch-site"] ?? "");
  if (!isOwn) {
    throw new Refusal(
      403,
      "This gateway has no token, so it serves no other site and no other host name.",
      `Open it at localhost, or start it with ${VARIABLES.token}.`,
    );
  }
}

function hashOf(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

/** Gives a function that throws a Refusal for a request that may not pass. */
export function doorkeeper(
  token: string | undefined,
): (headers: IncomingHttpHeaders) => void {
  if (token === undefined) {
    return admitLocal;
  }
  const expected = hashOf(token);
  return ({ authorization = "" }) => {
    const [, given = ""] = /^Bearer +(\S+)$/i.exec(authorization) ?? [];
    if (!timingSafeEqual(hashOf(given), expected)) {
      throw new Refusal(
        401,
        "The token is missing or wrong.",
        "Send the team's token as Authorization: Bearer TOKEN.",
        { "www-authenticate": "Bearer" },
      );
    }
  };
}
