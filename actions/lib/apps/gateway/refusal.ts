export const REFUSALS = {
  400: "The body is no JSON, or has the wrong shape.",
  401: "The token is missing or wrong.",
  403: "Without a token, only this machine's own pages and programs are served.",
  404: "There is no such thing.",
  409: "The battle already has another vote.",
  410: "The battle no longer takes votes.",
  413: "The body is too large.",
  415: "The body is not application/json.",
  422: "The conversation cannot be made into a prompt for this model.",
  429: "The client has sent too many requests.",
  500: "The gateway has failed.",
  502: "A model did not answer.",
  503: "The gateway is busy, or lacks something that it needs.",
  504: "The request took too long.",
} as const;

export type RefusalStatus = keyof typeof REFUSALS;

/** The only kind of failure whose text reaches a client. */
export class Refusal extends Error {
  readonly status: RefusalStatus;
  readonly fix: string;
  readonly headers: Record<string, string>;

  constructor(
    status: RefusalStatus,
    message: string,
    fix: string,
    headers: Record<string, string> = {},
  ) {
    super(message);
    this.status = status;
    this.fix = fix;
    this.headers = headers;
  }
}
