import type { GitHubAccess } from "./github.ts";

/** Matches https://host/..., ssh://git@host:22/... and git@host:... */
const HOST =
  /^(?:(https?):\/\/|[\w+]+:\/\/)?(?:[^/]*@)?([\w.-]+)(:\d+(?=\/))?[:/]/;

function apiUrlOf(server: URL): string {
  const host = server.host.replace(/^(www|ssh)\.(?=github\.com$)/, "");
  return host === "github.com" || host.endsWith(".ghe.com")
    ? `https://api.${host}`
    : `https://${host}/api/v3`;
}

/** Derives GitHub's URLs from a git remote. A remote that is a local folder needs `givenApiUrl`. */
export function locateOnGitHub(
  url: string,
  givenApiUrl: string | undefined,
): Pick<GitHubAccess, "apiUrl" | "serverUrl" | "repository"> | undefined {
  const repository = /([\w.-]+\/[\w.-]+?)(?:\.git)?\/*$/.exec(url)?.[1];
  const isFolder = !/^[^/]+:/.test(url) || url.startsWith("file:");
  const [, webScheme, host, port = ""] = (!isFolder && HOST.exec(url)) || [];
  // An SSH URL's port is not the API's port.
  const serverUrl = host && `https://${host}${webScheme ? port : ""}`;
  const apiUrl = givenApiUrl ?? (serverUrl && apiUrlOf(new URL(serverUrl)));
  return repository && apiUrl
    ? { apiUrl, serverUrl: serverUrl ?? "", repository }
    : undefined;
}

/** The repository's page, or a placeholder for it. */
export function webUrlOf(place: ReturnType<typeof locateOnGitHub>): string {
  const server = place?.serverUrl.replace(
    /\/\/(www|ssh)\.(?=github\.com$)/,
    "//",
  );
  return `${server || "https://github.com"}/${place?.repository ?? "YOUR_TEAM/YOUR_REPOSITORY"}`;
}
