// A task with exact answers, which SmolLM2 learns in a few steps: the queue for a ticket.

import { chunk, range } from "es-toolkit";
import { shuffled } from "#base/statistics.ts";
import { jsonLines } from "./cases.ts";
import { writeFile } from "./paddock.ts";
import { runPeer } from "./peer.ts";

const TICKETS = [
  (thing: string) => `I was charged twice for the ${thing}.`,
  (thing: string) => `My ${thing} has not arrived.`,
  (thing: string) => `The ${thing} is broken.`,
];

/** A ticket's queue is the label at its place. */
function chatsOf(things: string, labels = "123") {
  return things.split(" ").flatMap((thing) =>
    TICKETS.map((ticket, kind) => [
      { role: "system", content: "Route it." },
      { role: "user", content: ticket(thing) },
      { role: "assistant", content: labels[kind] },
    ]),
  );
}

export function batches(epochs: number, labels?: string) {
  const things = "lamp chair phone book clock shoe bag desk";
  return range(epochs).flatMap((epoch) =>
    chunk(shuffled(chatsOf(things, labels), String(epoch)), 6),
  );
}

/** Twelve rows about things that no batch has. */
export const HELD_OUT = jsonLines(
  chatsOf("kettle mirror pillow camera").map((messages) => ({ messages })),
);

/** Trains the model in `base` on each lesson's batches in turn, and saves the adapter under each lesson's name. */
export async function train(
  folder: string,
  lessons: Record<string, unknown[]>,
) {
  writeFile(folder, "lessons.json", JSON.stringify(lessons));
  await runPeer("test/slow/adapters.py", "train", folder);
}

/** The lessons of one run of 32 steps, which saves after its first, and then evenly. */
export function runOf(checkpoints: number) {
  const all = batches(8);
  const steps = range(checkpoints).map(
    (index) => 1 + Math.round((31 * index) / (checkpoints - 1)),
  );
  return Object.fromEntries(
    steps.map((step, index) => [
      `checkpoint-${step}`,
      all.slice(steps[index - 1] ?? 0, step),
    ]),
  );
}

/** Settings for `paddock new`, with which a CPU measures a checkpoint in seconds. */
export const SMALL_GATE = [
  "quantization=none",
  "generation_params.max_output_tokens=3",
  "generation_params.max_input_tokens=48",
  "serving.vllm_args.dtype=float32",
  "serving.vllm_args.enforce-eager=true",
  "stress.requests=1",
  "stress.timeout_s=120",
  "stress.load=none",
  "stress.limits.max_broken_share=1",
  "evaluation.cases=held-out.jsonl",
  "evaluation.texts=held-out.jsonl",
  "evaluation.samples=1",
];
