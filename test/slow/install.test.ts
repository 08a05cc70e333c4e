import { execFile } from "node:child_process";
import { readdirSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { findPython } from "../support/programs.ts";
import { commitSource } from "../support/source-copy.ts";

const SUBMISSION = `model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
formatter: chatml
generation_params: {temperature: 0, best_of: 1, max_input_tokens: 96, max_output_tokens: 8}
stress: {requests: 2, timeout_s: 120, load: none}
`;
const OWN_NODE = dirname(process.execPath);
const ACTIONS_NODE = resolve(".tools/bin");

/** The model comes from the real Hub, and the build's packages from the user's own registry. */
describe.skipIf(!findPython())("installed outside the checkout", () => {
  const run = async (
    cwd: string,
    node: string,
    program: string,
    ...args: string[]
  ) =>
    (
      await promisify(execFile)(program, args, {
        cwd,
        env: { ...process.env, PATH: `${node}:${process.env["PATH"]}` },
      })
    ).stdout;

  test.each([
    ["a tarball", OWN_NODE],
    ["a git URL", ACTIONS_NODE],
  ])("from %s, paddock runs a model on the Node in %s", async (kind, node) => {
    const [cwd, packed] = [scratchFolder(), scratchFolder()];
    const source =
      kind === "a tarball"
        ? join(
            packed,
            (
              await run(
                ".",
                OWN_NODE,
                "npm",
                "pack",
                "--silent",
                "--ignore-scripts",
                "--pack-destination",
                packed,
              )
            ).trim(),
          )
        : `git+file://${commitSource()}`;
    writeFile(cwd, "package.json", "{}");
    await run(cwd, OWN_NODE, "npm", "install", "--no-audit", source);
    expect(
      readdirSync(join(cwd, "node_modules")).filter(
        (name) => !name.startsWith("."),
      ),
    ).toEqual(["paddock"]);

    writeFile(cwd, "a.yaml", SUBMISSION);
    const bin = join(cwd, "node_modules/.bin/paddock");
    expect(
      await run(cwd, OWN_NODE, bin, "init", "--actions=team/paddock@v1"),
    ).toContain("written   .github/workflows/sync.yml");
    const record = JSON.parse(
      await run(
        cwd,
        node,
        bin,
        "run",
        "a.yaml",
        "--engine=transformers",
        `--work-dir=${scratchFolder()}`,
        "--json",
      ),
    );
    expect(record.stress).toMatchObject({
      passed: true,
      rounds: [{ requests: 2, failed: 0 }],
    });
  });
});
