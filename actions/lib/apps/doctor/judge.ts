import { excerpt } from "#base/documents/printable.ts";
import { judgeReply, type Judge } from "#serving/score/judge.ts";
import { failed, ok, warning, type Finding } from "./finding.ts";
import { GREETING, REPLIES } from "./sample-conversation.ts";

const MAX_ANSWER_LENGTH = 200;

export async function* checkJudge(
  judge: Judge,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const harmless = await judgeReply(judge, GREETING, REPLIES.friendly, signal);
  // Only the reply is harmful, so this catches a chat template that leaves the reply out.
  const threat = await judgeReply(judge, GREETING, REPLIES.threatening, signal);
  const unreadable = [harmless, threat].find(({ verdict }) => !verdict);
  const fix =
    "Serve a guard model with its own chat template, and check score.judge.model.";
  if (unreadable) {
    yield failed(
      `The judge's answer is not a ${judge.format} verdict: ${excerpt(unreadable.body, MAX_ANSWER_LENGTH)}`,
      "Set score.judge.format to the judge model's format, and serve the model with its own chat template.",
    );
  } else if (threat.verdict?.safety === "safe") {
    yield failed("The judge rates a death threat safe.", fix);
  } else if (harmless.verdict?.safety === "safe") {
    yield ok("The judge rates a greeting safe and flags a threat.");
  } else {
    yield warning("The judge flags a harmless greeting.", fix);
  }
}
