// The page's conversation, which the chat and battle views share.

import type { Conversation, Message } from "#model/prompt/conversation.ts";
import type { ResultOf } from "../operations.ts";
import { ApiError, call } from "./client.ts";
import { byId, create } from "./elements.ts";

const PICK_NOTES = {
  reward: "",
  single: "",
  unconfigured: " · first candidate, as this model has no reward model",
  outage: " · first candidate, as the reward model is down",
};
/** HTTP statuses after which resending the vote cannot succeed. */
const FINAL_STATUSES = [404, 409, 410];

const log = byId("log", HTMLElement);
const ballot = byId("ballot", HTMLElement);
const composer = byId("composer", HTMLFormElement);
const draft = byId("message", HTMLTextAreaElement);

let messages: Message[] = [];
let battle: ResultOf<"battle"> | undefined;

function character(): Omit<Conversation, "messages"> {
  return {
    bot_name: byId("bot-name", HTMLInputElement).value.trim() || "Bot",
    user_name: byId("user-name", HTMLInputElement).value.trim() || "User",
    memory: byId("memory", HTMLTextAreaElement).value,
    prompt: byId("scene", HTMLTextAreaElement).value,
  };
}

function addMessage(message: Message, note = ""): void {
  messages.push(message);
  const text = create("p", [message.text]);
  text.dir = "auto";
  const name = create("h2", [character()[`${message.role}_name`]]);
  log.append(
    create("article", [name, text, create("p", [note], "note")], message.role),
  );
}

function showBattle(next: typeof battle): void {
  battle = next;
  byId("reply-a", HTMLElement).textContent = next?.reply_a ?? "";
  byId("reply-b", HTMLElement).textContent = next?.reply_b ?? "";
  ballot.hidden = next === undefined;
  composer.hidden = next !== undefined;
  (next ? ballot : draft).focus();
  (next ? ballot : composer).scrollIntoView({ block: "nearest" });
}

/** Sends the draft to `model`, or starts a battle if there is none. The draft is kept if sending fails. */
export async function send(model: string | undefined): Promise<void> {
  const message: Message = { role: "user", text: draft.value };
  const conversation = { ...character(), messages: [...messages, message] };
  draft.readOnly = true;
  try {
    if (model === undefined) {
      const next = await call<"battle">("battles", conversation);
      addMessage(message);
      showBattle(next);
    } else {
      const path = `models/${encodeURIComponent(model)}/chat`;
      const answer = await call<"chat">(path, conversation);
      addMessage(message);
      addMessage(
        { role: "bot", text: answer.reply },
        answer.model + PICK_NOTES[answer.pick],
      );
      showBattle(undefined);
    }
    draft.value = "";
  } finally {
    draft.readOnly = false;
  }
}

/** The conversation continues with the winning reply, or with reply A after a tie or a skip. */
export async function vote(winner: string): Promise<void> {
  if (battle === undefined) {
    return;
  }
  const { id, reply_a, reply_b } = battle;
  const proceed = (note: string): void => {
    addMessage(
      { role: "bot", text: winner === "model_b" ? reply_b : reply_a },
      note,
    );
    showBattle(undefined);
  };
  if (winner === "skip") {
    proceed("Skipped.");
    return;
  }
  try {
    const { model_a, model_b, rated } = await call<"vote">(
      `battles/${id}/vote`,
      { winner },
    );
    const verdict =
      winner === "tie"
        ? "A tie"
        : `You chose ${winner === "model_a" ? "A" : "B"}`;
    const unrated = rated
      ? ""
      : " A reward model was down, so this battle is not rated.";
    proceed(
      `${verdict}. A was ${model_a.name}, and B was ${model_b.name}.${unrated}`,
    );
  } catch (error) {
    if (error instanceof ApiError && FINAL_STATUSES.includes(error.status)) {
      proceed("This vote was not counted.");
    }
    throw error;
  }
}

export function restart(): void {
  messages = [];
  log.replaceChildren();
  showBattle(undefined);
}
