// Draws the turns of a conversation.

import type { Reply, Turn } from "./conversations.ts";
import { create, nameTags, span, update } from "./elements.ts";
import { formatted } from "./markdown.ts";

const drawn = new WeakMap<Element, string>();

function replyOf(
  { text, reasoning, author }: Reply,
  side: number,
  turn: Turn,
): HTMLElement {
  const letter = turn.replies.length > 1 && "AB".charAt(side);
  const heading = create("h3", [
    letter && span("letter", letter),
    ...(author ? nameTags(author) : [span("name", "Anonymous")]),
    turn.winner === side && span("badge", "Your choice"),
  ]);
  const thinking = create(
    "details",
    [
      create("summary", ["Thinking"]),
      create("p", [reasoning], { className: "verbatim" }),
    ],
    text === "" ? { open: true } : { className: "answered" },
  );
  const empty = turn.isOpen
    ? create("p", [], { className: "waiting" })
    : create("p", ["No text came."], { className: "note" });
  return create(
    "article",
    [
      heading,
      reasoning && thinking,
      text ? formatted(text) : empty,
      create("p", [text], { className: "raw verbatim", dir: "auto" }),
    ],
    {
      className: turn.winner === side ? "reply won" : "reply",
    },
  );
}

function turnOf(turn: Turn): HTMLElement {
  const replies = turn.replies.map((reply, side) => replyOf(reply, side, turn));
  return create(
    "div",
    [
      create("p", [turn.message], {
        className: "message verbatim",
        dir: "auto",
      }),
      create("div", replies, { className: "pair" }),
      turn.note && create("p", [turn.note], { className: "note" }),
    ],
    { className: "turn", ariaBusy: String(turn.isOpen) },
  );
}

/** Parses the Markdown only of the turns that have changed. */
export function drawLog(log: HTMLElement, turns: readonly Turn[]): void {
  const elements = [...log.children];
  for (const [index, turn] of turns.entries()) {
    const [old, content] = [elements[index], JSON.stringify(turn)];
    const element = old ?? log.appendChild(create("div", []));
    if (drawn.get(element) !== content) {
      drawn.set(element, content);
      update(element, turnOf(turn), false);
    }
  }
  elements.slice(turns.length).forEach((element) => element.remove());
}
