// Reads the environment's variables, and keeps its credentials out of logs and child processes.

import type { Proxies } from "#base/io/http-reply.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import type { IdTokenAccess } from "#adapters/github/id-token.ts";

/** An empty variable counts as unset: GitHub Actions passes a missing secret as an empty string. */
export function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

for (const name of [
  "HF_TOKEN",
  "AWS_ACCESS_KEY_ID",
  "AWS_SECRET_ACCESS_KEY",
  "AWS_SESSION_TOKEN",
  "PADDOCK_JUDGE_KEY",
  "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
]) {
  rememberSecret(variable(name));
}

const idTokenRequestToken = variable("ACTIONS_ID_TOKEN_REQUEST_TOKEN");
// A child process, such as a quantizer, would inherit it, and could sign in to the clusters.
delete process.env["ACTIONS_ID_TOKEN_REQUEST_TOKEN"];

export function proxies(): Proxies {
  // As curl does, this reads a proxy without a scheme as HTTP.
  const proxyIn = (name: string): string =>
    (variable(name) ?? variable(name.toUpperCase()))?.replace(
      /^(?!\w+:\/\/)/,
      "http://",
    ) ?? "";
  return {
    httpProxy: proxyIn("http_proxy"),
    httpsProxy: proxyIn("https_proxy"),
  };
}

/** Undefined anywhere but in a job with the permission `id-token: write`. */
export function idTokenAccess(): IdTokenAccess | undefined {
  const url = variable("ACTIONS_ID_TOKEN_REQUEST_URL");
  return url && idTokenRequestToken
    ? { url, requestToken: idTokenRequestToken, proxies: proxies() }
    : undefined;
}
