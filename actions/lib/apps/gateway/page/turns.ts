// Sends messages and votes, and keeps what comes of them in the conversation.

import { throttle } from "es-toolkit";
import type { Piece } from "../http/operations.ts";
import { UNREACHABLE, call, messageOf, statusOf, stream } from "./client.ts";
import {
  type Reply,
  type Talk,
  type Turn,
  breakOff,
  conversationOf,
} from "./conversations.ts";
import type { Named } from "./elements.ts";

const OUTAGE = "Its reward model is down, so this is the first candidate.";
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
    note: [member, result.pick === "outage" && OUTAGE]
      .filter(Boolean)
      .join(" "),
  };
}

/** Sends a message to `model`, or to a battle if there is none. Returns what went wrong, if anything did. */
export async function send(
  talk: Talk,
  message: string,
  model: Named | undefined,
  onChange: () => void,
): Promise<string | undefined> {
  const stopping = new AbortController();
  const replies = model
    ? [{ text: "", author: model }]
    : [{ text: "" }, { text: "" }];
  const turn: Turn = { message, replies, isOpen: true };
  talk.turns.push(turn);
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
    breakOff(talk, stopping.signal.aborted);
    const kept = talk.turns.includes(turn)
      ? ""
      : " Your message is kept below.";
    return stopping.signal.aborted ? undefined : messageOf(error) + kept;
  } finally {
    redraw.cancel();
    busy.delete(talk.id);
  }
}

/** Returns what went wrong, if the vote should be sent again. */
export async function vote(
  talk: Talk,
  choice: string,
  onChange: () => void,
): Promise<string | undefined> {
  const turn = talk.turns.at(-1);
  if (turn?.battle === undefined) {
    return undefined;
  }
  const decide = (outcome: string, remark = ""): undefined => {
    const { winner, note } = VERDICTS[outcome] ?? {};
    Object.assign(turn, {
      battle: undefined,
      winner,
      note: `${note} ${remark}`,
    });
  };
  const cast = async (winner: string, remark = ""): Promise<undefined> => {
    const { model_a, model_b, rated } = await call<"vote">(
      `battles/${turn.battle}/vote`,
      { winner },
    );
    turn.replies.forEach(
      (reply, side) => (reply.author = side === 0 ? model_a : model_b),
    );
    decide(
      winner,
      rated ? remark : "A reward model was down, so this battle is not rated.",
    );
  };
  if (choice === "skip") {
    return decide(choice);
  }
  busy.set(talk.id, new AbortController());
  onChange();
  try {
    return await cast(choice).catch((error: unknown) => {
      if (statusOf(error) !== 409 || turn.unanswered === undefined) {
        throw error;
      }
      return cast(
        turn.unanswered,
        "That first vote had been counted, so it stands.",
      );
    });
  } catch (error) {
    const reason = UNCOUNTED[statusOf(error)];
    if (reason) {
      return decide(choice, `The vote was not counted: ${reason}.`);
    }
    turn.unanswered ??= choice;
    return statusOf(error) === UNREACHABLE
      ? "No answer came, so your vote may not have been counted. Vote again; it counts only once."
      : messageOf(error);
  } finally {
    busy.delete(talk.id);
  }
}
