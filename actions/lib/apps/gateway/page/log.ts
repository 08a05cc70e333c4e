// Draws the turns of a conversation.

import type { Reply, Turn } from "./conversations.ts";
import { create } from "./elements.ts";
import { formatted } from "./markdown.ts";

const drawn = new WeakMap<Element, string>();

function replyOf(
  { text, reasoning, author }: Reply,
  side: number,
  turn: Turn,
): HTMLElement {
  const letter = turn.replies.length > 1 && "AB".charAt(side);
  const heading = create("h3", [
    letter && create("span", [letter], { className: "letter" }),
    create("span", [author?.name ?? "Anonymous"]),
    author &&
      author.id !== author.name &&
      create("span", [author.id], { className: "id" }),
    turn.winner === side &&
      create("span", ["Your choice"], { className: "badge" }),
  ]);
  const thinking = create(
    "details",
    [
      create("summary", ["Thinking"]),
      create("p", [reasoning], { className: "verbatim" }),
    ],
    { open: text === "" },
  );
  const empty = turn.isOpen
    ? create("p", [], { className: "waiting" })
    : create("p", ["No text came."], { className: "note" });
  return create(
    "article",
    [heading, reasoning && thinking, text ? formatted(text) : empty],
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

/** Leaves the turns that have not changed as they are, with any selection or focus in them. */
export function drawLog(log: HTMLElement, turns: readonly Turn[]): void {
  const elements = [...log.children];
  for (const [index, turn] of turns.entries()) {
    const [old, content] = [elements[index], JSON.stringify(turn)];
    if (old === undefined || drawn.get(old) !== content) {
      const element = turnOf(turn);
      drawn.set(element, content);
      log.insertBefore(element, old ?? null);
      old?.remove();
    }
  }
  elements.slice(turns.length).forEach((element) => element.remove());
}
