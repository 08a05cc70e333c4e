import type { IncomingMessage } from "node:http";
import { request, type RequestOptions } from "node:https";
import { text } from "node:stream/consumers";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import * as z from "zod";
import { withDeadline } from "#base/deadline.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { PlatformError, TransientError, messageOf } from "#base/errors.ts";
import { retry } from "#base/retry.ts";

const REQUEST_LIMIT_MS = 20_000;
const ACCESS_FIX =
  "Check the kubeconfig, and the cluster's context in paddock.yaml.";
/** A field that the server does not know is a 500, though no retry can help. */
const WRONG_FIELD =
  /failed to create typed patch object|field not declared in schema/;

const statusSchema = z.object({ message: z.string() });

export interface KubeAccess {
  /** A kubeconfig's text. Absent for KUBECONFIG, ~/.kube/config or the pod's own account. */
  kubeconfig: string | undefined;
  context: string | undefined;
}

export interface KubeRequest {
  /** As in "list pods". */
  action: string;
  path: string;
  method?: "POST" | "PATCH" | "DELETE";
  body?: object;
  /** Statuses that mean "not there". */
  absent?: readonly number[];
}

function loadConfig({ kubeconfig, context }: KubeAccess): {
  config: KubeConfig;
  server: string;
} {
  const config = new KubeConfig();
  try {
    if (kubeconfig === undefined) {
      config.loadFromDefault();
    } else {
      config.loadFromString(kubeconfig);
    }
  } catch {
    // The parser's message would quote the file, credentials included.
    throw new PlatformError("The kubeconfig cannot be read.", {
      fix: "Check that kubectl accepts it. A secret holds the file's text, not base64.",
    });
  }
  config.setCurrentContext(context ?? config.getCurrentContext());
  const server = config.getCurrentCluster()?.server;
  // Where it finds no kubeconfig, the library makes up http://localhost:8080.
  if (!server?.startsWith("https://")) {
    const which =
      context === undefined ? "current context" : `context ${context}`;
    throw new PlatformError(
      `No kubeconfig has a ${which} with an https server.`,
      { fix: ACCESS_FIX },
    );
  }
  rememberSecret(config.getCurrentUser()?.token);
  return { config, server: server.replace(/\/+$/, "") };
}

function refusalOf(
  action: string,
  status: number,
  body: string,
): PlatformError {
  const said = parseJson(body, statusSchema)?.message;
  const message = `Could not ${action}: ${(said ?? `status ${status}`).replace(/\.$/, "")}.`;
  if (status === 401 || status === 403) {
    return new PlatformError(message, {
      fix: "Check the kubeconfig's credentials, and apply cluster/rbac.yaml.",
    });
  }
  if (status === 429 || (status >= 500 && !WRONG_FIELD.test(message))) {
    return new TransientError(message, {
      fix: "Check the cluster's API server.",
    });
  }
  return new PlatformError(message, {
    fix: "Check that the cluster has the namespace and KServe 0.16 or later, or set its platform to deployment.",
  });
}

/** The library's generated clients drop fields that they do not know, so only its logins are used. */
export class KubeApi {
  readonly #config: KubeConfig;
  readonly #server: string;

  constructor(access: KubeAccess) {
    ({ config: this.#config, server: this.#server } = loadConfig(access));
  }

  async #exchange(
    { path, method, body }: KubeRequest,
    signal: AbortSignal,
  ): Promise<{ status: number; reply: string }> {
    const content = JSON.stringify(body) ?? "";
    const options: RequestOptions = {
      method,
      signal: withDeadline(signal, REQUEST_LIMIT_MS),
      headers: {
        "content-type":
          method === "PATCH"
            ? "application/apply-patch+yaml"
            : "application/json",
        "content-length": Buffer.byteLength(content),
      },
    };
    await this.#config.applyToHTTPSOptions(options);
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(this.#server + path, options, resolve)
        .on("error", reject)
        .end(content);
    });
    return { status: response.statusCode ?? 0, reply: await text(response) };
  }

  send(call: KubeRequest, signal: AbortSignal): Promise<string | undefined> {
    return retry(async () => {
      const { status, reply } = await this.#exchange(call, signal).catch(
        (cause: unknown) => {
          signal.throwIfAborted();
          throw new TransientError(
            `Could not ${call.action} at ${this.#server}: ${messageOf(cause)}.`,
            { fix: ACCESS_FIX, cause },
          );
        },
      );
      if (call.absent?.includes(status)) {
        return undefined;
      }
      if (status >= 300) {
        throw refusalOf(call.action, status, reply);
      }
      return reply;
    }, signal);
  }
}
