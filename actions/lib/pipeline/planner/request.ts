export const REQUESTS = ["retry", "redeploy", "resubmit", "evaluate"] as const;

/** A manual request, made by dispatching a run instead of editing a file. */
export interface Request {
  type: (typeof REQUESTS)[number];
  /** Version ids, or paths of submission files. */
  targets: readonly string[];
}
