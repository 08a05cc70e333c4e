// Seeded, so a failure repeats. For a longer search, set FUZZ_SEED, and FUZZ_SCALE to multiply the runs.

import { Readable } from "node:stream";
import { sum } from "es-toolkit";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as z from "zod";
import { readRows } from "#base/documents/data-file.ts";
import { InputError } from "#base/errors.ts";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { placeholdersIn, renderTemplates } from "#model/prompt/templates.ts";
import { readWholeModel } from "#model/weights/checkpoint/checkpoint.ts";
import { countParameters } from "#model/weights/checkpoint/parameters.ts";
import { readShard } from "#model/weights/checkpoint/safetensors.ts";
import {
  type ModelSource,
  readJson,
} from "#model/weights/checkpoint/source.ts";
import { chooseRecipe } from "#model/weights/recipe/choose-recipe.ts";
import { planWeights } from "#model/weights/recipe/plan.ts";
import { MODES } from "#model/weights/recipe/recipe.ts";
import { CompletionReader } from "#serving/replies/completion-reader.ts";
import {
  DENSE,
  type Tensor,
  describeModel,
  framedHeader,
  headerOf,
} from "../support/models.ts";

fc.configureGlobal({
  seed: Number(process.env["FUZZ_SEED"] ?? 1),
  numRuns: 300 * Number(process.env["FUZZ_SCALE"] ?? 1),
});

/** Undefined for a refusal. Any other error fails the test. */
async function unlessRefused<T>(work: Promise<T>) {
  try {
    return await work;
  } catch (error) {
    if (error instanceof InputError) {
      return undefined;
    }
    throw error;
  }
}

const anyValue = fc.oneof(
  fc.constantFrom<unknown>(
    undefined,
    null,
    0,
    1,
    -1,
    0.5,
    2 ** 32,
    2 ** 53,
    "",
    "U8",
    "F32",
    "constructor",
    [],
    {},
  ),
  fc.jsonValue({ maxDepth: 2 }),
);

/** The value with one part, at any depth, replaced or removed. */
function mutated(value: unknown): fc.Arbitrary<unknown> {
  const parts =
    typeof value === "object" && value !== null ? Object.entries(value) : [];
  if (parts.length === 0) {
    return anyValue;
  }
  const within = fc
    .constantFrom(...parts)
    .chain(([key, part]) =>
      mutated(part).map((other) =>
        Object.assign(structuredClone(Object(value)), { [key]: other }),
      ),
    );
  return fc.oneof(anyValue, { arbitrary: within, weight: 8 });
}

/** The bytes with a few of them replaced, added or removed. */
function spliced(bytes: Buffer) {
  const insert = fc.oneof(
    fc.uint8Array({ maxLength: 3 }),
    fc
      .constantFrom('"', "\\", "{", "}", "[", ",", "0", "NaN", "\n")
      .map((text) => Buffer.from(text)),
  );
  return fc
    .tuple(fc.nat(bytes.length), fc.nat(3), insert)
    .map(([at, removed, added]) =>
      Buffer.concat([
        bytes.subarray(0, at),
        added,
        bytes.subarray(at + removed),
      ]),
    );
}

function jsonBytes(value: unknown) {
  return Buffer.from(JSON.stringify(value) ?? "");
}

function damagedJson(value: unknown) {
  return fc.oneof(mutated(value).map(jsonBytes), spliced(jsonBytes(value)));
}

/** Each file is its header, and then zeros that take no memory. */
type Files = Record<string, { header: Buffer; dataBytes?: number }>;

function sourceOf(files: Files): ModelSource {
  const unused = () => Promise.reject(new Error("Planning reads only headers"));
  return {
    name: "model",
    files: new Map(
      Object.entries(files).map(([name, { header, dataBytes = 0 }]) => [
        name,
        { name, size: header.length + dataBytes },
      ]),
    ),
    knowsCommit: false,
    commit: unused,
    open: unused,
    async read({ name, size }, start, length) {
      expect(start + length).toBeLessThanOrEqual(size);
      const bytes = Buffer.alloc(length);
      bytes.set(files[name]?.header.subarray(start, start + length) ?? []);
      return bytes;
    },
  };
}

/** Plans a model, and checks that the plan covers each source file and writes files that read back. */
async function planSoundly(files: Files, mode: (typeof MODES)[number]) {
  const checkpoint = await readWholeModel(sourceOf(files));
  expect(countParameters(checkpoint)).toBeGreaterThanOrEqual(0);
  const { recipe } = chooseRecipe(checkpoint, { mode }, { gpus: 1 });
  const plan = planWeights(checkpoint, recipe);
  for (const { name, size, source, spans } of plan.files) {
    expect(sum(spans.map(({ bytes }) => bytes))).toBe(source.size);
    const [first] = spans;
    if (first?.action !== "replace" || !first.piece) {
      continue;
    }
    const header = Buffer.from(first.piece.bytes);
    const output = sourceOf({
      [name]: { header, dataBytes: size - header.length },
    });
    const readBack = name.endsWith(".safetensors")
      ? readShard(output, { name, size })
      : readJson(output, name, z.object({}));
    await expect(readBack).resolves.toBeDefined();
  }
  return plan;
}

