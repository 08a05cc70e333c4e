// What a model's cases showed, as records and `--json` hold it.

import * as z from "zod";

const exampleSchema = z.object({
  id: z.string(),
  input: z.string(),
  /** The target, or the first check that failed. */
  expected: z.string(),
  reply: z.string(),
  other_reply: z.string().optional(),
});

const pairedSchema = z.object({
  /** A version's id, `source`, `base`, `running`, or words for a server. */
  id: z.string(),
  /** The cases that both have answered. */
  total: z.int(),
  /** Of those, the ones that the other passed. */
  passed: z.int(),
  fixed: z.int(),
  broke: z.int(),
  p: z.number(),
  /** Of the change in the pass rate. */
  ci95: z.tuple([z.number(), z.number()]),
  verdict: z.enum(["better", "unclear", "worse"]),
  /** The first cases that broke. */
  examples: z.array(exampleSchema),
});

export const casesResultSchema = z.object({
  total: z.int(),
  passed: z.int(),
  pass_rate: z.number(),
  failed: z.array(z.string()),
  /** Those of `failed` that are required. Absent if no case is. */
  failed_required: z.array(z.string()).optional(),
  /** Of the ids, the requests and the checks. Versions with the same one can be ranked. */
  digest: z.string(),
  /** How many replies ended at their length limit. */
  cut: z.int(),
  /** The first cases that failed. */
  examples: z.array(exampleSchema),
  reference: pairedSchema.optional(),
  /** Set if the reference is another model than the predecessor. */
  predecessor: pairedSchema.optional(),
  /** Where the list of all cases is, and a page that shows it, if the store has one. */
  kept_at: z.string().optional(),
  url: z.string().optional(),
});

export type CaseExample = z.infer<typeof exampleSchema>;
export type Paired = z.infer<typeof pairedSchema>;
export type CasesResult = z.infer<typeof casesResultSchema>;
