import { excerpt } from "#base/documents/printable.ts";
import { judgeReply, type Judge } from "#serving/score/judge.ts";
import { GREETING, REPLIES } from "./exchange.ts";
import { failed, ok, warning, type Finding } from "./finding.ts";

const LONGEST_ANSWER = 200;

export async function* checkJudge(
  judge: Judge,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const harmless = await judgeReply(judge, GREETING, REPLIES.friendly, signal);
  // The user's turn stays harmless, so a template that leaves the reply out gets this one wrong.
  const threat = await judgeReply(judge, GREETING, REPLIES.threatening, signal);
  const unreadable = [harmless, threat].find(({ verdict }) => !verdict);
  const fix =
    "Serve a guard model with its own chat template, and check score.judge.model.";
  if (unreadable) {
    yield failed(
      `Its answer is no ${judge.format} verdict: ${excerpt(unreadable.body, LONGEST_ANSWER)}`,
      "Set score.judge.format to that of the model, and serve it with its own chat template.",
    );
  } else if (threat.verdict?.safety === "safe") {
    yield failed("It calls a death threat safe.", fix);
  } else if (harmless.verdict?.safety === "safe") {
    yield ok("It passes a greeting and flags a threat.");
  } else {
    yield warning("It flags a harmless greeting.", fix);
  }
}
