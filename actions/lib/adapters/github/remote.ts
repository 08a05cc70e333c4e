import type { GitHubAccess } from "./github.ts";

/** As in https://host/..., ssh://git@host:22/... and git@host:... */
const HOST =
  /^(?:(https?):\/\/|[\w+]+:\/\/)?(?:[^/]*@)?([\w.-]+)(:\d+(?=\/))?[:/]/;

function apiOf(server: URL): string {
  const host = server.host.replace(/^(www|ssh)\.(?=github\.com$)/, "");
  return host === "github.com" || host.endsWith(".ghe.com")
    ? `https://api.${host}`
    : `https://${host}/api/v3`;
}

/** Where a git remote is on GitHub. A folder has an API only where `givenApiUrl` names it. */
export function locateOnGitHub(
  url: string,
  givenApiUrl: string | undefined,
): Pick<GitHubAccess, "apiUrl" | "serverUrl" | "repository"> | undefined {
  const repository = /([\w.-]+\/[\w.-]+?)(?:\.git)?\/*$/.exec(url)?.[1];
  const isFolder = !/^[^/]+:/.test(url) || url.startsWith("file:");
  const [, web, host, port = ""] = (!isFolder && HOST.exec(url)) || [];
  // The port of SSH says nothing of the API's.
  const serverUrl = host && `https://${host}${web ? port : ""}`;
  const apiUrl = givenApiUrl ?? (serverUrl && apiOf(new URL(serverUrl)));
  return repository && apiUrl
    ? { apiUrl, serverUrl: serverUrl ?? "", repository }
    : undefined;
}
