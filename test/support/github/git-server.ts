import { spawn } from "node:child_process";
import { appendFileSync, chmodSync, readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { serve } from "../http.ts";
import { writeFile } from "../paddock.ts";
import { GIT_ENV, type Repository } from "./repository.ts";
import { allows, REPOSITORY, type State } from "./state.ts";

const ROUTE = new RegExp(
  `^(?:GET /${REPOSITORY}(?:\\.git)?/info/refs\\?service=|POST /${REPOSITORY}(?:\\.git)?/)git-(upload|receive)-pack$`,
);

const PRE_RECEIVE = `#!/bin/sh
absent=0000000000000000000000000000000000000000
status=0
refuse() {
  echo "$1" | tee -a "$VIOLATIONS_FILE" >&2
  status=1
}
while read -r old new ref; do
  if [ "$new" = $absent ]; then
    refuse "git push deletes $ref"
  elif [ "$old" != $absent ] && ! git merge-base --is-ancestor "$old" "$new"; then
    refuse "git push forces $ref"
  elif grep -qxF -e "$ref" -e "$ref except deploy keys" protected-refs &&
    { [ -z "$DEPLOY_KEY" ] || grep -qxF "$ref" protected-refs; }; then
    echo "error: GH013: Repository rule violations found for $ref." >&2
    printf '\\n- Changes must be made through a pull request.\\n\\n' >&2
    status=1
  fi
done
exit $status
`;

/** Serves git's smart HTTP protocol, with GitHub's authentication and branch rules. */
export async function startGitServer(state: State, repository: Repository) {
  const { bare, root } = repository;
  chmodSync(writeFile(bare, "hooks/pre-receive", PRE_RECEIVE), 0o755);
  const rules = new Map<string, string>();
  writeFile(bare, "protected-refs", "");
  appendFileSync(
    join(bare, "config"),
    `[uploadpack]
allowFilter = true
allowAnySHA1InWant = true
[receive]
fsckObjects = true
hideRefs = refs/pull
`,
  );

  const runBackend = async (request: IncomingMessage, body: Buffer) => {
    const { headers, method, url = "" } = request;
    const [path, query = ""] = url.split("?");
    const violationsFile = writeFile(root, `violations/${state.nextId()}`, "");
    const backend = spawn("git", ["http-backend"], {
      stdio: ["pipe", "pipe", "ignore"],
      env: {
        ...GIT_ENV,
        GIT_PROJECT_ROOT: root,
        GIT_HTTP_EXPORT_ALL: "1",
        REMOTE_USER: "x-access-token",
        REQUEST_METHOD: method,
        PATH_INFO: path,
        QUERY_STRING: query,
        CONTENT_TYPE: headers["content-type"],
        CONTENT_LENGTH: String(body.length),
        HTTP_CONTENT_ENCODING: headers["content-encoding"],
        HTTP_GIT_PROTOCOL: request.headersDistinct["git-protocol"]?.[0],
        VIOLATIONS_FILE: violationsFile,
      },
    });
    // The backend may answer without reading all of the body.
    backend.stdin.on("error", () => {}).end(body);
    const output = await buffer(backend.stdout);
    const violations = readFileSync(violationsFile, "utf8").split("\n");
    state.violations.push(...violations.filter(Boolean));
    return output;
  };

  // Jobs poll for the tip all the time, and starting git for each poll would slow every test.
  const reads = new Map<string, Promise<Buffer>>();
  const answer = async (request: IncomingMessage, isRead: boolean) => {
    const body = await buffer(request);
    if (!isRead) {
      return runBackend(request, body);
    }
    const protocol = request.headers["git-protocol"];
    const isGreeting = request.method === "GET" && protocol === "version=2";
    const key = JSON.stringify([
      request.url,
      protocol,
      body.toString("base64"),
      isGreeting || repository.refs(),
    ]);
    const output = reads.get(key) ?? runBackend(request, body);
    reads.set(key, output);
    return output;
  };

  const url = await serve(async (request, response) => {
    const refuse = (status: number, message: string) =>
      response.writeHead(status, { "content-type": "text/plain" }).end(message);
    const line = `${request.method} ${request.url}`;
    const service = ROUTE.exec(line)?.[1];
    const authorizations = request.headersDistinct["authorization"] ?? [];
    const token = state.tokens.get(readPassword(authorizations[0]));
    const access = service === "receive" ? "write" : "read";
    if (service === undefined) {
      state.violations.push(`${line}: no such route`);
      refuse(404, "Repository not found.");
    } else if (authorizations.length > 1) {
      state.violations.push(`${line}: more than one Authorization header`);
      refuse(400, 'Duplicate header: "Authorization"');
    } else if (token === undefined) {
      response.setHeader("www-authenticate", 'Basic realm="GitHub"');
      refuse(401, "Invalid username or token.");
    } else if (!allows(token, "contents", access)) {
      refuse(403, "Write access to repository not granted.");
    } else {
      // A client that is killed mid-request, or outlives its test, leaves nobody to answer.
      await answer(request, access === "read").then(
        (output) => sendCgi(response, output),
        () => response.destroy(),
      );
    }
  });

  /** Replaces the branch's rule. Only a deploy key can bypass one, and only if the rule says so. */
  const protect = (branch: string, { admitsDeployKeys = false } = {}) => {
    const exception = admitsDeployKeys ? " except deploy keys" : "";
    rules.set(branch, `refs/heads/${branch}${exception}\n`);
    writeFile(bare, "protected-refs", [...rules.values()].join(""));
  };
  return { url, protect };
}

function readPassword(authorization = "") {
  const encoded = /^basic (\S+)$/i.exec(authorization)?.[1] ?? "";
  const decoded = Buffer.from(encoded, "base64").toString();
  return /^x-access-token:(.+)$/.exec(decoded)?.[1] ?? "";
}

function sendCgi(response: ServerResponse, output: Buffer) {
  const end = output.indexOf("\r\n\r\n");
  const head = output.toString("latin1", 0, end);
  for (const [, name = "", value = ""] of head.matchAll(/^(.+?): (.*)$/gm)) {
    if (name === "Status") {
      response.statusCode = Number.parseInt(value);
    } else {
      response.setHeader(name, value);
    }
  }
  response.end(output.subarray(end + 4));
}
