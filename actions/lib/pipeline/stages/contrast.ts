// Compares a version with the other models: its predictions, its judged replies and its cases.

import { compact } from "es-toolkit";
import type { Supervision } from "#base/progress.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import { pairedWith } from "#serving/cases/marker.ts";
import { compareReplies } from "#serving/evaluation/compare.ts";
import { damageOf } from "#serving/evaluation/damage.ts";
import type { PairJudge } from "#serving/evaluation/judge.ts";
import type { ScoredText } from "#serving/evaluation/scored-texts.ts";
import {
  type Contrast,
  type Finding,
  type Findings,
  find,
  judgedVerdict,
  nameOfOther,
} from "#serving/evaluation/verdict.ts";
import type { EvaluationLimits } from "#spec/settings/evaluation-schema.ts";
import type { MeasuredModel } from "./measured-model.ts";

const FIRST_VERSION = {
  skipped: "The file has no earlier version to compare with.",
};

/** `source` is the source or the base, and `before` the predecessor. The rest are as in `Rivals`. */
export type Others = Partial<
  Record<"source" | "named" | "before" | "sibling", Finding<MeasuredModel>>
>;

interface Contrasting {
  own: MeasuredModel;
  /** As the version's own tokenizer splits them. */
  texts: readonly ScoredText[];
  tokenizer: ModelTokenizer;
  judge: PairJudge | undefined;
  hasCases: boolean;
  supervision: Supervision;
}

/** A reference that has ended has stored all that it was asked for, so there a gap is a fault. */
function lacking({ id }: MeasuredModel, what: string): Finding<never> {
  return id === "source" || id === "base"
    ? {
        unmeasured: `The store has no measurement of the ${id} on these ${what}.`,
      }
    : {
        skipped: `${nameOfOther(id)} was not evaluated on these ${what}, and is not running, so the two cannot be compared on them.`,
      };
}

function damageAgainst(
  { value: other, ...gap }: Finding<MeasuredModel>,
  { own, texts, tokenizer, supervision }: Contrasting,
): Promise<Contrast["damage"]> {
  return find(supervision.signal, async () => {
    if (other === undefined) {
      return gap;
    }
    const [ours, theirs] = [await own.logprobs(), await other.logprobs()];
    if (!ours || !theirs) {
      return lacking(other, "texts");
    }
    if (theirs.tokens === ours.tokens) {
      return {
        value: damageOf(
          { id: other.id, ...theirs },
          ours.texts,
          texts,
          tokenizer,
        ),
      };
    }
    const cause = `The perplexity of ${nameOfOther(other.id)} cannot be compared, because it has another tokenizer, chat template or context.`;
    // The model's own source must be comparable, so there no limit may be skipped.
    return other.id === "source" ? { unmeasured: cause } : { skipped: cause };
  });
}

function judgedAgainst(
  { value: other, ...gap }: Finding<MeasuredModel>,
  { own, judge, supervision }: Contrasting,
): Promise<Contrast["comparison"]> {
  return find(supervision.signal, async () => {
    if (other === undefined || judge === undefined) {
      return judge ? gap : {};
    }
    const [ours, theirs] = [await own.answers(), await other.answers()];
    return ours && theirs
      ? {
          value: await compareReplies(
            judge,
            ours.answers,
            { id: other.id, ...theirs },
            supervision,
          ),
        }
      : lacking(other, "conversations");
  });
}

function pairedAgainst(
  { value: other, ...gap }: Finding<MeasuredModel>,
  { own, hasCases, supervision }: Contrasting,
): Promise<Contrast["paired"]> {
  return find(supervision.signal, async () => {
    if (other === undefined || !hasCases) {
      return hasCases ? gap : {};
    }
    const [ours, theirs] = [await own.marks(), await other.marks()];
    const value = pairedWith(other.id, ours.marks, theirs.marks);
    return value
      ? { value }
      : ours.marks.length > 0
        ? lacking(other, "cases")
        : {};
  });
}

/** Why min_win_rate does not apply: not against a sibling, and not against the running service, with which the version would at best tie. */
function ungated(
  found: Contrast["comparison"],
  judged: Finding<MeasuredModel> | undefined,
): { skipped?: string } {
  if (judged === undefined) {
    return FIRST_VERSION;
  }
  return judged.value?.id === "running" &&
    found.value &&
    judgedVerdict(found.value) !== "worse"
    ? {
        skipped:
          "min_win_rate applies against the running service only if the new one is worse.",
      }
    : {};
}

/** Compares with the reference, and with the predecessor as far as the cases and the operator's `floor` need. `others` are those whose cases were paired. */
export async function contrastWith(
  { source, named, before, sibling }: Others,
  floor: EvaluationLimits,
  contrasting: Contrasting,
): Promise<
  Contrast & Pick<Findings, "predecessor"> & { others: MeasuredModel[] }
> {
  const isMove = before?.value?.id === "running";
  const reference: Finding<MeasuredModel> =
    (source?.skipped && isMove ? before : source) ??
    named ??
    before ??
    FIRST_VERSION;
  const judged = named ?? before;
  const paired = await pairedAgainst(reference, contrasting);
  const damage = await damageAgainst(reference, contrasting);
  const comparison = await judgedAgainst(judged ?? sibling ?? {}, contrasting);
  const min_win_rate =
    judged === before || isMove ? undefined : floor.min_win_rate;
  const predecessor =
    before?.value && before !== reference
      ? {
          id: before.value.id,
          limits: { ...floor, min_win_rate },
          paired: await pairedAgainst(before, contrasting),
          damage:
            (floor.max_kl ?? floor.max_perplexity_ratio)
              ? await damageAgainst(before, contrasting)
              : {},
          comparison: min_win_rate
            ? await judgedAgainst(before, contrasting)
            : {},
        }
      : undefined;
  return {
    paired,
    damage,
    comparison: {
      ...comparison,
      ...(contrasting.judge && ungated(comparison, judged)),
    },
    predecessor,
    others: compact([
      paired.value && reference.value,
      predecessor?.paired.value && before?.value,
    ]),
  };
}
