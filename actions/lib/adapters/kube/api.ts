import type { IncomingMessage } from "node:http";
import { type RequestOptions, request } from "node:https";
import { text } from "node:stream/consumers";
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import * as z from "zod";
import { withDeadline } from "#base/deadline.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import { rememberSecret } from "#base/documents/secrets.ts";
import { PlatformError, TransientError, messageOf } from "#base/errors.ts";
import type { Renewing } from "#base/renewing.ts";
import { retry } from "#base/retry.ts";

const REQUEST_TIMEOUT_MS = 20_000;
const ACCESS_FIX =
  "Check the kubeconfig, and the cluster's context in paddock.yaml.";
/** The server returns 500 for an unknown field, but that error is not transient. */
const UNKNOWN_FIELD =
  /failed to create typed patch object|field not declared in schema/;

/** The API server's own error, or one that it passes on from the gateway. */
const statusSchema = z.union([
  z.object({ message: z.string() }),
  z
    .object({ error: z.object({ message: z.string() }) })
    .transform(({ error }) => error),
]);

export interface KubeAccess {
  /** A kubeconfig's text. If undefined, KUBECONFIG, ~/.kube/config or the pod's service account is used. */
  kubeconfig: string | undefined;
  context: string | undefined;
  /** A job's OIDC token. It replaces the kubeconfig's user. */
  idToken?: Renewing<string>;
}

export interface KubeRequest {
  /** Completes "Could not …" in an error, for example "list pods". */
  action: string;
  path: string;
  method?: "POST" | "PATCH" | "DELETE";
  body?: object;
  headers?: Record<string, string>;
  /** HTTP statuses that mean the object does not exist. They are not errors. */
  absentOn?: readonly number[];
}

function loadConfig({ kubeconfig, context, idToken }: KubeAccess): {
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
      fix: "Check that kubectl accepts it. KUBECONFIG_TEXT must hold the file's text, not base64.",
    });
  }
  config.setCurrentContext(context ?? config.getCurrentContext());
  const cluster = config.getCurrentCluster();
  // Without a kubeconfig, the library falls back to http://localhost:8080.
  if (!cluster?.server.startsWith("https://")) {
    const which =
      context === undefined ? "current context" : `context ${context}`;
    throw new PlatformError(
      `No kubeconfig has a ${which} with an https server.`,
      { fix: ACCESS_FIX },
    );
  }
  rememberSecret(config.getCurrentUser()?.token);
  if (idToken !== undefined) {
    // The server would prefer the user's certificate to the token, and the user's login plugin may be missing.
    config.loadFromClusterAndUser(cluster, { name: "oidc" });
  }
  return { config, server: cluster.server.replace(/\/+$/, "") };
}

function refusalFix(status: number, message: string, isOidc: boolean): string {
  if (isOidc) {
    return status === 401
      ? "Compare the API server's configuration with cluster/oidc/authentication.yaml and the cluster's oidc_audience. The job must run in the environment paddock."
      : "Apply cluster/rbac.yaml and cluster/oidc/rbac.yaml. The job must run on the default branch.";
  }
  return message.includes("system:serviceaccount:paddock-runners:")
    ? "A runner has no rights of its own. Set the secret KUBECONFIG_TEXT, or set the cluster's oidc_audience and give the job the permission id-token: write."
    : "Check the kubeconfig's credentials, and apply cluster/rbac.yaml.";
}

function errorOf(
  action: string,
  status: number,
  body: string,
  isOidc: boolean,
): PlatformError {
  const reason = parseJson(body, statusSchema)?.message;
  const message = `Could not ${action}: ${(reason ?? `status ${status}`).replace(/\.$/, "")}.`;
  if (status === 401 || status === 403) {
    return new PlatformError(message, {
      fix: refusalFix(status, message, isOidc),
    });
  }
  if (status === 429 || (status >= 500 && !UNKNOWN_FIELD.test(message))) {
    return new TransientError(message, {
      fix: "Check the cluster's API server.",
    });
  }
  return new PlatformError(message, {
    fix: "Check that the cluster has the namespace and KServe 0.16 or later, or set its platform to deployment.",
  });
}

/** The Kubernetes library is used only to authenticate, because its generated clients drop unknown fields. */
export class KubeApi {
  readonly #config: KubeConfig;
  readonly #server: string;
  readonly #idToken: KubeAccess["idToken"];
  readonly #signal: AbortSignal;

  constructor(access: KubeAccess, signal: AbortSignal) {
    ({ config: this.#config, server: this.#server } = loadConfig(access));
    this.#idToken = access.idToken;
    this.#signal = signal;
  }

  async #sendOnce(
    call: KubeRequest,
    token: string | undefined,
  ): Promise<{ status: number; reply: string }> {
    const { path, method, body } = call;
    const content = JSON.stringify(body) ?? "";
    const options: RequestOptions = {
      method,
      signal: withDeadline(this.#signal, REQUEST_TIMEOUT_MS),
      headers: {
        ...call.headers,
        "content-type":
          method === "PATCH"
            ? "application/apply-patch+yaml"
            : "application/json",
        "content-length": Buffer.byteLength(content),
        ...(token && { authorization: `Bearer ${token}` }),
      },
    };
    await this.#config.applyToHTTPSOptions(options);
    if (!this.#config.getCurrentCluster()?.proxyUrl) {
      // The library's agent is new for each request. Node's own keeps the connection.
      options.agent = undefined;
    }
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(this.#server + path, options, resolve)
        .on("error", reject)
        .end(content);
    });
    return { status: response.statusCode ?? 0, reply: await text(response) };
  }

  /** Returns the response body, or undefined for a status in `absentOn`. */
  send(call: KubeRequest): Promise<string | undefined> {
    return retry(async () => {
      const token = await this.#idToken?.(this.#signal);
      const { status, reply } = await this.#sendOnce(call, token).catch(
        (cause: unknown) => {
          this.#signal.throwIfAborted();
          throw new TransientError(
            `Could not ${call.action} at ${this.#server}: ${messageOf(cause)}.`,
            { fix: ACCESS_FIX, cause },
          );
        },
      );
      if (call.absentOn?.includes(status)) {
        return undefined;
      }
      if (status >= 300) {
        throw errorOf(call.action, status, reply, token !== undefined);
      }
      return reply;
    }, this.#signal);
  }

  /** Parses the JSON response. A status in `absentOn` is parsed as null. */
  async json<T>(call: KubeRequest, schema: z.ZodType<T>): Promise<T> {
    return schema.parse(JSON.parse((await this.send(call)) ?? "null"));
  }

  /** The items of a list. A status in `absentOn` gives an empty list. */
  async list<T>(call: KubeRequest, item: z.ZodType<T>): Promise<T[]> {
    const schema = z.object({ items: z.array(item) }).nullable();
    return (await this.json(call, schema))?.items ?? [];
  }
}
