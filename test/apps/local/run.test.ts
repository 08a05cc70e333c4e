import { chmodSync, existsSync, readFileSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { sumBy } from "es-toolkit";
import OpenAI from "openai";
import { describe, expect, test, vi } from "vitest";
import { parse } from "yaml";
import type { Leaderboard } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { loraOf, writeAdapter } from "../../support/adapters.ts";
import { serve } from "../../support/http.ts";
import { startHub } from "../../support/hub.ts";
import {
  DENSE,
  makeModel,
  readTensors,
  writeModel,
} from "../../support/models.ts";
import {
  isRunning,
  paddock,
  scratchFolder,
  startPaddock,
  startWarmPaddock,
  writeFile,
} from "../../support/paddock.ts";
import { pairJudge } from "../../support/scoring.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";
import { failedStart } from "../../support/vllm-logs.ts";

const dense = makeModel(DENSE);
const MEASURED = "model_repo: Org/Model\nstress: {requests: 2}\n";
const UNSWEPT = "model_repo: Org/Model\nstress: {requests: 2, load: none}\n";
const FILE = `${UNSWEPT}evaluation: none\n`;

async function setUp() {
  const cwd = scratchFolder();
  const repo = writeTokenizer(writeModel(join(cwd, "repo"), dense));
  const hub = await startHub(repo);
  chmodSync(
    writeFile(
      cwd,
      "bin/vllm",
      `#!/bin/sh\nexec "${process.execPath}" "${resolve("test/support/vllm-stand-in.mjs")}" "$@"\n`,
    ),
    0o755,
  );
  const log = join(cwd, "vllm.json");

  const start = (
    file: string,
    { act = "", args = [] as string[], env = {}, isCold = false } = {},
  ) => {
    writeFile(cwd, "a.yaml", file);
    const own = {
      PATH: `${cwd}/bin:${process.env["PATH"]}`,
      STAND_IN_LOG: log,
      STAND_IN_ACT: act,
      PADDOCK_CACHE: join(cwd, "cache"),
      PADDOCK_PYTHON: "/no/python",
    };
    return (isCold ? startPaddock : startWarmPaddock)(
      ["run", "a.yaml", ...args],
      {
        cwd,
        env: { ...hub.env, ...own, ...env },
      },
    );
  };
  const record = async (file: string, ...args: string[]) =>
    JSON.parse(
      (await start(file, { args: ["--json", ...args] }).result).stdout,
    );
  const server = (): { args: string[]; pids: number[] } =>
    JSON.parse(readFileSync(log, "utf8"));
  const expectNoProcess = () =>
    vi.waitFor(
      () => expect(server().pids.filter(isRunning)).toEqual([]),
      10_000,
    );
  const read = (...path: string[]) =>
    readFileSync(join(cwd, ".paddock", ...path), "utf8");
  return { cwd, repo, hub, start, record, server, expectNoProcess, read };
}

test("run serves the quantized weights with the manifest's arguments, reports, and stops", async () => {
  const { start, server, expectNoProcess, read } = await setUp();
  const { status, stdout } = await start(MEASURED, { isCold: true }).result;
  expect(status).toBe(0);
  expect(stdout).toMatch(/^## ✅ Passed: `org-model_v1`\n[^]*Well met\./);
  expect(stdout).not.toMatch(/mermaid|<details>/);
  expect(read("reports", "org-model_v1.md")).toMatch(
    /^## ✅ Passed[^]*```mermaid[^]*<details>/,
  );
  await expectNoProcess();

  const record = JSON.parse(read("records", "org-model_v1.json"));
  expect(record).toMatchObject({
    format_version: 2,
    status: "inactive",
    reason: "paused",
    engine: "vllm",
    stress: { passed: true },
  });
  expect(record).not.toHaveProperty("endpoint");
  const { args } = parse(
    read("manifests", "default", `${record.service.name}.yaml`),
  ).spec.predictor.containers[0];
  const [verb, folder = "", host, , ...flags] = server().args;
  expect([verb, host, flags]).toEqual([
    "serve",
    "--host=127.0.0.1",
    args.slice(3).filter((flag) => !flag.startsWith("--shutdown-timeout")),
  ]);
  expect(server()).toMatchObject({ VLLM_MAX_STOP_STRINGS: "64" });
  expect(
    readTensors(folder).get("model.layers.0.mlp.up_proj.weight")?.dtype,
  ).toBe("F8_E4M3");
});

describe("several files", () => {
  const OTHER = `${FILE}generation_params: {temperature: 0.5}`;
  const BLEND =
    "submission_type: blend\nmembers: [{id: org-model_v1}, {id: org-model_v2}]\n";

  test("--serve leaves them behind the gateway until Ctrl-C, and the votes are there next time", async () => {
    const { cwd, start, expectNoProcess, read } = await setUp();
    writeFile(cwd, "b.yaml", OTHER);
    writeFile(cwd, "mix.yaml", BLEND);
    for (const votes of [1, 2]) {
      const { child, output, result } = start(FILE, {
        args: ["b.yaml", "mix.yaml", "--serve", "--port=0"],
        isCold: true,
      });
      await vi.waitFor(() => expect(output.stdout).toContain("Ctrl-C"), 30_000);
      const [, baseURL = ""] = /base_url="(.*?)"/.exec(output.stdout) ?? [];
      const client = new OpenAI({ baseURL, apiKey: "none" });
      const messages = [{ role: "user" as const, content: "Hello" }];
      expect(
        await client.chat.completions.create({ model: "b", messages }),
      ).toMatchObject({
        model: "org-model_v2",
        choices: [{ message: { content: "Well met." } }],
      });
      expect((await client.models.list()).data.map(({ id }) => id)).toContain(
        "mix",
      );
      expect(
        output.stderr.match(/✓ Starting/g),
        "they share a server",
      ).toHaveLength(1);

      const site = client.withOptions({ baseURL: baseURL.replace("/v1", "") });
      const { id } = await site.post<{ id: string }>("/battles", {
        body: { messages },
      });
      await site.post(`/battles/${id}/vote`, { body: { winner: "tie" } });
      await vi.waitFor(async () => {
        const { rows } = await site.get<Leaderboard>("/leaderboard");
        expect(sumBy(rows, ({ num_battles }) => num_battles)).toBe(2 * votes);
      }, 30_000);
      child.kill("SIGINT");
      expect((await result).status).toBe(0);
      await expectNoProcess();
      expect(JSON.parse(read("records", "org-model_v2.json"))).toMatchObject({
        status: "inactive",
      });
    }
  });

  test("mistakes are found before any model starts", async () => {
    const { cwd, start } = await setUp();
    writeFile(cwd, "other/a.yaml", OTHER);
    writeFile(cwd, "twin.yaml", `# The same\n${FILE}`);
    writeFile(cwd, "mix.yaml", BLEND);
    const { port } = new URL(await serve(() => undefined));
    for (const [args, message] of [
      [["twin.yaml"], "twin.yaml means the same version as a.yaml"],
      [["other/a.yaml", "--serve"], "would both be served as a"],
      [["mix.yaml"], "mix.yaml is a blend"],
      [[`--port=${port}`], `Port ${port} is in use`],
    ] as const) {
      expect((await start(FILE, { args: [...args] }).result).stderr).toContain(
        message,
      );
    }
    expect(existsSync(join(cwd, ".paddock"))).toBe(false);
  });
});

describe("versions", () => {
  test("an edit creates a version with the same weights and commit, and reverting it restores the old version", async () => {
    const { hub, record } = await setUp();
    const first = await record(FILE);
    hub.commit = "b".repeat(40);
    const edited = await record(`${FILE}generation_params: {temperature: 0.5}`);
    expect(edited).toMatchObject({
      id: "org-model_v2",
      weights_reused: true,
      model: first.model,
      service: first.service,
    });
    expect(await record(`# Back again\n${FILE}`)).toMatchObject({
      id: "org-model_v1",
      created_at: first.created_at,
      weights_reused: true,
    });
    expect(await record(FILE, "--resubmit")).toMatchObject({
      id: "org-model_v3",
      weights_reused: false,
      model: { commit: hub.commit },
    });
    expect(await record(FILE)).toMatchObject({
      id: "org-model_v3",
      model: { commit: hub.commit },
    });
  });

  test("a folder gets a new version when its content changes", async () => {
    const { repo, record } = await setUp();
    const file = FILE.replace("Org/Model", "./repo");
    expect(await record(file)).toMatchObject({
      id: "local-repo_v1",
      weights_reused: false,
    });
    writeFile(repo, "optimizer.pt", "no part of the model");
    expect(await record(file)).toMatchObject({
      id: "local-repo_v1",
      weights_reused: true,
    });
    writeModel(repo, {
      ...dense,
      tensors: dense.tensors.map((tensor) => ({ ...tensor, data: undefined })),
    });
    expect(await record(file)).toMatchObject({
      id: "local-repo_v2",
      weights_reused: false,
    });
  });

  test("an invalid submission gets no version, and transfers no weights", async () => {
    const { cwd, start } = await setUp();
    expect(await start(`${FILE}formatter: chat_template`).result).toMatchObject(
      { status: 1, stderr: expect.stringContaining("no chat template") },
    );
    expect(readdirSync(join(cwd, ".paddock/records"))).toEqual([]);
    expect(existsSync(join(cwd, ".paddock/weights"))).toBe(false);
  });
});

describe("failures", () => {
  test("failed requests fail the run and stop the server", async () => {
    const { start, expectNoProcess } = await setUp();
    const { status, stdout } = await start(FILE, {
      act: "refuse",
      isCold: true,
    }).result;
    expect(status).toBe(1);
    expect(stdout).toMatch(
      /^## ❌ Failed[^]*Failed requests: 100%[^]*Round 2, 2×: `status 500: engine dead/,
    );
    await expectNoProcess();
  });

  test.each([
    ["RuntimeError: No CUDA GPUs are available", "the platform", 3],
    ["ValueError: Following weights were not initialized", "the submission", 1],
  ])(
    "a start that fails with %s is the fault of %s, and the worker process is killed",
    async (cause, side, exitStatus) => {
      const { start, expectNoProcess } = await setUp();
      const { status, stdout } = await start(FILE, {
        act: "crash",
        args: ["--engine", "vllm"],
        env: { STAND_IN_OUTPUT: failedStart(cause) },
      }).result;
      expect(stdout).toContain(
        `**Start:** ${cause}. vllm serve exited with status 1.\n\nThe fault lies with ${side}`,
      );
      expect(status).toBe(exitStatus);
      await expectNoProcess();
    },
  );

  test("a server that dies under load is the platform's fault", async () => {
    const { start } = await setUp();
    expect(
      await start(MEASURED, { act: "die under load" }).result,
    ).toMatchObject({
      status: 3,
      stdout: expect.stringMatching(/Stress:[^]*uncorrectable ECC/),
    });
  });

  test("flags that vLLM refuses are the submission's fault, with no fallback to another engine", async () => {
    const { start } = await setUp();
    const result = await start(
      `${FILE}serving: {vllm_args: {kv-cache-dtype: fp3}}`,
      { act: "refuse its arguments" },
    ).result;
    expect(result).toMatchObject({
      status: 1,
      stdout: expect.stringContaining(
        "refused its arguments: --kv-cache-dtype=fp3",
      ),
    });
  });

  test("a work folder that is a file gets no stack trace", async () => {
    const { start } = await setUp();
    expect(
      (await start(FILE, { args: ["--work-dir", "a.yaml"] }).result).stderr,
    ).toMatch(
      /^error: .*a\.yaml.*\nThat path is a file, but a folder is needed.*\n$/,
    );
  });

  test("if vLLM cannot run, the CPU engine is tried, and reports what it is missing", async () => {
    const { start } = await setUp();
    const { status, stdout, stderr } = await start(FILE, {
      act: "crash",
      env: {
        STAND_IN_OUTPUT: failedStart("ValueError: Failed to find a kernel"),
      },
    }).result;
    expect(stderr).toContain("vllm serve exited with status 1");
    expect(stdout).toContain("needs Python 3.11 to 3.14");
    expect(status).toBe(3);
  });

  test("a NaN is the submission's fault", async () => {
    const { repo, record } = await setUp();
    writeModel(repo, {
      ...dense,
      tensors: dense.tensors.map((tensor) => ({
        ...tensor,
        data: Buffer.alloc(tensor.data?.length ?? 0, 0xff),
      })),
    });
    expect(await record(FILE)).toMatchObject({
      status: "failed",
      failure: { stage: "upload", fault: "input" },
    });
  });
});

test.each([
  { signal: "SIGINT", act: "hang", status: 130 },
  { signal: "SIGINT", act: "start slowly", status: 130 },
  { signal: "SIGTERM", act: "hang", status: 143 },
  { signal: "SIGKILL", act: "hang", status: null },
] as const)(
  "$signal leaves no process behind when the server is told to $act",
  async ({ signal, act, status }) => {
    const { start, server, expectNoProcess } = await setUp();
    const { child, output, result } = start(FILE, { act, isCold: true });
    await vi.waitFor(() => {
      expect(server().pids.filter(isRunning)).toHaveLength(2);
      expect(output.stderr.includes("✓ Starting")).toBe(act === "hang");
    }, 30_000);
    // npm forwards a signal that the terminal has already sent.
    child.kill(signal);
    setTimeout(() => child.kill(signal), 1);
    expect((await result).status).toBe(status);
    await expectNoProcess();
  },
);

test("run measures the source once, gates on it, and compare judges two local versions", async () => {
  const { cwd, start, record, expectNoProcess } = await setUp();
  const url = await serve(
    pairJudge((a, b) => (a.length > b.length ? "[[A]]" : "[[B]]")),
  );
  writeFile(cwd, "paddock.yaml", `evaluation: {judge: "${url}"}`);
  const evaluation =
    "evaluation: {against: source, samples: 8, limits: {max_kl: 0.1}}\n";
  const first = await record(UNSWEPT + evaluation);
  expect(first.evaluation.reference).toMatchObject({
    id: "source",
    perplexity_ratio: expect.closeTo(1.25, 4),
  });

  const { status, stdout, stderr } = await start(
    `${UNSWEPT}${evaluation.replace("0.1", "0.01")}generation_params: {temperature: 0.25}`,
  ).result;
  expect([status, stdout]).toEqual([
    1,
    expect.stringMatching(
      /^## ❌ Failed.*\n\n\*\*Better than org-model_v1: wins 100% .*Damage against its source.*25% higher[^]*max_kl is 0.01/,
    ),
  ]);
  expect(stderr).not.toContain("Scoring the texts");
  await expectNoProcess();
  expect(readdirSync(join(cwd, ".paddock", "records"))).toHaveLength(2);

  const compared = await paddock(
    ["compare", "org-model_v1", "a.yaml", "--json"],
    { cwd },
  );
  expect(JSON.parse(compared.stdout)).toMatchObject({
    against: "org-model_v2",
    win_rate: 0,
    pairs: 8,
    judge: url,
  });
});

test("adapters share one vLLM and one load sweep, and are merged where vLLM does not run", async () => {
  const { cwd, start, expectNoProcess } = await setUp();
  const fileOf = (lora_alpha: number) => {
    const config = { base_model_name_or_path: "Org/Model", lora_alpha };
    writeAdapter(join(cwd, `run/${lora_alpha}`), loraOf(dense, 4), config);
    return `model_repo: ./run/${lora_alpha}\nadapter: shared\nevaluation: {samples: 1}\nstress: {requests: 2, load: {levels: [2]}}\n`;
  };
  writeFile(cwd, "b.yaml", fileOf(2));
  const { status, stdout, stderr } = await start(fileOf(1), {
    args: ["b.yaml"],
  }).result;
  expect(status).toBe(0);
  expect(stderr.match(/✓ Starting vllm/g)).toHaveLength(1);
  expect(stdout).toContain(
    "The load sweep ran once on this service, with local-1_v1.",
  );
  await expectNoProcess();

  // transformers cannot be installed here, so these runs end once they have merged.
  for (const options of [
    { args: ["--engine=transformers"] },
    { act: "crash" },
  ]) {
    const merged = await start(fileOf(1), options).result;
    expect(merged.stdout).toMatch(/local-1_v1[^]*so this adapter was merged/);
    expect(merged.stdout).not.toContain("shared: rank");
  }
});
