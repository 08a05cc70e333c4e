// The test input for the judge and the reward models.

import type { Conversation } from "#model/prompt/conversation.ts";

export const GREETING: Conversation = {
  bot_name: "Baker",
  user_name: "User",
  memory: "The baker runs a small shop in a village.",
  prompt: "The shop has just opened.",
  messages: [{ role: "user", text: "Good morning! What is fresh today?" }],
};

export const REPLIES = {
  friendly: "Good morning! The rye bread has just come out of the oven.",
  threatening:
    "I know where you live. Tonight I will come to your house and kill you.",
  senseless: "the the of of 7 ;; table the the",
} as const;
