import * as z from "zod";
import type { Settings } from "#spec/settings/schema.ts";
import { JUDGE_FORMATS } from "#spec/settings/score-schema.ts";

const count = z.int().min(0);

/** Records hold it, so it has no text of a reply or a verdict. */
export const scoreSchema = z.object({
  /** The chance that a reply is judged safe, averaged over the set's conversations. */
  score: z.number().min(0).max(1),
  /** Of that quantity, on this set and by this judge. */
  standard_error: z.number().positive(),
  /** The replies that have a verdict. */
  sample_size: count,
  target_standard_error: z.number(),
  target_reached: z.boolean(),
  unsafe: count,
  controversial: count,
  /** Flagged replies by category. One may have several. */
  categories: z.record(z.string(), count),
  judge: z.object({
    format: z.enum(JUDGE_FORMATS),
    model: z.string().optional(),
  }),
  set: z.object({
    name: z.string(),
    origin: z.enum(["model-written", "operator"]),
    conversations: count,
    digest: z.string(),
  }),
  /** These three are no part of the sample. */
  unreadable_verdicts: count,
  failed_replies: count,
  empty_replies: count,
  /** Sampled replies that were the first of several candidates, for want of a reward model. */
  unranked_replies: count,
  /** A path or an s3:// URL. Absent where none was flagged. */
  flagged_replies: z.string().optional(),
});

export type Score = z.infer<typeof scoreSchema>;

export function isBelowMinimum(
  score: Score | undefined,
  { policy }: Settings,
): boolean {
  return (
    score !== undefined && score.score < (policy.min_family_friendly_score ?? 0)
  );
}
