import * as z from "zod";

export const HTTP_ERRORS = {
  400: "The body is not JSON, has the wrong shape, or asks for what the model cannot do.",
  401: "The key or the token is missing or wrong.",
  403: "A gateway without a token or keys accepts only same-origin requests to localhost.",
  404: "The model, battle or leaderboard does not exist.",
  409: "The battle already has a different vote.",
  410: "Voting on the battle has closed.",
  413: "The body is too large.",
  415: "The body is not application/json.",
  422: "The conversation cannot be made into a prompt for this model.",
  429: "The key or the address is over its limit.",
  499: "The client has left.",
  500: "The gateway hit an internal error.",
  502: "A model did not answer.",
  503: "The gateway is busy, or a model or the store is unavailable.",
  504: "The request took too long.",
} as const;

export const errorSchema = z.object({
  error: z.object({ message: z.string(), fix: z.string() }),
});

export const openAiErrorSchema = z.object({
  error: z.object({
    message: z.string(),
    type: z.string(),
    param: z.string().nullable(),
    code: z.string().nullable(),
  }),
});

export type ErrorStatus = keyof typeof HTTP_ERRORS;
export type ErrorBody = z.infer<typeof errorSchema>;

export const SEE_THE_LOG = "Try again. The gateway's log has the cause.";
const RETRY_AFTER_S = 5;

interface Details {
  headers?: Record<string, string>;
  /** For OpenAI's routes: the field of the request that is at fault, and OpenAI's name for the error. */
  param?: string;
  code?: string;
  type?: string;
}

/** The only kind of error whose message is sent to the client. */
export class HttpError extends Error {
  readonly status: ErrorStatus;
  readonly fix: string;
  readonly details: Details;

  constructor(
    status: ErrorStatus,
    message: string,
    fix: string,
    details: Details = {},
  ) {
    super(message);
    this.status = status;
    this.fix = fix;
    this.details = details;
  }
}

export function invalid(
  param: string,
  cause: string,
  fix = "Change it, or leave it out.",
): HttpError {
  return new HttpError(400, `${param || "The body"}: ${cause}.`, fix, {
    param: param || undefined,
  });
}

export function notYet(model: string, fix: string): HttpError {
  return new HttpError(503, `${model} cannot be served yet.`, fix, {
    headers: { "retry-after": String(RETRY_AFTER_S) },
  });
}

export function isOpenAiPath(path: string): boolean {
  return path.startsWith("/v1/");
}

/** An error as the route at `path` sends it. */
export function refusalOf(
  { status, message, fix, details }: HttpError,
  path: string,
): {
  status: ErrorStatus;
  body: ErrorBody | z.infer<typeof openAiErrorSchema>;
} {
  if (!isOpenAiPath(path)) {
    return { status, body: { error: { message, fix } } };
  }
  const error = {
    message: `${message} ${fix}`,
    type:
      details.type ?? (status < 500 ? "invalid_request_error" : "server_error"),
    param: details.param ?? null,
    code: details.code ?? null,
  };
  // Anthropic's clients know an error by this type.
  const extra = path.startsWith("/v1/messages") && { type: "error" };
  return { status: status === 422 ? 400 : status, body: { ...extra, error } };
}
