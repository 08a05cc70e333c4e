// The balanced method, through the command. test/slow/folds.test.ts has each family's logits.

import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { range, sum } from "es-toolkit";
import { describe, expect, onTestFinished, test } from "vitest";
import { seededRandom } from "#base/statistics.ts";
import {
  adapterTensor,
  loraOf,
  writeAdapter,
} from "../../../support/adapters.ts";
import {
  SOURCE_FORMATS,
  type SourceFormat,
  fromBits,
  largestBits,
  packBits,
  toBits,
} from "../../../support/floats.ts";
import { serve } from "../../../support/http.ts";
import { startHub } from "../../../support/hub.ts";
import {
  DENSE,
  MIXTURE,
  type Model,
  type Shape,
  describeModel,
  digestTensors,
  makeModel,
  readTensors,
  writeModel,
} from "../../../support/models.ts";
import { findMinio, startMinio } from "../../../support/minio.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";
import { FAULTS, proxyTo } from "../../../support/proxy.ts";

const LAYER = "model.layers.0.";
const UP = `${LAYER}mlp.up_proj.weight`;
const NORM = `${LAYER}post_attention_layernorm.weight`;

type Value = (random: number, column: number, isNorm: boolean) => number;

/** Every eighth column is small, as where a trained model's input is large. */
const uneven: Value = (random, column, isNorm) =>
  isNorm ? 0.5 + random : (random - 0.5) / (column % 8 === 0 ? 100 : 10);

function modelOf(shape: Shape, dtype: SourceFormat, value = uneven): Model {
  const { config, tensors } = describeModel(shape, dtype);
  const filled = tensors.map((tensor) => {
    const random = seededRandom(tensor.name);
    const [rows = 0, columns = rows] = tensor.shape;
    const isNorm = tensor.shape.length === 1;
    const values = new Float32Array(isNorm ? rows : rows * columns).map(
      (_, index) => value(random(), index % columns, isNorm),
    );
    const data =
      dtype === "BF16"
        ? Buffer.from(
            Uint16Array.from(
              new Uint32Array(values.buffer),
              (bits) => bits >>> 16,
            ).buffer,
          )
        : packBits(
            dtype,
            Array.from(values, (one) => toBits(dtype, one)),
          );
    return { ...tensor, data };
  });
  return { config, tensors: filled };
}

/** Gives a tensor's values, and a quantized one's as an engine unpacks them. */
function valuesIn(folder: string, dtype: SourceFormat) {
  const tensors = readTensors(folder);
  const nibble = (name: string, index: number) =>
    (((tensors.get(name)?.data[index >> 1] ??
      (name.endsWith("point") ? 0x88 : Number.NaN)) >>
      (4 * (index % 2))) &
      15) -
    8;
  const floats = (name: string) => {
    const { data = Buffer.alloc(0) } = tensors.get(name) ?? {};
    const size = dtype === "F32" ? 4 : 2;
    return range(data.length / size).map((index) =>
      fromBits(dtype, data.readUIntLE(index * size, size)),
    );
  };
  return (name: string) => {
    const [rows = 0, words = 0] = tensors.get(`${name}_packed`)?.shape ?? [];
    if (rows === 0) {
      return floats(name);
    }
    const scales = floats(`${name}_scale`);
    const groups = scales.length / rows;
    return range(rows * words * 8).map((index) => {
      const group = Math.floor((index * groups) / words / 8);
      const row = Math.floor(group / groups);
      const word = Math.floor(row / 8) * groups + (group % groups);
      const zero = nibble(`${name}_zero_point`, 8 * word + (row % 8));
      return (
        (nibble(`${name}_packed`, index) - zero) * (scales[group] ?? Number.NaN)
      );
    });
  };
}

async function quantize(
  source: string,
  {
    flags = [] as string[],
    transfer = "{}",
    env = {},
    out = scratchFolder(),
  } = {},
) {
  const cwd = scratchFolder();
  writeFile(cwd, "paddock.yaml", `transfer: ${transfer}`);
  const result = await paddock(
    ["quantize", source, "--mode=w4a16", `--out=${out}`, "--json", ...flags],
    { cwd, env },
  );
  return { ...result, ...JSON.parse(result.stdout || "{}"), out };
}

