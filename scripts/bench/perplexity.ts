import { writeFileSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod";
import { document, table } from "#base/documents/markdown.ts";
import type { Supervision } from "#base/progress.ts";
import { PRESETS } from "#model/prompt/presets.ts";
import { readBundledConversations } from "#model/prompt/read-conversations.ts";
import { renderTemplates } from "#model/prompt/templates.ts";
import { peerPython } from "../peer/environment.ts";
import { PADDOCK, jsonLinesOf } from "./commands.ts";

const MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const RECIPES = [
  "none",
  "fp8",
  "fp8-block",
  "w4a16 --group-size 64",
  "w4a16 --group-size 32",
];

/** Quantizes a real model in each mode, and measures each result's perplexity with transformers. */
export async function benchmarkPerplexity(
  scratch: string,
  supervision: Supervision,
): Promise<string> {
  const { progress, signal } = supervision;
  const python = await peerPython(supervision);
  const longest = new Map(
    (await readBundledConversations("conversations.jsonl"))
      .toReversed()
      .map((one) => [one.bot_name, one]),
  );
  const textFile = join(scratch, "text.txt");
  writeFileSync(
    textFile,
    [...longest.values()]
      .map((one) => renderTemplates(PRESETS.pygmalion, one))
      .join("\n\n"),
  );

  const rows: string[][] = [];
  let baseline: number | undefined;
  for (const [index, recipe] of RECIPES.entries()) {
    const out = join(scratch, `model-${index}`);
    const [result] = await progress.during({ label: recipe }, async () => {
      await jsonLinesOf(
        [
          ...PADDOCK,
          "quantize",
          MODEL,
          "--mode",
          ...recipe.split(" "),
          "--out",
          out,
        ],
        z.unknown(),
        signal,
      );
      const command = [python, "scripts/bench/perplexity.py", textFile, out];
      return jsonLinesOf(
        command,
        z.object({ perplexity: z.number(), tokens: z.number() }),
        signal,
      );
    });
    const { perplexity = Number.NaN, tokens } = result ?? {};
    baseline ??= perplexity;
    rows.push([
      recipe,
      String(tokens),
      perplexity.toFixed(2),
      `${(perplexity / baseline).toFixed(3)}×`,
    ]);
  }
  return document([
    `${MODEL}:`,
    table([["Mode", "Tokens", "Perplexity", "Of none"], ...rows], "right"),
  ]);
}
