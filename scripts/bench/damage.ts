// How much each way of quantizing changes a real model.

import { readFileSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunk, sumBy } from "es-toolkit";
import * as z from "zod";
import { document, table } from "#base/documents/markdown.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { readTextEntries } from "#model/weights/recipe/calibration.ts";
import { peerArguments, peerPython } from "../peer/environment.ts";
import { PADDOCK, jsonLinesOf } from "./commands.ts";

const DATA = "actions/lib/serving";
/** The largest group that divides these models' widths. */
const GROUP_SIZE = 64;
const SAMPLE_TOKENS = 256;

/** Flags of `paddock quantize`, or the observer of `model_free_ptq`. */
type Way =
  { flags: string; samples?: number } | { observer: string | undefined };

const DATA_FREE: Record<string, Way> = {
  "w4a16, balanced": { flags: "--mode w4a16" },
  "w4a16, rtn": { flags: "--mode w4a16 --method rtn" },
  model_free_ptq: { observer: undefined },
  "model_free_ptq, MSE observer": { observer: "memoryless_mse" },
  "AutoRound without data": { flags: "--mode w4a16 --engine auto-round" },
};
const SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** The ways to try, for each model. */
type Trials = Record<string, Record<string, Way>>;

export const MODES: Trials = {
  [SMALL]: {
    ...DATA_FREE,
    "w4a16, balanced, groups of 32": { flags: "--mode w4a16 --group-size 32" },
    fp8: { flags: "--mode fp8" },
    "fp8-block": { flags: "--mode fp8-block" },
    nvfp4: { flags: "--mode nvfp4" },
    "nvfp4, with 4-bit activations": { flags: "--mode nvfp4", samples: 8 },
  },
  "HuggingFaceTB/SmolLM2-360M-Instruct": DATA_FREE,
};

const CALIBRATED_FLAGS = {
  gptq: "--engine llm-compressor",
  awq: "--engine llm-compressor --method awq",
  "auto-round": "--engine auto-round",
};
/** Without a GPU, these take hours. */
export const CALIBRATED: Trials = {
  [SMALL]: {
    balanced: { flags: "--mode w4a16" },
    ...Object.fromEntries(
      Object.entries(CALIBRATED_FLAGS).flatMap(([name, flags]) =>
        [8, 64].map((samples) => [
          `${name}, ${samples * SAMPLE_TOKENS} tokens`,
          { flags: `--mode w4a16 ${flags}`, samples },
        ]),
      ),
    ),
  },
};

const conversationSchema = z.object({
  memory: z.string(),
  messages: z.array(z.object({ role: z.string(), text: z.string() })),
});

function chatsIn(file: string): { role: string; content: string }[][] {
  const lines = readFileSync(join(DATA, file), "utf8").trim().split("\n");
  return lines.map((line) => {
    const { memory, messages } = conversationSchema.parse(JSON.parse(line));
    const turns = messages.map(({ role, text }) => ({
      role: role === "user" ? role : "assistant",
      content: text,
    }));
    return [{ role: "system", content: memory }, ...turns];
  });
}

function textOf(turns: readonly { role: string; content: string }[]): string {
  return turns.map(({ role, content }) => `${role}: ${content}`).join("\n");
}

/** The evaluation's texts, and the judge's conversations, five to a text. Calibration gets neither. */
async function writeData(
  scratch: string,
): Promise<Record<"texts" | "calibration", string>> {
  const shipped = await readTextEntries(
    filesIn(DATA),
    "evaluation/texts.jsonl",
    "",
  );
  const sets = [
    shipped.map((entry) =>
      "text" in entry ? entry.text : textOf(entry.messages),
    ),
    chunk(chatsIn("evaluation/judged-conversations.jsonl"), 5).map((chats) =>
      textOf(chats.flatMap((chat) => chat.slice(1))),
    ),
  ];
  const chats = [
    "stress/conversations.jsonl",
    "score/boundary-conversations.jsonl",
  ].flatMap(chatsIn);
  const files = {
    texts: join(scratch, "texts.json"),
    calibration: join(scratch, "calibration.jsonl"),
  };
  writeFileSync(files.texts, JSON.stringify(sets));
  writeFileSync(
    files.calibration,
    chats.map((messages) => JSON.stringify({ messages })).join("\n"),
  );
  return files;
}

function megabytesIn(folder: string): string {
  const shards = readdirSync(folder).filter((name) =>
    name.endsWith(".safetensors"),
  );
  return (
    sumBy(shards, (name) => statSync(join(folder, name)).size) / 1e6
  ).toFixed(1);
}

export async function benchmarkDamage(
  trials: Trials,
  { scratch, only }: { scratch: string; only: RegExp },
  supervision: Supervision,
): Promise<string> {
  const { progress, signal } = supervision;
  const python = await peerPython(supervision);
  const { texts, calibration } = await writeData(scratch);
  const commandOf = (way: Way, source: string, out: string): string[] => {
    if ("observer" in way) {
      const job = { source, out, mode: "w4a16", groupSize: GROUP_SIZE, ...way };
      return [python, ...peerArguments([job])];
    }
    const data = way.samples
      ? [
          `--calibration=${calibration}`,
          `--samples=${way.samples}`,
          `--sample-tokens=${SAMPLE_TOKENS}`,
        ]
      : [];
    return [
      ...PADDOCK,
      "quantize",
      source,
      ...way.flags.split(" "),
      ...data,
      "--out",
      out,
    ];
  };

  const blocks: string[] = [];
  for (const [model, ways] of Object.entries(trials)) {
    const chosen = Object.entries(ways).filter(([name]) => only.test(name));
    const source = join(scratch, model, "none");
    const folders = new Map<string, string>();
    for (const [name, way] of [
      ["none", { flags: "--mode none" }] as const,
      ...chosen,
    ]) {
      const out = join(scratch, model, name);
      const command = commandOf(way, name === "none" ? model : source, out);
      await progress.during({ label: `${model}: ${name}` }, () =>
        jsonLinesOf(command, z.unknown(), signal),
      );
      folders.set(name, out);
    }
    const results = await jsonLinesOf(
      [
        python,
        "scripts/bench/divergence.py",
        texts,
        source,
        ...folders.values(),
      ],
      z.object({
        kl: z.array(z.number()),
        perplexity: z.number(),
        tokens: z.array(z.int()),
      }),
      signal,
    );
    const rows = [...folders].map(([name, folder], index) => {
      const { kl = [], perplexity = Number.NaN } = results[index] ?? {};
      return [
        name,
        megabytesIn(folder),
        ...kl.map((one) => one.toFixed(3)),
        perplexity.toFixed(2),
      ];
    });
    blocks.push(
      `${model}, on ${results[0]?.tokens.join(" and ")} tokens:`,
      table(
        [["Weights", "MB", "KL", "KL, other texts", "Perplexity"], ...rows],
        "right",
      ),
    );
  }
  return document(blocks);
}
