import * as fc from "fast-check";
import { expect, test } from "vitest";
import { THINKING_MARKS } from "#model/prompt/thinking.ts";
import {
  type Reading,
  ReplyText,
  trimmed,
  trimming,
} from "#serving/replies/reply-text.ts";

function read(
  pieces: string[],
  thinking: Reading["thinking"],
  stops: string[] = [],
) {
  const reader = new ReplyText({ thinking, stops });
  const parts = pieces.map((piece, index) =>
    reader.push(piece, index === pieces.length - 1),
  );
  return {
    thought: parts.map(({ thought }) => thought).join(""),
    answer: parts.map(({ answer }) => answer).join(""),
    hasStopped: reader.hasStopped,
  };
}

function split(text: string, cuts: number[]) {
  const ends = cuts
    .map((cut) => cut % (text.length + 1))
    .toSorted((a, b) => a - b);
  return [0, ...ends].map((start, index) => text.slice(start, ends[index]));
}

const cuts = fc.array(fc.nat(1000), { maxLength: 40, size: "max" });

test.each<[Reading["thinking"], string, string, string]>([
  ["open", "Hm.</think>\n\n  Yes.", "Hm.", "  Yes."],
  ["open", "<think>Hm.</think>Yes.", "Hm.", "Yes."],
  ["open", "Hm. And </thi", "Hm. And </thi", ""],
  ["possible", "\n<think>Hm.</think>\nYes.", "Hm.", "Yes."],
  ["possible", "<think>Hm.", "Hm.", ""],
  ["possible", "Write <think> first.", "", "Write <think> first."],
  ["possible", "<thi", "", "<thi"],
  ["none", "<think>Hm.</think>Yes.", "", "<think>Hm.</think>Yes."],
])(
  "with thinking %s, %j is the thought %j and the answer %j",
  (thinking, text, thought, answer) => {
    expect(read([text], thinking)).toMatchObject({ thought, answer });
  },
);

test.each(THINKING_MARKS)(
  "a stop word ends only what follows $closing",
  ({ opening, closing }) => {
    expect(
      read(`${opening}Hm. END${closing}Yes. END No.`.split(""), "possible", [
        "END",
      ]),
    ).toEqual({
      thought: expect.stringMatching(/^\n?Hm\. END$/),
      answer: "Yes. ",
      hasStopped: true,
    });
  },
);

test("any split into pieces gives the same thought and answer", () => {
  const marks = THINKING_MARKS.flatMap(({ opening, closing }) => [
    opening,
    closing,
  ]);
  const unit = fc.oneof(
    fc.constantFrom(...marks),
    fc.constantFrom("a", "b", "ab", " ", "\n", "<", "</th", "<|", "🐎"),
  );
  fc.assert(
    fc.property(
      fc.string({ unit, maxLength: 12 }),
      cuts,
      fc.constantFrom("open", "possible", "none"),
      fc.subarray(["\n", "aab", "ab", "b a", "<|end|>", "🐎"]),
      (text, at, thinking, stops) => {
        expect(read(split(text, at), thinking, stops)).toEqual(
          read([text], thinking, stops),
        );
      },
    ),
    { seed: 1, numRuns: 3000 },
  );
});

test("a reply loses the space after the name, but not its indent", () => {
  expect([" Hi. \n", "\n\n  code", "  code"].map(trimmed)).toEqual([
    "Hi.",
    "  code",
    "  code",
  ]);
});

test("a reply in pieces is trimmed as a whole one is", () => {
  fc.assert(
    fc.property(
      fc.string({ unit: fc.constantFrom("a", " ", "\n") }),
      cuts,
      (text, at) => {
        let sent = "";
        split(text, at).forEach(trimming((piece) => (sent += piece)));
        expect(sent).toBe(trimmed(text));
      },
    ),
    { seed: 1, numRuns: 1000 },
  );
});
