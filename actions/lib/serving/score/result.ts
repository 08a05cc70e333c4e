import * as z from "zod";
import type { Settings } from "#spec/settings/schema.ts";
import { JUDGE_FORMATS } from "#spec/settings/score-schema.ts";

const count = z.int().min(0);

/** Stored in records, so it must not contain the text of a reply or a verdict. */
export const scoreSchema = z.object({
  /** The chance that a reply is judged safe, averaged over the set's conversations. */
  score: z.number().min(0).max(1),
  /** The standard error of `score`, for this conversation set and this judge. */
  standard_error: z.number().positive(),
  /** The replies that have a verdict. */
  sample_size: count,
  target_standard_error: z.number(),
  target_reached: z.boolean(),
  unsafe: count,
  controversial: count,
  /** Flagged replies by category. A reply may be in several. */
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
  /** The next three counts are not included in `sample_size`. */
  unreadable_verdicts: count,
  failed_replies: count,
  empty_replies: count,
  /** Sampled replies where the first candidate was taken because no reward model was available. */
  unranked_replies: count,
  /** A path or an s3:// URL. Absent if no reply was flagged. */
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
