import * as z from "zod";
import { verdictSchema } from "./verdict.ts";

/** The outcome of a completed sample, as stored in a checkpoint. */
export const completedSchema = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("empty") }),
  verdictSchema.extend({
    kind: z.literal("judged"),
    unranked: z.boolean(),
    /** The model name that the judge's server reported. */
    judge: z.string().optional(),
    /** Kept only if the reply was flagged. */
    reply: z.string().optional(),
  }),
]);

export type Completed = z.infer<typeof completedSchema>;
export type Judged = Extract<Completed, { kind: "judged" }>;

/** A sample that got no reply or no readable verdict. A later run repeats it. */
export interface Lost {
  kind: "failed" | "unreadable";
  message: string;
  fix: string;
  /** The server's response. It may quote a reply, so it is written only to the store. */
  answer: string | undefined;
}

export type Outcome = Completed | Lost;

export function isLost(outcome: Outcome): outcome is Lost {
  return outcome.kind === "failed" || outcome.kind === "unreadable";
}