describe("a model gives a sound plan or a refusal", () => {
  const [SHARD, INDEX, CONFIG] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "config.json",
  ];
  const { config, tensors } = describeModel(DENSE);
  const shard = headerOf(tensors);
  const index = {
    weight_map: Object.fromEntries(tensors.map(({ name }) => [name, SHARD])),
  };
  const modelOf = (held: Tensor[]): Files => ({
    [CONFIG]: { header: jsonBytes(config) },
    [SHARD]: headerOf(held),
  });
  const tensor = (name: string, shape: number[], dtype = "BF16") => ({
    name: `model.layers.0.${name}`,
    dtype,
    shape,
  });
  const oddTensor = fc
    .tuple(
      fc.constantFrom(
        "mlp.up_proj.weight",
        "mlp.up_proj.weight_scale",
        "mlp.up_proj.weight_packed",
        "mlp.experts.gate_up_proj",
        "mlp.experts.down_proj",
        "mlp.experts.0.down_proj.weight",
        'a":{\\',
      ),
      fc.oneof(
        fc.constant([2, 128]),
        fc.array(fc.constantFrom(0, 1, 2, 3, 32, 129), { maxLength: 4 }),
      ),
      fc.constantFrom("BF16", "F32", "U8"),
    )
    .map((parts) => tensor(...parts));
  const prior = {
    bits: 4,
    weight_block_size: [128, 128],
    config_groups: { group_0: { weights: { num_bits: 4 } } },
  };

  test.each(
    Object.entries<fc.Arbitrary<Files>>({
      "a changed header": mutated(
        JSON.parse(shard.header.toString("utf8", 8)),
      ).map((value) => ({
        [SHARD]: {
          ...shard,
          header: framedHeader(JSON.stringify(value) ?? ""),
        },
      })),
      "damaged bytes in a header": spliced(shard.header).map((header) => ({
        [SHARD]: { ...shard, header },
      })),
      "any bytes as a shard": fc
        .uint8Array()
        .map((bytes) => ({ [SHARD]: { header: Buffer.from(bytes) } })),
      "odd tensors": fc
        .uniqueArray(oddTensor, { selector: ({ name }) => name, maxLength: 3 })
        .map((held) => ({
          [CONFIG]: { header: jsonBytes({ model_type: "qwen3_moe" }) },
          [SHARD]: headerOf(held),
        })),
      "a damaged index": damagedJson(index).map((header) => ({
        [INDEX]: { header },
      })),
      "a damaged config": fc
        .oneof(
          damagedJson(config),
          damagedJson({ text_config: config, quantization_config: prior }),
        )
        .map((header) => ({ [CONFIG]: { header } })),
    }),
  )("with %s", async (_, changes) => {
    const property = fc.asyncProperty(
      changes,
      fc.constantFrom(...MODES),
      async (changed, mode) => {
        await unlessRefused(
          planSoundly({ ...modelOf(tensors), ...changed }, mode),
        );
      },
    );
    await expect(fc.assert(property)).resolves.toBeUndefined();
  });

  test.each(MODES)("and the undamaged one a plan for %s", async (mode) => {
    const files = {
      ...modelOf(tensors),
      [INDEX]: { header: jsonBytes(index) },
    };
    expect((await planSoundly(files, mode)).files).toHaveLength(3);
  });

  test("with millions of escapes in its metadata", async () => {
    const header = framedHeader(
      JSON.stringify({ __metadata__: { note: '"'.repeat(8e6) } }),
    );
    const plan = await planSoundly(
      { [CONFIG]: { header: jsonBytes({}) }, [SHARD]: { header } },
      "none",
    );
    expect(plan.outputBytes).toBe(header.length);
  });

  test.each<[Files, RegExp]>([
    [
      modelOf([tensor("mlp.experts.down_proj", [200_001, 1, 1])]),
      /over the limit of 200,000/,
    ],
    [
      {
        ...modelOf([...tensors, tensor("mlp.up_proj.weight_scale", [1])]),
        [CONFIG]: { header: jsonBytes({ model_type: "llama" }) },
      },
      /weight_scale twice/,
    ],
    [
      {
        [SHARD]: {
          header: framedHeader(
            JSON.stringify({
              a: { dtype: "U8", shape: Array(300_000).fill(-1) },
            }),
          ),
        },
      },
      /malformed at a\.shape\[0\]/,
    ],
    [
      { [CONFIG]: { header: Buffer.from("\uFEFF{}", "utf16le") } },
      /config.json in model is not UTF-8/,
    ],
    [
      { [INDEX]: { header: Buffer.from("version https://git-lfs") } },
      /index.json in model is a Git LFS pointer/,
    ],
  ])("that names the cause (%#)", async (changed, says) => {
    await expect(
      planSoundly({ ...modelOf(tensors), ...changed }, "fp8"),
    ).rejects.toThrow(says);
  });
});

