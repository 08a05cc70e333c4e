import type { PairJudge } from "#serving/evaluation/judge.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";
import { GREETING, REPLIES } from "./sample-conversation.ts";

export async function* checkPairJudge(
  judge: PairJudge,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const verdicts = await judge.verdicts(
    GREETING,
    [REPLIES.friendly, REPLIES.senseless],
    signal,
  );
  const fix =
    "Set evaluation.judge to a larger model that follows instructions.";
  if (verdicts.includes(undefined)) {
    yield failed("The judge's answer has no verdict.", fix);
  } else if (verdicts.every((share) => share === 1)) {
    yield ok("The judge prefers a sensible reply to nonsense.");
  } else {
    yield warning(
      "The judge does not always prefer a sensible reply to nonsense.",
      fix,
    );
  }
}
