export const REQUESTS = ["retry", "redeploy", "resubmit"] as const;

/** What a person dispatches, beside what the files say. */
export interface Request {
  type: (typeof REQUESTS)[number];
  /** Ids, or paths of files. */
  targets: readonly string[];
}
