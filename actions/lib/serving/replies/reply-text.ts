// Does for a reply what its engine has not: sets the thinking apart, and ends the answer at a stop word.

import { range } from "es-toolkit";
import { THINKING_MARKS } from "#model/prompt/thinking.ts";

const OPENINGS = THINKING_MARKS.map(({ opening }) => opening.trim());
const CLOSINGS = THINKING_MARKS.map(({ closing }) => closing);

export interface Reading {
  /** `open` if the prompt ends inside the thinking, and `possible` if the model may open it. */
  thinking: "open" | "possible" | "none";
  stops: readonly string[];
}

/** The text before the first of the words, and the rest. Until a word is whole, an end that may begin one counts as the rest. */
function cutAt(
  text: string,
  words: readonly string[],
  isLast: boolean,
): { before: string; rest: string; word?: string } {
  for (const start of words.length > 0 ? range(text.length) : []) {
    const word = words.find((one) => text.startsWith(one, start));
    const rest = text.slice(start);
    if (word ?? (!isLast && words.some((one) => one.startsWith(rest)))) {
      return { before: text.slice(0, start), rest, word };
    }
  }
  return { before: text, rest: "" };
}

/** One candidate's text, as it comes in pieces. */
export class ReplyText {
  readonly #reading: Reading;
  #part: "start" | "thinking" | "bridge" | "answer" | "ended";
  #held = "";

  constructor(reading: Reading) {
    this.#reading = reading;
    this.#part = reading.thinking === "none" ? "answer" : "start";
  }

  get hasStopped(): boolean {
    return this.#part === "ended";
  }

  /** The engine sets the thinking apart itself. */
  skipThinking(): void {
    this.#part = this.#part === "start" ? "bridge" : this.#part;
  }

  push(piece: string, isLast: boolean): { thought: string; answer: string } {
    const result = { thought: "", answer: "" };
    this.#held += piece;
    if (this.#part === "start") {
      const { before, rest, word } = cutAt(this.#held, OPENINGS, isLast);
      if (before.trim() === "" && word) {
        [this.#part, this.#held] = ["thinking", rest.slice(word.length)];
      } else if (before.trim() !== "") {
        this.#part = this.#reading.thinking === "open" ? "thinking" : "answer";
      }
    }
    if (this.#part === "thinking") {
      const { before, rest, word } = cutAt(this.#held, CLOSINGS, isLast);
      [result.thought, this.#held] = [before, rest.slice(word?.length)];
      this.#part = word ? "bridge" : "thinking";
    }
    if (this.#part === "bridge" && this.#held.trim() !== "") {
      [this.#part, this.#held] = ["answer", this.#held.replace(/^\s*\n/, "")];
    }
    if (this.#part === "answer") {
      const { before, rest, word } = cutAt(
        this.#held,
        this.#reading.stops,
        isLast,
      );
      [result.answer, this.#held] = [before, rest];
      this.#part = word ? "ended" : "answer";
    }
    return result;
  }
}

/** Five templates end in a name and a colon, which a reply follows after a space or a line break. Its indent stays. */
export function trimmed(text: string): string {
  return text.replace(/^\s*\n|^ (?! )/, "").trimEnd();
}

/** Passes on a text that comes in pieces, trimmed in the same way. */
export function trimming(
  send: (text: string) => void,
): (piece: string) => void {
  let [held, hasBegun] = ["", false];
  return (piece) => {
    held += piece;
    const sure = held.trimEnd();
    send(hasBegun ? sure : trimmed(sure));
    [held, hasBegun] = [held.slice(sure.length), hasBegun || sure !== ""];
  };
}
