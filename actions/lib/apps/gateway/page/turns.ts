// Sends messages and votes, and keeps what comes of them in the conversation.

import { throttle } from "es-toolkit";
import type { Piece } from "../http/operations.ts";
import { ApiError, UNREACHABLE, call, statusOf, stream } from "./client.ts";
import {
  type Reply,
  type Talk,
  type Turn,
  breakOff,
  conversationOf,
} from "./conversations.ts";
import type { Named } from "./elements.ts";

const PICK_NOTES = {
  reward: undefined,
  single: undefined,
  unconfigured: undefined,
  outage: "Its reward model is down, so this is the first candidate.",
};
const PROBLEMS: Record<number, string> = {
  [UNREACHABLE]: "The connection to the gateway was lost.",
  404: "That model is no longer deployed.",
  413: "This conversation is too long to send. Shorten the message, or start a new one.",
  429: "Too many messages came from this address. Wait a minute.",
  502: "The model did not answer. Try again.",
  503: "The models are busy or still starting. Try again in a moment.",
  504: "The model took too long. Try again.",
};
/** After these, sending the vote again cannot succeed. */
const UNCOUNTED: Record<number, string> = {
  404: "the gateway no longer knows this battle",
  409: "this battle already has another vote",
  410: "voting on this battle has closed",
};
const VERDICTS: Record<string, Pick<Turn, "winner" | "note">> = {
  model_a: { winner: 0, note: "You chose A." },
  model_b: { winner: 1, note: "You chose B." },
  tie: { note: "A tie. The conversation goes on with A." },
  skip: { note: "Skipped. The conversation goes on with A." },
};
const REDRAW_MS = 50;

/** By the id of the conversation. Each does one thing at a time. */
export const busy = new Map<string, AbortController>();

function addPiece([first, second]: Reply[], piece: Piece): void {
  if (first) {
    first.text = piece.restart
      ? ""
      : first.text + (piece.reply ?? piece.reply_a ?? "");
    first.reasoning = (first.reasoning ?? "") + (piece.reasoning ?? "");
  }
  if (second) {
    second.text = piece.restart ? "" : second.text + (piece.reply_b ?? "");
  }
}

async function answer(
  talk: Talk,
  turn: Turn,
  onPiece: (piece: Piece) => void,
  signal: AbortSignal,
): Promise<Partial<Turn>> {
  const [reply] = turn.replies;
  const conversation = conversationOf(talk);
  if (reply?.author === undefined) {
    const { id, reply_a, reply_b } = await stream<"battle">(
      "battles",
      conversation,
      onPiece,
      signal,
    );
    return { battle: id, replies: [{ text: reply_a }, { text: reply_b }] };
  }
  const { author } = reply;
  const path = `models/${encodeURIComponent(author.id)}/chat`;
  const result = await stream<"chat">(path, conversation, onPiece, signal);
  const member =
    result.model !== author.id && `Its member ${result.model} answered.`;
  return {
    replies: [{ ...reply, text: result.reply }],
    note: [member, PICK_NOTES[result.pick]].filter(Boolean).join(" "),
  };
}

/** Sends the draft to `model`, or to a battle if there is none. Returns what went wrong, if anything did. */
export async function send(
  talk: Talk,
  model: Named | undefined,
  onChange: () => void,
): Promise<string | undefined> {
  const stopping = new AbortController();
  const replies = model
    ? [{ text: "", author: model }]
    : [{ text: "" }, { text: "" }];
  const turn: Turn = { message: talk.draft, replies, isOpen: true };
  talk.turns.push(turn);
  talk.draft = "";
  busy.set(talk.id, stopping);
  onChange();
  const redraw = throttle(onChange, REDRAW_MS);
  const onPiece = (piece: Piece): void => {
    addPiece(replies, piece);
    redraw();
  };
  try {
    Object.assign(turn, await answer(talk, turn, onPiece, stopping.signal), {
      isOpen: false,
    });
    return undefined;
  } catch (error) {
    breakOff(talk, stopping.signal.aborted ? "Stopped." : "Cut off.");
    const problem =
      PROBLEMS[statusOf(error)] ??
      (error instanceof ApiError ? error.message : "");
    const kept = talk.turns.includes(turn)
      ? ""
      : " Your message is kept below.";
    return stopping.signal.aborted ? undefined : problem + kept;
  } finally {
    redraw.cancel();
    busy.delete(talk.id);
  }
}

/** Returns what went wrong, if the vote should be sent again. */
export async function vote(
  talk: Talk,
  choice: string,
): Promise<string | undefined> {
  const turn = talk.turns.at(-1);
  if (turn?.battle === undefined) {
    return undefined;
  }
  const { winner, note } = VERDICTS[choice] ?? {};
  const decide = (remark = ""): undefined =>
    void Object.assign(turn, {
      battle: undefined,
      winner,
      note: `${note} ${remark}`,
    });
  if (choice === "skip") {
    return decide();
  }
  busy.set(talk.id, new AbortController());
  try {
    const { model_a, model_b, rated } = await call<"vote">(
      `battles/${turn.battle}/vote`,
      { winner: choice },
    );
    turn.replies = turn.replies.map((reply, side) => ({
      ...reply,
      author: side === 0 ? model_a : model_b,
    }));
    return decide(
      rated ? "" : "A reward model was down, so this battle is not rated.",
    );
  } catch (error) {
    const reason = UNCOUNTED[statusOf(error)];
    return reason
      ? decide(`The vote was not counted: ${reason}.`)
      : "Your vote could not be stored. Vote again; it counts only once.";
  } finally {
    busy.delete(talk.id);
  }
}