describe.each(SOURCE_FORMATS)("in %s", (dtype) => {
  test("the small columns get a tenth of rtn's squared error, and the others no more", async () => {
    const source = writeModel(scratchFolder(), modelOf(DENSE, dtype));
    const withNorm = (folder: string) => {
      const valuesOf = valuesIn(folder, dtype);
      const norm = valuesOf(NORM);
      return valuesOf(`${LAYER}mlp.gate_proj.weight`).map(
        (value, index) => value * (norm[index % DENSE.hidden] ?? Number.NaN),
      );
    };
    const exact = withNorm(source);
    const errorsOf = async (method: string) => {
      const { out } = await quantize(source, { flags: [`--method=${method}`] });
      const errors = withNorm(out).map(
        (value, index) => (value - (exact[index] ?? 0)) ** 2,
      );
      const small = sum(errors.filter((_, index) => index % 8 === 0));
      return { small, others: sum(errors) - small };
    };
    const [balanced, rtn] = await Promise.all([
      errorsOf("balanced"),
      errorsOf("rtn"),
    ]);
    expect(balanced.small).toBeLessThan(rtn.small / 10);
    expect(balanced.others).toBeLessThan(1.2 * rtn.others);
  });

  const largest = fromBits(dtype, largestBits(dtype));
  const extremes = [
    0,
    fromBits(dtype, 1),
    fromBits(dtype, 300),
    1,
    largest / 100,
    largest,
  ];
  const extreme = (index: number) => extremes[index % extremes.length] ?? 0;
  test.each<[string, Value]>([
    ["only zeros", () => 0],
    [
      "zero, tiny and huge norms",
      (random, column, isNorm) =>
        isNorm ? extreme(column) : uneven(random, column, false),
    ],
    [
      "zero, tiny and huge columns",
      (random, column, isNorm) =>
        isNorm ? 1 : extreme(column) * (2 * random - 1),
    ],
    [
      "both",
      (random, column, isNorm) =>
        isNorm ? extreme(column >> 3) : extreme(column) * (2 * random - 1),
    ],
    [
      "rare huge weights",
      (random, column, isNorm) =>
        random < 1e-4 ? largest : uneven(random, column, isNorm),
    ],
  ])("%s give finite weights", async (_, value) => {
    const model = modelOf(
      { ...DENSE, hidden: 128, feedForward: 128 },
      dtype,
      value,
    );
    const { out, status } = await quantize(writeModel(scratchFolder(), model));
    expect(status).toBe(0);
    const valuesOf = valuesIn(out, dtype);
    for (const { name } of model.tensors) {
      expect(
        valuesOf(name).filter((one) => !(Math.abs(one) <= largest)),
        `in ${name}`,
      ).toEqual([]);
    }
  });
});

test.each([UP, NORM])("a NaN in %s is refused", async (name) => {
  const model = modelOf(DENSE, "F16");
  model.tensors
    .find((tensor) => tensor.name === name)
    ?.data?.writeUInt16LE(0x7e00, 2);
  const { status, stderr } = await quantize(writeModel(scratchFolder(), model));
  expect(status).toBe(1);
  expect(stderr).toContain(`${name} in model.safetensors holds a NaN`);
});

test("a mixture of experts is rounded to nearest, unless it asks for balanced", async () => {
  const source = writeModel(scratchFolder(), makeModel(MIXTURE));
  expect((await quantize(source)).recipe).toEqual({
    mode: "w4a16",
    group_size: 128,
  });
  expect(
    await quantize(source, { flags: ["--method=balanced"] }),
  ).toMatchObject({
    recipe: { method: "balanced" },
    warnings: expect.arrayContaining([
      expect.stringContaining("balanced is untested on Glm4MoeForCausalLM"),
    ]),
  });
});

