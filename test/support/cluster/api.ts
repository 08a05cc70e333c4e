import { Agent, request } from "undici";
import { stringify } from "yaml";

export interface Login {
  server: string;
  /** In PEM. */
  ca: string;
  token: string;
}

export class ApiError extends Error {
  readonly status: number;

  constructor(call: string, status: number, reply: string) {
    super(`${call} was answered with ${status}: ${reply}`);
    this.status = status;
  }
}

/** Gives undefined where the call is refused with one of these statuses. */
export async function tolerate<T>(statuses: number[], call: Promise<T>) {
  try {
    return await call;
  } catch (error) {
    if (error instanceof ApiError && statuses.includes(error.status)) {
      return undefined;
    }
    throw error;
  }
}

export type Api = ReturnType<typeof connect>;

/** Plain requests to kube-apiserver. */
export function connect({ server, ca, token }: Login) {
  const dispatcher = new Agent({ connect: { ca }, headersTimeout: 30_000 });

  async function send(
    method: string,
    path: string,
    { body = "", headers = {} } = {},
  ) {
    const response = await request(server + path, {
      method,
      body,
      dispatcher,
      headers: { authorization: `Bearer ${token}`, ...headers },
    });
    const reply = await response.body.text();
    if (response.statusCode >= 300) {
      throw new ApiError(`${method} ${path}`, response.statusCode, reply);
    }
    return reply;
  }

  async function write(
    method: string,
    path: string,
    type: string,
    value: object | string,
  ) {
    const body = typeof value === "string" ? value : JSON.stringify(value);
    const headers = { "content-type": `application/${type}` };
    return JSON.parse(await send(method, path, { body, headers }));
  }

  return {
    text: (path: string, headers = {}) => send("GET", path, { headers }),
    get: async (path: string) => JSON.parse(await send("GET", path)),
    /** Calls back at each change under a path, until the connection is closed. */
    async watch(path: string, onChange: () => void) {
      const { body } = await request(`${server}${path}?watch=true`, {
        dispatcher,
        bodyTimeout: 0,
        headers: { authorization: `Bearer ${token}` },
      });
      body.on("data", onChange).on("error", () => {});
    },
    create: (path: string, object: object) =>
      write("POST", path, "json", object),
    patch: (path: string, mergePatch: object) =>
      write("PATCH", path, "merge-patch+json", mergePatch),
    apply: (path: string, objectOrYaml: object | string, manager: string) =>
      write(
        "PATCH",
        `${path}?fieldManager=${manager}&force=true`,
        "apply-patch+yaml",
        objectOrYaml,
      ),
    async remove(path: string) {
      await send("DELETE", path);
    },
    close: () => dispatcher.destroy(),
  };
}

export function kubeconfigFor({ server, ca, token }: Login) {
  const authority = Buffer.from(ca).toString("base64");
  return stringify({
    apiVersion: "v1",
    kind: "Config",
    "current-context": "test",
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
    users: [{ name: "test", user: { token } }],
    clusters: [
      {
        name: "test",
        cluster: { server, "certificate-authority-data": authority },
      },
    ],
  });
}
