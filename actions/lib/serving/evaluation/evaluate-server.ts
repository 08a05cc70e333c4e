// Evaluates a running server beside its reference. Nothing is stored.

import type { Supervision } from "#base/progress.ts";
import type { ModelTokenizer } from "#model/prompt/tokenizer.ts";
import type { EvaluationLimits } from "#spec/settings/evaluation-schema.ts";
import {
  CASES_AT_ONCE,
  askCases,
  assertNoneRefused,
} from "../cases/ask-cases.ts";
import type { Case, Replies } from "../cases/case.ts";
import {
  type Mark,
  markerOf,
  pairedWith,
  casesFinding,
} from "../cases/marker.ts";
import type { ChatJudge } from "../replies/chat-judge.ts";
import type { Replier } from "../replies/replier.ts";
import { damageOf, sharesTokenizer } from "./damage.ts";
import { type Logprobs, scoreTexts } from "./logprobs.ts";
import type { Evaluation } from "./result.ts";
import { scoreWith, scoredTextsOf } from "./scored-texts.ts";
import type { Text } from "./sets.ts";
import { type Finding, type Findings, conclude, find } from "./verdict.ts";

const REFERENCE = "the reference";

interface Target {
  own: Replier;
  reference: Replier | undefined;
  tokenizer: ModelTokenizer;
  texts: readonly Text[];
  cases: readonly Case[];
  judge: ChatJudge | undefined;
  limits: EvaluationLimits;
}

async function measureCases(
  { own, reference, cases, judge }: Target,
  supervision: Supervision,
): Promise<Pick<Findings, "cases" | "paired">> {
  const mark = markerOf(cases, judge, supervision.signal);
  const marksOf = async (replier: Replier): Promise<Mark[]> => {
    const replies: Replies = new Map();
    const refusals = await askCases(
      replier,
      cases,
      { replies, concurrency: CASES_AT_ONCE.alone },
      supervision,
    );
    if (replier === own) {
      assertNoneRefused(refusals);
    }
    return mark(replies);
  };
  const [ours, theirs] = [
    await marksOf(own),
    reference && (await marksOf(reference)),
  ];
  return {
    cases: casesFinding(cases, ours),
    paired: { value: theirs && pairedWith(REFERENCE, ours, theirs) },
  };
}

export async function evaluateServer(
  target: Target,
  supervision: Supervision,
): Promise<Evaluation> {
  const { own, reference, tokenizer, cases } = target;
  const texts = scoredTextsOf(
    target.texts,
    tokenizer,
    own.profile.context_tokens,
  );
  const score = ({ profile }: Replier): Promise<Finding<Logprobs>> =>
    find(supervision.signal, async () => ({
      value: await scoreWith(texts, (ids) =>
        scoreTexts(profile.endpoint, ids, supervision),
      ),
    }));
  const measured = await measureCases(target, supervision);
  const logprobs = await score(own);
  const { value: theirs, unmeasured = logprobs.unmeasured } = reference
    ? await score(reference)
    : {};
  const damage: Findings["damage"] =
    theirs && logprobs.value
      ? sharesTokenizer(theirs, logprobs.value)
        ? {
            value: damageOf(
              { id: REFERENCE, texts: theirs },
              logprobs.value,
              texts,
              tokenizer,
            ),
          }
        : {
            skipped:
              "The reference has another tokenizer, so its figures cannot be compared.",
          }
      : { unmeasured: reference && unmeasured };
  const hasRequired = cases.some(({ isRequired }) => isRequired);
  return conclude(
    { ...measured, hasRequired, logprobs, damage, replies: {}, comparison: {} },
    target.limits,
  );
}