describe("a model whose matrices take several ranges", () => {
  const model = modelOf({ ...DENSE, hidden: 1024, feedForward: 6144 }, "BF16");

  test("gets the same tensors from any workers, shards and parts, and from a server that ignores Range", async () => {
    const whole = writeModel(scratchFolder(), model);
    const expected = digestTensors(
      (await quantize(whole, { transfer: "{workers: 1}" })).out,
    );
    const { env } = await startHub(whole);
    const many = await quantize("Org/Model", {
      env,
      transfer: "{workers: 3, connections: 60, memory_mib: 128}",
    });
    expect(digestTensors(many.out)).toEqual(expected);

    const hub = await startHub(
      writeModel(scratchFolder(), model, { shards: 6 }),
    );
    const out = scratchFolder();
    await quantize("Org/Model", { env: hub.env, out, flags: ["--part=2/3"] });
    await quantize("Org/Model", { env: hub.env, out, flags: ["--part=1/3"] });
    expect(
      (await quantize("Org/Model", { env: hub.env, out })).stderr,
    ).toContain("Keeping");
    expect(digestTensors(out)).toEqual(expected);

    hub.cdn = await serve(proxyTo(hub.cdn, () => FAULTS.ignoredRange));
    hub.requests.length = 0;
    expect(
      digestTensors((await quantize("Org/Model", { env: hub.env })).out),
    ).toEqual(expected);
    // Each shard for its header and its stream, and once for the samples of each shard that it shares a layer with.
    expect(
      hub.requests.filter(({ host }) => host === "cdn").length,
    ).toBeLessThanOrEqual(6 * (2 + 4));
  });

  test("is sampled after its adapter is merged", async () => {
    const base = writeModel(scratchFolder(), model, { shards: 3 });
    const adapter = writeAdapter(scratchFolder(), loraOf(model, 4), {
      base_model_name_or_path: base,
    });
    const merged = await quantize(adapter, { flags: ["--mode=none"] });
    const [atOnce, inTurn] = await Promise.all([
      quantize(adapter),
      quantize(merged.out),
    ]);
    expect(atOnce.recipe.method).toBe("balanced");
    expect(digestTensors(atOnce.out)).toEqual(digestTensors(inTurn.out));
  });
});

const minioProgram = findMinio();

test.skipIf(!minioProgram)(
  "a norm that an adapter on disk replaces is balanced with its base in a bucket",
  async () => {
    const minio = await startMinio(minioProgram ?? "", "models");
    onTestFinished(() => minio.stop());
    const model = modelOf(DENSE, "BF16");
    const base = writeModel(scratchFolder(), model);
    const { env } = minio;
    await quantize(base, {
      env,
      out: "s3://models/base",
      flags: ["--mode=none"],
    });
    const tensors = [...loraOf(model, 4), adapterTensor(NORM, [DENSE.hidden])];
    const adapter = writeAdapter(scratchFolder(), tensors, {});
    const [inBucket, onDisk] = await Promise.all(
      ["s3://models/base", base].map((place) =>
        quantize(adapter, { env, flags: [`--base=${place}`] }),
      ),
    );
    expect(inBucket).toMatchObject({ status: 0, files: onDisk.files });
  },
);

describe("a sample that arrives damaged", () => {
  /** The Hub flips a bit in each read of the norm alone, until `hub.faults` is emptied. */
  async function setUp(shards: number) {
    const source = writeModel(scratchFolder(), modelOf(DENSE, "BF16"), {
      shards,
    });
    const {
      position = 0,
      data = Buffer.alloc(0),
      file = "",
    } = readTensors(source).get(NORM) ?? {};
    const hub = await startHub(source);
    const original = readFileSync(join(source, file));
    const damage: (typeof hub.faults)[number] = (
      response,
      { whole, start, end },
    ) => {
      hub.faults.push(damage);
      if (
        !whole.equals(original) ||
        start !== position ||
        end !== position + data.length
      ) {
        return false;
      }
      const bytes = Buffer.from(data);
      bytes.writeUInt8(bytes.readUInt8(0) ^ 64);
      response
        .writeHead(206, {
          "content-range": `bytes ${start}-${end - 1}/${whole.length}`,
        })
        .end(bytes);
      return true;
    };
    hub.faults.push(damage);
    const out = scratchFolder();
    const run = (...flags: string[]) =>
      quantize("Org/Model", { env: hub.env, out, flags });
    const expectToRecover = async () => {
      expect(readdirSync(out)).not.toContain("paddock.json");
      hub.faults.length = 0;
      expect((await run()).status).toBe(0);
      expect(digestTensors(out)).toEqual(
        digestTensors((await quantize(source)).out),
      );
    };
    return { hub, run, expectToRecover };
  }

  test("is found when its file has been verified", async () => {
    const { run, expectToRecover } = await setUp(1);
    expect(await run()).toMatchObject({
      status: 3,
      stderr: expect.stringContaining(`Two reads of ${NORM}`),
    });
    await expectToRecover();
  });

  test("is found by the last part, if another part read it from a shard that was not its own", async () => {
    const { hub, run, expectToRecover } = await setUp(3);
    const results = [];
    for (const part of ["1/3", "2/3", "3/3"]) {
      results.push({ part, ...(await run(`--part=${part}`)) });
    }
    const owners = results.filter(({ status }) => status !== 0);
    expect(owners).toHaveLength(1);
    hub.faults.length = 0;
    expect(await run(`--part=${owners[0].part}`)).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("different samples of the same layer"),
    });
    await expectToRecover();
  });
});
