import { readFileSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { expect, test } from "vitest";
import { generatedFiles } from "../../scripts/generated-files.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { startNode } from "../support/processes.ts";

test("validate reports each file, and fails if one does", async () => {
  const cwd = scratchFolder();
  writeFile(cwd, "good.yml", "model_repo: Qwen/Qwen2.5-3B-Instruct\n");
  writeFile(
    cwd,
    "bad.yaml",
    "model_repo: Org/Model\ngeneration_params:\n  top-p: 1\n",
  );
  const files = ["good.yml", "bad.yaml", "gone.yaml"];

  expect(await paddock(["validate", ...files], { cwd })).toEqual({
    status: 1,
    stderr: "",
    stdout:
      "good.yml: ok (qwen-qwen2-5-3b-instruct)\n" +
      'bad.yaml:3:3: error: unknown key "top-p"; did you mean top_p?\n' +
      "gone.yaml:1:1: error: there is no such file; check the path\n",
  });
  expect(
    JSON.parse(
      (await paddock(["validate", "--json", ...files], { cwd })).stdout,
    ),
  ).toMatchObject([
    {
      file: "good.yml",
      ok: true,
      id_stem: "qwen-qwen2-5-3b-instruct",
      submission: { quantization: { mode: "fp8" } },
      errors: [],
      warnings: [],
    },
    {
      file: "bad.yaml",
      ok: false,
      submission: null,
      errors: [{ line: 3, column: 3, message: expect.any(String) }],
    },
    { file: "gone.yaml", ok: false },
  ]);
});

test("validate does not read an endless file to its end", async () => {
  expect(await paddock(["validate", "/dev/zero"])).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("256 KiB"),
  });
});

test("settings come from --config, else from ./paddock.yaml", async () => {
  const cwd = scratchFolder();
  writeFile(cwd, "a.yaml", "model_repo: Org/Model\n");
  writeFile(cwd, "paddock.yaml", "quantization: w4a16\n");
  writeFile(cwd, "other.yaml", "quantization: none\n");
  const modeWith = async (...args: string[]) =>
    JSON.parse(
      (await paddock(["validate", "a.yaml", "--json", ...args], { cwd }))
        .stdout,
    )[0].submission.quantization.mode;
  expect([await modeWith(), await modeWith("--config", "other.yaml")]).toEqual([
    "w4a16",
    "none",
  ]);
});

test("faults in the settings have their place and fix too", async () => {
  const cwd = scratchFolder();
  writeFile(
    cwd,
    "paddock.yaml",
    "clusters:\n  main:\n    gpu: {memory_gb: 40}\n  Bad Name: {}\npolicy: {vllm_args: [port]}\n",
  );
  const { status, stderr } = await paddock(["validate", "a.yaml"], { cwd });
  expect(status).toBe(1);
  expect(stderr).toContain(
    'paddock.yaml:3:11: error: unknown key "memory_gb"; did you mean memory_gib?',
  );
  expect(stderr).toMatch(
    /paddock\.yaml:4:\d+: error: the name of clusters\.Bad Name must be a name of at most 30/,
  );
  expect(stderr).toMatch(
    /paddock\.yaml:5:22: error: .*"port", but must be a flag of vllm serve other than/,
  );
});

test.each([
  [[]],
  [["launch"]],
  [["validate"]],
  [["quantize", "Org/Model", "--out", "x"]],
  [["quantize", "Org/Model", "--out", "x", "--mode", "int8"]],
  [
    [
      "quantize",
      "Org/Model",
      "--out",
      "x",
      "--mode",
      "fp8",
      "--group-size",
      "64",
    ],
  ],
  [["stress", "a.yaml", "--url", "localhost:8000"]],
])("paddock %j is wrong usage", async (args) => {
  expect(await paddock(args)).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringMatching(/error:|Usage:/),
  });
});

test("every subcommand's --help has an example", async () => {
  const names =
    (await paddock(["--help"])).stdout.match(/(?<=^ {2})(?!help)[a-z]+/gm) ??
    [];
  expect(names.length).toBeGreaterThan(15);
  for (const name of names) {
    expect(await paddock([name, "--help"])).toMatchObject({
      status: 0,
      stdout: expect.stringContaining(`Example:\n  paddock ${name}`),
    });
  }
});

test("the examples are valid, without warnings", async () => {
  const files = readdirSync("submissions/examples")
    .filter((name) => name.endsWith(".yaml"))
    .map((name) => resolve("submissions/examples", name));
  const { stdout } = await paddock(["validate", "--json", ...files]);
  expect(JSON.parse(stdout)).toMatchObject(
    files.map(() => ({ ok: true, warnings: [] })),
  );
});

test.each(Object.entries(generatedFiles()))(
  "%s is as `npm run generate` writes it",
  (path, content) => {
    expect(readFileSync(path, "utf8")).toBe(content);
  },
);

test("help into a closed pipe is silent", async () => {
  const { child, result } = startNode([
    resolve("dist/paddock.js"),
    "quantize",
    "--help",
  ]);
  child.stdout.destroy();
  expect(await result).toMatchObject({ status: 0, stderr: "" });
});
