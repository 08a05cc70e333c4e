// Authentication: checks the gateway's secrets at start-up, and each request's token.

import { hash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { memoize } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import { HttpError } from "./http-error.ts";

const MIN_LENGTH = { token: 16, secret: 32 };
const VARIABLES = {
  token: "PADDOCK_GATEWAY_TOKEN",
  secret: "PADDOCK_GATEWAY_SECRET",
};

export interface Secrets {
  /** The bearer token that users send. */
  token: string | undefined;
  /** The key that encrypts battle ids. Replicas share it, and users never see it. */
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
    if (value !== undefined && value.length < MIN_LENGTH[name]) {
      throw new InputError(
        `${VARIABLES[name]} is shorter than ${MIN_LENGTH[name]} characters.`,
        { fix },
      );
    }
  }
  if (/[^!-~]/.test(secrets.token ?? "")) {
    throw new InputError(
      `${VARIABLES.token} contains a space, or a character that is not printable ASCII.`,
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

/** Blocks cross-site requests and DNS rebinding, which would let any web page use a gateway on loopback. */
function assertLocalRequest({
  host = "",
  origin,
  ...headers
}: IncomingHttpHeaders): void {
  const isLocal =
    isLoopback(host.replace(/:\d+$/, "")) &&
    (origin === undefined || origin === `http://${host}`) &&
    !["cross-site", "same-site"].includes(headers["sec-fetch-site"] ?? "");
  if (!isLocal) {
    throw new HttpError(
      403,
      "This gateway has no token, so it accepts only same-origin requests to localhost.",
      `Open it at localhost, or start it with ${VARIABLES.token}.`,
    );
  }
}

function hashOf(text: string): Buffer {
  return hash("sha256", text, "buffer");
}

const hashOfToken = memoize(hashOf);

/** Throws unless the request has the token or, if no token is configured, is local. */
export function authorize(
  headers: IncomingHttpHeaders,
  token: string | undefined,
): void {
  if (token === undefined) {
    assertLocalRequest(headers);
    return;
  }
  const [, given = String(headers["x-api-key"] ?? "")] =
    /^Bearer +(\S+)$/i.exec(headers.authorization ?? "") ?? [];
  if (!timingSafeEqual(hashOf(given), hashOfToken(token))) {
    throw new HttpError(
      401,
      "The token is missing or wrong.",
      "Send the team's token as Authorization: Bearer TOKEN.",
      { headers: { "www-authenticate": "Bearer" }, code: "invalid_api_key" },
    );
  }
}
