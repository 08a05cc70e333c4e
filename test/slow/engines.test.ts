import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loraOf, writeAdapter } from "../support/adapters.ts";
import { startHub } from "../support/hub.ts";
import { digestTensors, readTensors } from "../support/models.ts";
import {
  paddock,
  scratchFolder,
  startPaddock,
  writeFile,
} from "../support/paddock.ts";
import { runPeer } from "../support/peer.ts";
import { findPython } from "../support/programs.ts";
import { writeTokenizer } from "../support/tokenizer.ts";
import { eventually, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const DATA = readFileSync(
  "actions/lib/serving/stress/conversations.jsonl",
  "utf8",
)
  .trim()
  .split("\n")
  .map((line) => JSON.stringify({ text: JSON.parse(line).memory }))
  .join("\n");
const CALIBRATED = [
  "--mode=w4a16",
  "--calibration=data.jsonl",
  "--samples=8",
  "--sample-tokens=64",
];

function python(...args: string[]) {
  return runPeer("test/slow/engines.py", ...args);
}

async function tinyModel(type: string) {
  const folder = scratchFolder();
  await python("make", type, folder);
  return writeTokenizer(folder, {
    config: { bos_token: "<s>", tokenizer_class: "PreTrainedTokenizerFast" },
  });
}

describe.skipIf(!findPython())("the Python engines", () => {
  test.each([
    {
      type: "llama",
      flags: [...CALIBRATED, "--engine=llm-compressor", "--method=awq"],
    },
    {
      type: "llama",
      flags: [...CALIBRATED, "--engine=auto-round", "--iterations=10"],
    },
    { type: "llama", flags: ["--mode=w4a16", "--engine=auto-round"] },
    { type: "llama", flags: ["--mode=nvfp4"] },
    { type: "llama", flags: [...CALIBRATED, "--mode=nvfp4"] },
    { type: "qwen3_moe", flags: [...CALIBRATED, "--engine=llm-compressor"] },
    { type: "gpt_neox", flags: ["--mode=fp8", "--engine=llm-compressor"] },
  ])("quantize a $type with $flags", async ({ type, flags }) => {
    const [cwd, TMPDIR, source] = [
      scratchFolder(),
      scratchFolder(),
      await tinyModel(type),
    ];
    writeFile(cwd, "data.jsonl", DATA);
    const { env } = await startHub(source);
    const quantize = () =>
      paddock(["quantize", "Org/Model", "--out=out", "--json", ...flags], {
        cwd,
        env: { ...env, TMPDIR },
      });
    const first = await quantize();
    expect(first).toMatchObject({
      status: 0,
      stderr: expect.stringMatching(/runs on /),
    });
    const { files, output_bytes } = JSON.parse(first.stdout);
    expect(files[0].size / output_bytes, "of the estimate").toBeCloseTo(1, 1);
    expect(readFileSync(join(cwd, "out/tokenizer.json"))).toEqual(
      readFileSync(join(source, "tokenizer.json")),
    );
    expect(
      Number(await python("compare", source, join(cwd, "out"))),
      "the cosine of the logits",
    ).toBeGreaterThan(0.9);
    expect(readdirSync(TMPDIR)).toEqual([]);
    expect(JSON.parse((await quantize()).stdout).reused).toBe(true);
  });

  test("a run that is killed while its engine works leaves --out to the next", async () => {
    const cwd = scratchFolder();
    const args = [
      "quantize",
      await tinyModel("llama"),
      "--out=out",
      "--mode=fp8",
      "--engine=llm-compressor",
    ];
    const killed = startPaddock(args, { cwd });
    await eventually(() => killed.output.stderr).toContain("runs on ");
    killed.child.kill("SIGKILL");
    await killed.result;
    expect(readdirSync(join(cwd, "out"))).toEqual([]);
    expect((await paddock(args, { cwd })).status).toBe(0);
  });

  test("llm-compressor rounds an adapter as the native engine does", async () => {
    const [cwd, base] = [scratchFolder(), await tinyModel("llama")];
    const model = { config: {}, tensors: [...readTensors(base).values()] };
    writeAdapter(join(cwd, "adapter"), loraOf(model, 4), {
      base_model_name_or_path: base,
    });
    await paddock(["quantize", "adapter", "--mode=fp8", "--out=native"], {
      cwd,
    });
    expect(
      await paddock(
        [
          "quantize",
          "adapter",
          "--mode=fp8",
          "--engine=llm-compressor",
          "--out=out",
        ],
        { cwd },
      ),
    ).toMatchObject({ status: 0 });
    expect(digestTensors(join(cwd, "out"))).toEqual(
      digestTensors(join(cwd, "native")),
    );
  });

  test("too little calibration data is the submission's fault", async () => {
    const cwd = scratchFolder();
    writeFile(cwd, "data.jsonl", '"short"');
    const args = [
      "quantize",
      await tinyModel("llama"),
      "--out=out",
      "--engine=llm-compressor",
      ...CALIBRATED,
    ];
    expect(await paddock(args, { cwd })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("has 6 tokens, and a sample takes 64"),
    });
    expect(readdirSync(join(cwd, "out"))).toEqual([]);
  });

  test.skipIf(unavailable)(
    "two runs on the same weights both succeed, and serve one attempt",
    async () => {
      const calibration = {
        file: "data/chat.jsonl",
        samples: 8,
        sample_tokens: 64,
      };
      const quantization = {
        mode: "w4a16",
        engine: "llm-compressor",
        calibration,
      };
      const files = {
        "submissions/a.yaml": submission({ quantization }),
        "data/chat.jsonl": DATA,
      };
      const world = await start({ repo: await tinyModel("llama"), files });
      const run = await world.begin();
      const uploads = await Promise.all([
        run.start("upload").result,
        run.start("upload").result,
      ]);
      expect(uploads).toMatchObject([{ status: 0 }, { status: 0 }]);
      await run.rest();
      await world.expectSettled(1);
      // A job that is cancelled in mid-write cannot delete its files, and leaves them to gc.
      if (uploads.some(({ log }) => log.includes("Cancelled the upload"))) {
        await world.terminal(["gc", "--grace-days", "0"]);
      }
      const { service } = world.records()["v1"];
      const shards = (await world.storedKeys()).filter((key) =>
        key.endsWith(".safetensors"),
      );
      expect(shards.map((key) => `s3://weights/${key}`)).toEqual([
        `${service.weights_url}model.safetensors`,
      ]);

      world.merge({
        "submissions/b.yaml": submission({
          quantization,
          generation_params: { top_k: 5 },
        }),
      });
      expect((await world.run()).jobs.map(({ name }) => name)).not.toContain(
        "upload",
      );
      expect(world.states()).toEqual({ v1: "deployed", v2: "deployed" });
      await world.expectSettled(1);

      world.github.push({ "data/chat.jsonl": '"other"' });
      await world.run({
        inputs: { request: "redeploy", targets: "submissions/a.yaml" },
      });
      expect(world.records()["v1"]).toMatchObject({
        status: "deployed",
        move: {
          failure: {
            message: "data/chat.jsonl has changed since this version was made.",
          },
        },
      });
    },
  );
});
