import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { meanBy, range } from "es-toolkit";
import { expect, test } from "vitest";
import { MIB } from "#base/units.ts";
import { familyOf } from "#model/weights/checkpoint/architectures.ts";
import { readWholeModel } from "#model/weights/checkpoint/checkpoint.ts";
import { FAMILIES } from "#model/weights/checkpoint/families.ts";
import { openFolderSource } from "#model/weights/checkpoint/folder-source.ts";
import type { Balance } from "#model/weights/kernels/balance.ts";
import { rangesOf } from "#model/weights/kernels/ranges.ts";
import { Slots } from "#model/weights/kernels/slots.ts";
import { planWeights } from "#model/weights/recipe/plan.ts";
import { Sampler } from "#model/weights/transfer/sampler.ts";
import { readTensors, writeShard } from "../support/models.ts";
import { paddock, scratchFolder } from "../support/paddock.ts";
import { runPeer, supervision } from "../support/peer.ts";
import { findPython } from "../support/programs.ts";

/** Writes an f32 model with the balanced method's factors, and nothing rounded to four bits. Returns its family and how many matrices changed. */
async function foldAlone(source: string, out: string) {
  const checkpoint = await readWholeModel(
    await openFolderSource(source, supervision.signal),
  );
  const recipe = {
    mode: "w4a16",
    group_size: 128,
    method: "balanced",
  } as const;
  const slots = new Slots(1, 8 * MIB);
  const balances = new Map<string, Balance | undefined>();
  for (const { folds = [], source: file, spans } of planWeights(
    checkpoint,
    recipe,
  ).files) {
    const sampler = new Sampler(folds, file.name, {
      slots: 1,
      slotBytes: 8 * MIB,
      round: (values, dtype) => slots.round(values, dtype),
      convert: async (slot, name, rows) => {
        const input = slots.inputOf(slot, rows);
        input.set(
          readFileSync(join(source, name)).subarray(
            rows.start,
            rows.start + rows.length,
          ),
        );
        return slots.convert(input, rows, name);
      },
    });
    for (const rows of rangesOf(spans, 8 * MIB)) {
      (await sampler.complete(rows)).balances?.forEach((balance, name) =>
        balances.set(name, balance),
      );
    }
  }
  const tensors = [...readTensors(source).values()].map((tensor) => {
    const { bytes, columns, rows } = balances.get(tensor.name) ?? {};
    const data = Buffer.from(bytes ?? tensor.data);
    for (const index of range(columns ? data.length / 4 : 0)) {
      const width = columns?.length ?? 1;
      const factor =
        (columns?.[index % width] ?? 1) *
        (rows?.[Math.floor(index / width)] ?? 1);
      data.writeFloatLE(data.readFloatLE(4 * index) * factor, 4 * index);
    }
    return { ...tensor, data };
  });
  mkdirSync(out);
  writeShard(join(out, "model.safetensors"), tensors);
  copyFileSync(join(source, "config.json"), join(out, "config.json"));
  const rescaled = [...balances.values()].filter((balance) =>
    balance?.columns?.some((factor) => factor > 2),
  );
  return { family: familyOf(checkpoint.config), rescaled: rescaled.length };
}

test.skipIf(!findPython())(
  "in each family that has folds, they alone leave the logits as they are, and balanced has less error than rtn",
  async () => {
    const root = scratchFolder();
    const transformers = async (verb: string) =>
      JSON.parse(await runPeer("test/slow/folds.py", verb, root));
    const families = [];
    for (const name of await transformers("write")) {
      const cwd = join(root, name);
      const { family, rescaled } = await foldAlone(
        join(cwd, "source"),
        join(cwd, "folded"),
      );
      families.push(family);
      expect.soft(rescaled, name).toBeGreaterThanOrEqual(6);
      const quantize = ["quantize", "source", "--mode=w4a16"];
      expect(
        await Promise.all([
          paddock([...quantize, "--out=balanced"], { cwd }),
          paddock([...quantize, "--out=rtn", "--method=rtn"], { cwd }),
        ]),
      ).toMatchObject([
        { stdout: expect.stringContaining(", balanced:") },
        { status: 0 },
      ]);
    }
    expect(new Set(families)).toEqual(
      new Set(FAMILIES.filter(({ folds }) => folds)),
    );

    const errors: Record<
      string,
      Record<"folded" | "balanced" | "rtn", number>
    > = await transformers("judge");
    for (const [name, { folded, balanced, rtn }] of Object.entries(errors)) {
      expect.soft(folded, name).toBeLessThan(1e-4);
      expect.soft(balanced, name).toBeLessThan(rtn);
    }
    expect(
      meanBy(Object.values(errors), ({ balanced, rtn }) => balanced / rtn),
    ).toBeLessThan(0.7);
  },
);
