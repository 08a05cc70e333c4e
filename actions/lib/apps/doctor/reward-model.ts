import { scoreCandidates } from "#serving/replies/reward.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";
import { GREETING, REPLIES } from "./exchange.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";

export async function* checkRewardModel(
  model: RewardModel,
  signal: AbortSignal,
): AsyncGenerator<Finding> {
  const [friendly = 0, senseless = 0] = await scoreCandidates(
    model,
    GREETING,
    [REPLIES.friendly, REPLIES.senseless],
    signal,
  );
  const fix =
    "Check that the server has a reward model, and that formatter is the one it was trained with.";
  if (friendly === senseless) {
    yield failed("It gives two different candidates the same score.", fix);
  } else if (friendly < senseless) {
    yield warning("It ranks nonsense above a fitting reply.", fix);
  } else {
    yield ok("It ranks a fitting reply above nonsense.");
  }
}
