import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pickBy } from "es-toolkit";
import pMap from "p-map";
import { expect, test } from "vitest";
import { peerArguments } from "../../scripts/peer/environment.ts";
import { digestTensors, readTensors } from "../support/models.ts";
import { paddock, scratchFolder } from "../support/paddock.ts";
import { runPeer } from "../support/peer.ts";
import { findPython } from "../support/programs.ts";

const LEAST_SIMILARITY: Record<string, number> = {
  fp8: 0.99,
  "fp8-block": 0.99,
  w4a16: 0.9,
};
const LEFT_WIDE =
  /embed|lm_head|[._]gate\.|router|vision|visual|projector|linear_attn|per_layer|indexer|_a_proj|latent_proj/;

/** transformers 5.21 cannot load some quantized experts, although they are the same as model_free_ptq's. */
function loadsAsExpected(
  name: string,
  mode: string,
  { error = "", similarity = 0, unmatched = [""] },
) {
  if (/Qwen3VLMoe|Gemma4ForCausalLM/.test(name)) {
    return unmatched.every((one) => one.includes(".experts."));
  }
  if (
    mode === "fp8-block" &&
    /Moe|Mixtral|Next|Deepseek|Kimi|MiniMax|Nemotron/.test(name)
  ) {
    return error.includes("conversion of the weights");
  }
  return unmatched.length === 0 && similarity > (LEAST_SIMILARITY[mode] ?? 1);
}

test.skipIf(!findPython())(
  "each architecture is quantized as by model_free_ptq, and transformers loads it and gives nearly its logits",
  async () => {
    const root = scratchFolder();
    const transformers = async (verb: string) =>
      JSON.parse(await runPeer("test/slow/architectures.py", verb, root));
    const parameterCounts: Record<string, number> = await transformers("write");
    const names = Object.keys(parameterCounts);
    expect(names).toHaveLength(33);

    const cases = names.flatMap((name) =>
      Object.keys(LEAST_SIMILARITY).map((mode) => ({
        name,
        mode,
        out: join(root, name, mode),
      })),
    );
    const check = async ({ name, mode, out }: (typeof cases)[number]) => {
      const result = await paddock([
        "quantize",
        join(root, name, "source"),
        "--mode",
        mode,
        "--method=rtn",
        "--out",
        out,
        "--json",
      ]);
      expect(result, `${name} as ${mode}`).toMatchObject({ status: 0 });
      // transformers does not count a router's bias, which has a value for each of the two experts.
      const uncounted =
        JSON.parse(result.stdout).parameters - (parameterCounts[name] ?? 0);
      expect.soft([0, 2, 4], name).toContain(uncounted);
      const leftWide = [...readTensors(out).values()]
        .filter(
          (tensor) =>
            tensor.name.endsWith(".weight") &&
            tensor.dtype === "BF16" &&
            tensor.shape.length === 2,
        )
        .map((tensor) => tensor.name)
        .filter(
          (one) =>
            !LEFT_WIDE.test(one) &&
            !(name.startsWith("Llama4") && one.includes("self_attn")),
        );
      expect.soft(leftWide, name).toEqual([]);
    };
    await pMap(cases, check, { concurrency: 2 });

    // model_free_ptq splits Llama 4's experts without transposing them, so it gets them as transformers unfuses them.
    const compared = cases.filter(({ mode }) => mode !== "fp8-block");
    const jobs = compared.map(({ name, mode, out }) => ({
      source: join(
        root,
        name,
        name.startsWith("Llama4") ? "unfused" : "source",
      ),
      out: `${out}-peer`,
      mode,
      ignore: [
        "re:.*(embed|conv1d|norm|vision|visual).*",
        ...JSON.parse(readFileSync(join(out, "config.json"), "utf8"))
          .quantization_config.ignore,
      ],
    }));
    await runPeer(...peerArguments(jobs));
    const quantizedIn = (folder: string) =>
      pickBy(
        digestTensors(folder),
        (line, name) => line.startsWith("F8") || name.includes("weight_"),
      );
    for (const { name, out } of compared) {
      expect.soft(quantizedIn(out), name).toEqual(quantizedIn(`${out}-peer`));
    }

    const results = await transformers("judge");
    const loaded = cases.map(({ name, mode }) => ({
      name,
      mode,
      ...results[`${name}/${mode}`],
    }));
    expect(
      loaded.filter((each) => !loadsAsExpected(each.name, each.mode, each)),
    ).toEqual([]);
  },
);
