import * as z from "zod";
import { verdictSchema } from "./verdict.ts";

/** What a checkpoint keeps of a draw. */
export const settledSchema = z.discriminatedUnion("kind", [
  z.object({ kind: z.literal("empty") }),
  verdictSchema.extend({
    kind: z.literal("judged"),
    unranked: z.boolean(),
    /** The name that the judge's server gave. */
    judge: z.string().optional(),
    /** Only where it was flagged. */
    reply: z.string().optional(),
  }),
]);

export type Settled = z.infer<typeof settledSchema>;
export type Judged = Extract<Settled, { kind: "judged" }>;

/** A draw that a later run repeats. */
export interface Lost {
  kind: "failed" | "unreadable";
  message: string;
  fix: string;
  /** What the server said. It may quote a reply, so it goes only to the store. */
  answer: string | undefined;
}

export type Outcome = Settled | Lost;

export function isLost(outcome: Outcome): outcome is Lost {
  return outcome.kind === "failed" || outcome.kind === "unreadable";
}
