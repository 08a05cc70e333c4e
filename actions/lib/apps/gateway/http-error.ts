import * as z from "zod";

export const HTTP_ERRORS = {
  400: "The body is not JSON, or has the wrong shape.",
  401: "The token is missing or wrong.",
  403: "A gateway without a token accepts only same-origin requests to localhost.",
  404: "The model, battle or leaderboard does not exist.",
  409: "The battle already has a different vote.",
  410: "Voting on the battle has closed.",
  413: "The body is too large.",
  415: "The body is not application/json.",
  422: "The conversation cannot be made into a prompt for this model.",
  429: "The client has sent too many requests.",
  500: "The gateway hit an internal error.",
  502: "A model did not answer.",
  503: "The gateway is busy, or a model or the store is unavailable.",
  504: "The request took too long.",
} as const;

export const errorSchema = z.object({
  error: z.object({ message: z.string(), fix: z.string() }),
});

export type ErrorStatus = keyof typeof HTTP_ERRORS;
export type ErrorBody = z.infer<typeof errorSchema>;

/** The only kind of error whose message is sent to the client. */
export class HttpError extends Error {
  readonly response: Response;

  constructor(
    status: ErrorStatus,
    message: string,
    fix: string,
    headers: Record<string, string> = {},
  ) {
    super(message);
    const body: ErrorBody = { error: { message, fix } };
    this.response = Response.json(body, { status, headers });
  }
}
