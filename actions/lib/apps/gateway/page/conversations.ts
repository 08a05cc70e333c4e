// The conversations, which only this browser keeps.

import type { Conversation } from "#model/prompt/conversation.ts";
import { parseOwn } from "./client.ts";
import type { Named } from "./elements.ts";

/** Each conversation has a key of its own, so that tabs do not overwrite each other's. */
const PREFIX = "paddock-conversation-";
const CURRENT_KEY = "paddock-current";

export interface Reply {
  text: string;
  reasoning?: string;
  /** Unknown in a battle until the vote. */
  author?: Named;
}

/** A message, and its one reply or the two of a battle. */
export interface Turn {
  message: string;
  replies: Reply[];
  isOpen: boolean;
  /** Its reply broke off, so it is left out of what a model is sent. */
  isCut?: boolean;
  /** A vote that got no answer, and may have been counted. */
  unanswered?: string;
  /** The id of a battle that awaits its vote. */
  battle?: string;
  /** The index of the reply that won. The conversation goes on with that one, or else with the first. */
  winner?: number;
  note?: string;
}

export type Character = Omit<Conversation, "messages">;

export interface Talk {
  id: string;
  begunMs: number;
  character: Character;
  /** The model that the user chose for chats. */
  model?: Named;
  turns: Turn[];
  draft: string;
}

export const talks = new Map<string, Talk>();

/** What this tab last read or wrote, by key. */
const known = new Map<string, string>();

/** Stored apart, so that a reply that streams in one tab does not overwrite what is typed in another. */
function partsOf({
  id,
  turns,
  ...typed
}: Talk): [key: string, value: object][] {
  return [
    [`${PREFIX}${id}/said`, { turns }],
    [`${PREFIX}${id}/typed`, typed],
  ];
}

/** Takes in what is stored under a key, except the turns that `isBusy` says this tab is adding to. */
export function load(key: string, isBusy = (_id: string) => false): void {
  const [id = "", part] = key.slice(PREFIX.length).split("/");
  if (!key.startsWith(PREFIX) || (part === "said" && isBusy(id))) {
    return;
  }
  const text = localStorage.getItem(key);
  known.set(key, text ?? "");
  if (text === null) {
    talks.delete(id);
  } else {
    Object.assign(
      talks.get(id) ?? begin(undefined, id),
      parseOwn<object>(text),
    );
  }
}

export function newestFirst(): Talk[] {
  return [...talks.values()].toSorted((a, b) => b.begunMs - a.begunMs);
}

export function select({ id }: Talk): void {
  sessionStorage.setItem(CURRENT_KEY, id);
}

/** Keeps the character and the model of an earlier conversation. */
export function begin(
  earlier?: Talk,
  id = crypto.getRandomValues(new Uint32Array(2)).join("-"),
): Talk {
  const blank = { bot_name: "", user_name: "", memory: "", prompt: "" };
  const talk = {
    id,
    begunMs: Date.now(),
    character: { ...blank, ...earlier?.character },
    model: earlier?.model,
    turns: [],
    draft: "",
  };
  talks.set(talk.id, talk);
  return talk;
}

export function current(): Talk {
  const id = sessionStorage.getItem(CURRENT_KEY) ?? "";
  const talk = talks.get(id) ?? newestFirst()[0] ?? begin();
  select(talk);
  return talk;
}

/** False if the browser's storage is full. */
export function save(talk: Talk): boolean {
  try {
    for (const [key, value] of talks.has(talk.id) ? partsOf(talk) : []) {
      const text = JSON.stringify(value);
      if (text !== known.get(key)) {
        localStorage.setItem(key, text);
        known.set(key, text);
      }
    }
    return true;
  } catch {
    return false;
  }
}

export function remove(talk: Talk): void {
  talks.delete(talk.id);
  partsOf(talk).forEach(([key]) => localStorage.removeItem(key));
}

/** Closes a turn whose replies will not come. If none had begun, its message goes back into the draft. */
export function breakOff(talk: Talk, isStopped = false): void {
  const turn = talk.turns.at(-1);
  if (!turn?.isOpen) {
    return;
  }
  if (turn.replies.some(({ text, reasoning }) => text || reasoning)) {
    turn.isOpen = false;
    turn.isCut = !isStopped || !turn.replies[0]?.text;
    turn.note = `${isStopped ? "Stopped." : "Cut off."}${turn.isCut ? " The conversation goes on without this." : ""}`;
  } else {
    talk.turns.pop();
    talk.draft = [turn.message, talk.draft].filter(Boolean).join("\n");
  }
}

export function conversationOf({ character, turns }: Talk): Conversation {
  return {
    ...character,
    bot_name: character.bot_name.trim() || "Bot",
    user_name: character.user_name.trim() || "User",
    messages: turns
      .filter(({ isCut }) => !isCut)
      .flatMap(({ message, replies, isOpen, winner = 0 }) => [
        { role: "user", text: message },
        ...(isOpen
          ? []
          : [{ role: "bot", text: replies[winner]?.text ?? "" } as const]),
      ]),
  };
}