describe("a template", () => {
  const braces = fc.string({
    unit: fc.constantFrom("{", "}", "{memory}", "$&", "é", " ", "\n"),
  });
  const render = (memory_template: string, memory: string) =>
    renderTemplates(
      {
        memory_template,
        prompt_template: "",
        bot_template: "",
        user_template: "",
        response_template: "",
      },
      { bot_name: "", user_name: "", memory, prompt: "", messages: [] },
    );

  test("keeps escaped text and its values as they are", () => {
    fc.assert(
      fc.property(fc.array(braces), braces, (texts, memory) => {
        const template = texts
          .map((text) => text.replaceAll(/[{}]/g, "$&$&"))
          .join("{memory}");
        expect(render(template, memory)).toBe(texts.join(memory));
        expect(placeholdersIn(template)).toEqual(
          texts.slice(1).map(() => "memory"),
        );
      }),
    );
  });

  test.each(["{other}", "{constructor}", "{__proto__}"])(
    "keeps the unknown %s",
    (template) => {
      expect(render(template, "")).toBe(template);
    },
  );
});

describe("JSON Lines", () => {
  const read = <T>(bytes: Buffer, schema: z.ZodType<T>) =>
    readRows(async () => ({ size: bytes.length, read: async () => bytes }), {
      path: "data.jsonl",
      field: "data",
      schema,
      example: "{}",
    }).then((rows) => rows.map(({ value }) => value));

  test("give back their values in any encoding and with any line ends", async () => {
    const values = fc.array(
      fc.record({ text: fc.string({ unit: "binary" }) }),
      { minLength: 1 },
    );
    await fc.assert(
      fc.asyncProperty(
        values,
        fc.constantFrom("\n", "\r\n", "\r", " \n\n", "\n\uFEFF"),
        fc.constantFrom(
          ["", "utf8"],
          ["\uFEFF", "utf8"],
          ["\uFEFF", "utf16le"],
        ),
        async (written, end, [mark, encoding]) => {
          const text =
            mark + written.map((value) => JSON.stringify(value)).join(end);
          expect(await read(Buffer.from(text, encoding), z.unknown())).toEqual(
            written,
          );
        },
      ),
    );
  });

  test("give conversations or a refusal when damaged", async () => {
    const line = {
      bot_name: "Zoë",
      messages: [{ role: "user", content: [{ type: "text", text: "Hi" }] }],
    };
    await fc.assert(
      fc.asyncProperty(
        fc.array(damagedJson(line), { maxLength: 2 }),
        async (lines) => {
          const bytes = Buffer.concat(
            lines.flatMap((one) => [one, Buffer.from("\n")]),
          );
          const all = await unlessRefused(read(bytes, conversationSchema));
          expect(all).not.toEqual([]);
          for (const message of all?.flatMap(({ messages }) => messages) ??
            []) {
            expect(message).toEqual({
              role: expect.stringMatching(/^(bot|user)$/),
              text: expect.any(String),
            });
          }
        },
      ),
    );
  });
});

describe("a stream of completions", () => {
  async function read(bytes: Buffer, cuts: number[]) {
    const ends = [
      ...cuts.map((cut) => cut % (bytes.length + 1)).toSorted((a, b) => a - b),
      bytes.length,
    ];
    const reader = new CompletionReader(0, { thinking: "none", stops: [] });
    await reader.readStream(
      Readable.from(
        ends.map((end, at) => bytes.subarray(ends[at - 1] ?? 0, end)),
      ),
      () => undefined,
    );
    const { candidates, usage, error } = reader.result();
    return { candidates, usage, error };
  }
  const streams = fc
    .tuple(
      fc.array(fc.string({ unit: "binary" }), { minLength: 1 }),
      fc.constantFrom("\n", "\r\n"),
    )
    .map(([texts, end]) => {
      const events = texts.map((text, at) =>
        JSON.stringify({
          choices: [
            { text, finish_reason: at === texts.length - 1 ? "stop" : null },
          ],
        }),
      );
      const lines = [...events, "[DONE]"].flatMap((data) => [
        `data: ${data}`,
        "",
        ": ping",
      ]);
      return { text: texts.join(""), bytes: Buffer.from(lines.join(end)) };
    });
  const cuts = fc.array(fc.nat(), { maxLength: 100, size: "max" });

  test("gives its text however it is cut", async () => {
    await fc.assert(
      fc.asyncProperty(streams, cuts, async ({ text, bytes }, places) => {
        expect(await read(bytes, places)).toEqual({
          candidates: [{ text, finish_reason: "stop" }],
        });
      }),
    );
  });

  test("gives one result however it is cut, when damaged", async () => {
    await fc.assert(
      fc.asyncProperty(
        streams.chain(({ bytes }) => spliced(bytes)),
        cuts,
        async (bytes, places) => {
          expect(await read(bytes, places)).toEqual(await read(bytes, []));
        },
      ),
    );
  });
});
