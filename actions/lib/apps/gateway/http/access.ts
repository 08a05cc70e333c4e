// Authentication: checks the gateway's secrets at start-up, and finds out who sends each request.

import { hash } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { escapeRegExp } from "es-toolkit";
import { InputError } from "#base/errors.ts";
import type { Keys } from "#spec/settings/key-schema.ts";
import { Allowance } from "./allowance.ts";
import { HttpError } from "./http-error.ts";

const MIN_LENGTH = { token: 16, secret: 32 };
const VARIABLES = {
  token: "PADDOCK_GATEWAY_TOKEN",
  secret: "PADDOCK_GATEWAY_SECRET",
};

export interface Secrets {
  /** The operator's bearer token, which opens every model. */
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

/** The operator, or an app with a key. */
export interface Caller {
  /** The key's name. Empty for the operator. */
  key: string;
  sha256?: string;
  /** Whether it may call the model of this name. */
  opens: (name: string) => boolean;
  requests: Allowance;
  tokens: Allowance;
}

function callerOf(key: string): Caller {
  return {
    key,
    opens: () => true,
    requests: new Allowance("requests"),
    tokens: new Allowance("tokens"),
  };
}

function hashOf(text: string): string {
  return hash("sha256", text);
}

/** Only hashes are compared, so the time that it takes tells nothing of a key. */
export class Callers {
  readonly #operator = callerOf("");
  readonly #tokenHash: string | undefined;
  #keys: Keys | undefined;
  #byHash = new Map<string, Caller>();

  constructor(token: string | undefined) {
    this.#tokenHash = token && hashOf(token);
  }

  /** A key keeps what it has spent. */
  #update(keys: Keys): void {
    const callers = Object.entries(keys).map(([key, fields]) => {
      const { sha256, models } = fields;
      const patterns = models?.map((name) =>
        escapeRegExp(name).replaceAll("\\*", ".*"),
      );
      const allowed = patterns && new RegExp(`^(?:${patterns.join("|")})$`);
      const caller = {
        ...(this.#byHash.get(sha256) ?? callerOf(key)),
        key,
        sha256,
        opens: (name: string) =>
          allowed === undefined || (models?.length !== 0 && allowed.test(name)),
      };
      caller.requests.limit = fields.requests_per_minute;
      caller.tokens.limit = fields.tokens_per_minute;
      return [sha256, caller] as const;
    });
    [this.#keys, this.#byHash] = [keys, new Map(callers)];
  }

  /** Undefined unless the request has a key or the token. Without a token, a local request is the operator's where no key `isNeeded`. */
  identify(
    headers: IncomingHttpHeaders,
    keys: Keys,
    isNeeded = true,
  ): Caller | undefined {
    if (keys !== this.#keys) {
      this.#update(keys);
    }
    const [, given = String(headers["x-api-key"] ?? "")] =
      /^Bearer +(\S+)$/i.exec(headers.authorization ?? "") ?? [];
    const sha256 = given && hashOf(given);
    const caller =
      sha256 === this.#tokenHash ? this.#operator : this.#byHash.get(sha256);
    if (caller ?? this.#tokenHash ?? (isNeeded && this.#byHash.size > 0)) {
      return caller;
    }
    assertLocalRequest(headers);
    return this.#operator;
  }
}

export function unauthorized(what: string): HttpError {
  return new HttpError(
    401,
    `${what} is missing or wrong.`,
    "Send it as Authorization: Bearer VALUE.",
    { headers: { "www-authenticate": "Bearer" }, code: "invalid_api_key" },
  );
}
