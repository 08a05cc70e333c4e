import { scoreCandidates } from "#serving/replies/reward.ts";
import type { RewardModel } from "#spec/settings/reward-schema.ts";
import { type Finding, failed, ok, warning } from "./finding.ts";
import { GREETING, REPLIES } from "./sample-conversation.ts";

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
    "Check that the server runs a reward model, and that formatter matches the model's training format.";
  if (friendly === senseless) {
    yield failed("The model gives different replies the same score.", fix);
  } else if (friendly < senseless) {
    yield warning("The model ranks nonsense above a sensible reply.", fix);
  } else {
    yield ok("The model ranks a sensible reply above nonsense.");
  }
}
