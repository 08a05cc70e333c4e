import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { newRepo } from "../../../support/hub-writes.ts";
import { startHub } from "../../../support/hub.ts";
import {
  DENSE,
  digestTensors,
  makeModel,
  writeModel,
} from "../../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../../support/paddock.ts";

/** Team/Model-FP8 holds Paddock's fp8 output for Org/Model. */
async function setUp() {
  const cwd = scratchFolder();
  writeFile(cwd, "paddock.yaml", "hub: {organization: Team}");
  const hub = await startHub(
    writeModel(join(cwd, "repo"), makeModel(DENSE), { shards: 2 }),
  );
  const quantize = async (mode = "fp8") => {
    const out = scratchFolder();
    const { stdout, stderr } = await paddock(
      ["quantize", "Org/Model", "--mode", mode, "--out", out, "--json"],
      { cwd, env: { ...hub.env, HF_TOKEN: "token" } },
    );
    return { ...JSON.parse(stdout), stderr, out, tensors: digestTensors(out) };
  };
  const computed = await quantize();
  const repo = newRepo();
  cpSync(computed.out, repo.folder, { recursive: true });
  writeFile(repo.folder, "stray.safetensors", "not of the model");
  hub.repos.set("Team/Model-FP8", repo);
  return { hub, repo, computed, quantize };
}

test("balanced weights are looked for in a repo of their own", async () => {
  const { hub, quantize } = await setUp();
  const computed = await quantize("w4a16");
  hub.repos.set("Team/Model-W4A16-Balanced", {
    ...newRepo(),
    folder: computed.out,
  });
  expect(await quantize("w4a16")).toMatchObject({
    copied_from: "Team/Model-W4A16-Balanced",
    files: computed.files,
  });
});

test("published weights of the same commit and recipe are copied", async () => {
  const { computed, quantize } = await setUp();
  const copied = await quantize();
  expect(computed.copied_from).toBeUndefined();
  expect(copied).toMatchObject({
    copied_from: "Team/Model-FP8",
    name: computed.name,
    files: computed.files,
    tensors: computed.tensors,
  });
  expect(copied.stderr).not.toContain("Quantizing");
  expect(existsSync(join(copied.out, "stray.safetensors"))).toBe(false);
});

test("published weights of another commit or recipe are not copied", async () => {
  const { hub, repo, quantize } = await setUp();
  hub.repos.set("Team/Model-W4A16", repo);
  expect(await quantize("w4a16")).not.toHaveProperty("copied_from");
  hub.commit = "b".repeat(40);
  expect(await quantize()).not.toHaveProperty("copied_from");
});

test("a file that was changed after publishing never reaches the store", async () => {
  const { repo, computed, quantize } = await setUp();
  const path = join(repo.folder, "model-00002-of-00002.safetensors");
  const bytes = readFileSync(path);
  writeFileSync(path, bytes.fill(1, bytes.length - 4));
  const result = await quantize();
  expect(result.stderr).toContain(
    "does not match the checksum in the weights index",
  );
  expect(result).not.toHaveProperty("copied_from");
  expect(result.tensors).toEqual(computed.tensors);
});
