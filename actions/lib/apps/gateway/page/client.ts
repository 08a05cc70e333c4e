import type { ErrorBody } from "../http-error.ts";
import type { OperationName, ResultOf } from "../operations.ts";

const TOKEN_KEY = "paddock-token";

export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

/** The token is kept until the tab is closed. */
export function saveToken(token: string): void {
  sessionStorage.setItem(TOKEN_KEY, token.replaceAll(/[^!-~]/g, ""));
}

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

async function bodyOf<T>(response: Response): Promise<T> {
  // oxlint-disable-next-line typescript/no-unsafe-return -- The server that sent this script has the same types.
  return response.json();
}

/** `path` is relative, so that a proxy may serve the page under a prefix. */
export async function call<Name extends OperationName>(
  path: string,
  body?: object,
): Promise<ResultOf<Name>> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = {
    "content-type": "application/json",
    ...(token ? { authorization: `Bearer ${token}` } : {}),
  };
  const request = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, ...request }).catch(() => {
    throw new Error(
      "The gateway cannot be reached. Check your connection, and try again.",
    );
  });
  if (response.ok) {
    return bodyOf(response);
  }
  const explanation = await bodyOf<ErrorBody>(response)
    .then(({ error }) => `${error.message} ${error.fix}`)
    .catch(() => `The gateway answered ${response.status}. Try again.`);
  throw new ApiError(response.status, explanation);
}
