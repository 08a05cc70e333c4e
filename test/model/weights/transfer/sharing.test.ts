// One model over several workers, and over several machines.

import { readFileSync, readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { range, sum } from "es-toolkit";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { GIB, MIB } from "#base/units.ts";
import { shardsOf } from "#model/weights/recipe/shares.ts";
import {
  limitsOf,
  transferSchema,
} from "#model/weights/recipe/transfer-limits.ts";
import { openFolderStore } from "#model/weights/store/folder-store.ts";
import { serve } from "../../../support/http.ts";
import { startHub } from "../../../support/hub.ts";
import { findMinio, startMinio } from "../../../support/minio.ts";
import { DENSE, makeModel, writeModel } from "../../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";
import { type Fault, passOn, proxyTo } from "../../../support/proxy.ts";

const dense = makeModel(DENSE);
const minioProgram = findMinio();

function contentsOf(folder: string) {
  return readdirSync(folder).map((name) => [
    name,
    readFileSync(join(folder, name)).toString("base64"),
  ]);
}

describe("workers", () => {
  test.each([
    { cores: 2, gib: 8, settings: {}, workers: 2 },
    { cores: 48, gib: 256, settings: {}, workers: 48 },
    { cores: 64, gib: 1, settings: {}, workers: 8 },
    { cores: 64, gib: 0.1, settings: {}, workers: 1 },
    { cores: 64, gib: 256, settings: { memory_mib: 192 }, workers: 3 },
    { cores: 64, gib: 256, settings: { connections: 2 }, workers: 2 },
    { cores: 2, gib: 8, settings: { workers: 8 }, workers: 8 },
  ])(
    "are $workers on $cores cores with $gib GiB and $settings",
    ({ cores, gib, settings, workers }) => {
      const machine = { cores, memoryBytes: gib * GIB };
      expect(limitsOf(transferSchema.parse(settings), machine).workers).toBe(
        workers,
      );
    },
  );

  test.skipIf(minioProgram === undefined)(
    "share the ranges of one file, and store what one worker does",
    async () => {
      const values = Uint16Array.from(
        { length: 48 * MIB },
        (_, index) => 0x3c00 + (index % 1021),
      );
      const tensor = {
        name: "model.layers.1.mlp.up_proj.weight",
        dtype: "BF16",
        shape: [48 << 10, 1024],
        data: Buffer.from(values.buffer),
      };
      const model = {
        config: { ...dense.config, num_nextn_predict_layers: 1 },
        tensors: [tensor, ...dense.tensors],
      };
      const hub = await startHub(writeModel(scratchFolder(), model));
      const minio = await startMinio(minioProgram ?? "", "weights");
      const filesWith = async (transfer: string, out: string) => {
        const cwd = scratchFolder();
        writeFile(cwd, "paddock.yaml", `transfer: ${transfer}`);
        const { stdout } = await paddock(
          ["quantize", "Org/Model", "--mode=w4a16", `--out=${out}`, "--json"],
          { cwd, env: { ...hub.env, ...minio.env } },
        );
        return JSON.parse(stdout).files;
      };
      try {
        const alone = await filesWith("{workers: 1}", scratchFolder());
        // Each worker has one connection, and no range is sent until all three have asked for one.
        let requests = 0;
        let open = () => {};
        const allAsked = new Promise<void>((resolve) => (open = resolve));
        const hold: Fault = async ({ response, forward }) => {
          if (requests === 1 + 3) {
            open();
          }
          await allAsked;
          passOn(await forward(), response);
        };
        hub.cdn = await serve(
          proxyTo(hub.cdn, () => ((requests += 1) > 1 ? hold : undefined)),
        );
        const three =
          "{workers: 3, connections: 3, memory_mib: 128, stall_s: 600}";
        expect(await filesWith(three, "s3://weights/three")).toEqual(alone);
        expect(await filesWith(three, scratchFolder())).toEqual(alone);
      } finally {
        await minio.stop();
      }
    },
  );
});

describe("parts", () => {
  test("have each shard once, and differ by at most one shard's bytes", () => {
    fc.assert(
      fc.property(
        fc.array(fc.integer({ min: 1, max: 5e9 }), { minLength: 1 }),
        fc.integer({ min: 1, max: 12 }),
        (sizes, count) => {
          const shards = sizes.map((size, index) => ({
            name: String(index),
            source: { name: String(index), size },
          }));
          const shares = range(count).map((index) =>
            [...shardsOf(shards, { number: index + 1, count })].map(Number),
          );
          expect(shares.flat().toSorted((a, b) => a - b)).toEqual(
            range(sizes.length),
          );
          const bytes = shares.map((share) =>
            sum(share.map((index) => sizes[index] ?? 0)),
          );
          expect(Math.max(...bytes) - Math.min(...bytes)).toBeLessThanOrEqual(
            Math.max(...sizes),
          );
        },
      ),
      { seed: 13 },
    );
  });

  async function setUp(from: "hub" | "folder" = "hub") {
    const folder = writeModel(scratchFolder(), dense, { shards: 4 });
    const hub = await startHub(folder);
    const out = scratchFolder();
    const source = from === "hub" ? "Org/Model" : folder;
    const quantize = (...flags: string[]) =>
      paddock(["quantize", source, "--mode=fp8", `--out=${out}`, ...flags], {
        env: hub.env,
      });
    const part = async (text: string) =>
      JSON.parse((await quantize("--part", text, "--json")).stdout);
    const expectAsWhole = async () => {
      const whole = scratchFolder();
      await quantize(`--out=${whole}`);
      expect(contentsOf(out)).toEqual(contentsOf(whole));
    };
    return { folder, out, quantize, part, expectAsWhole };
  }

  test.each(["hub", "folder"] as const)(
    "of a model in a %s run in any order or twice, and the last completes the weights",
    async (from) => {
      const { out, quantize, part, expectAsWhole } = await setUp(from);
      expect(await part("3/3")).toMatchObject({ complete: false });
      expect(await part("1/3")).toMatchObject({ complete: false });
      expect(await quantize("--part=3/3")).toMatchObject({
        status: 0,
        stdout: expect.stringContaining("once the other parts have run"),
        stderr: expect.stringContaining("Keeping"),
      });
      expect(readdirSync(out).filter((name) => name.endsWith(".json"))).toEqual(
        [],
      );
      // vLLM would read a receipt with that ending as a shard.
      expect(
        readdirSync(out).filter((name) => name.endsWith(".safetensors")),
      ).toHaveLength(3);
      expect(await part("2/3")).toMatchObject({
        complete: true,
        reused: false,
      });
      expect(await part("1/3")).toMatchObject({ complete: true, reused: true });
      await expectAsWhole();
    },
  );

  test("run at once, also if there are more parts than shards", async () => {
    const { part, expectAsWhole } = await setUp();
    const results = await Promise.all(range(1, 6).map((k) => part(`${k}/5`)));
    expect(results.map(({ complete }) => complete)).toContain(true);
    await expectAsWhole();
  });

  test.each(["hub", "folder"] as const)(
    "of a model in a %s are completed by a run without --part",
    async (from) => {
      const { quantize, part, expectAsWhole } = await setUp(from);
      await part("1/2");
      expect((await quantize()).status).toBe(0);
      await expectAsWhole();
    },
  );

  test("make a shard again that was damaged after its part had run", async () => {
    const { out, part, expectAsWhole } = await setUp();
    await part("1/2");
    const shard = readdirSync(out).find((name) => name.startsWith("model-"));
    writeFile(out, shard ?? "", "damaged");
    expect(await part("2/2")).toMatchObject({ complete: true });
    await expectAsWhole();
  });

  test("of a folder that has changed are not mixed", async () => {
    const { folder, part, expectAsWhole } = await setUp("folder");
    await part("1/2");
    const tensors = dense.tensors.map((tensor) => ({
      ...tensor,
      data: Buffer.alloc(tensor.data?.length ?? 0, 0x3c),
    }));
    writeModel(folder, { ...dense, tensors }, { shards: 4 });
    expect(await part("2/2")).toMatchObject({ complete: false });
    expect(await part("1/2")).toMatchObject({ complete: true });
    await expectAsWhole();
  });

  test.each([
    { flags: ["--part=0/4"], says: "with K from 1 to N" },
    { flags: ["--part=5/4"], says: "There is no part 5/4" },
    { flags: ["--part=2"], says: "Write it as K/N" },
    { flags: ["--part=1/999"], says: "N at most 256" },
    {
      flags: ["--part=1/2", "--engine=llm-compressor"],
      says: "needs the whole model",
    },
  ])("are refused for $flags", async ({ flags, says }) => {
    const { out, quantize } = await setUp();
    const { status, stderr } = await quantize(...flags);
    expect(stderr).toContain(says);
    expect(status).not.toBe(0);
    expect(readdirSync(out)).toEqual([]);
  });

  test("on a shared disk spare each other's temporary files, until those are old", async () => {
    const out = scratchFolder();
    const [fresh, old] = [
      ".partial-4194305-a@there",
      ".partial-4194305-b@there",
    ];
    writeFile(out, fresh, "");
    utimesSync(writeFile(out, old, ""), 0, 0);
    await openFolderStore(out).list();
    expect(readdirSync(out)).toEqual([fresh]);
  });
});
