// A real training run's checkpoints on one real vLLM. PADDOCK_TEST_CHECKPOINTS sets how many.

import { readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { PutObjectCommand } from "@aws-sdk/client-s3";
import { zip } from "es-toolkit";
import { expect, test } from "vitest";
import { scoreText } from "#serving/evaluation/logprobs.ts";
import { NO_ADAPTER } from "#serving/manifest/shared-base.ts";
import { startGateway } from "../support/gateway.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { runPeer, supervision } from "../support/peer.ts";
import { runPod } from "../support/pod-processes.ts";
import { findProgram } from "../support/programs.ts";
import { storeSecret } from "../support/store-secret.ts";
import { HELD_OUT, SMALL_GATE, runOf, train } from "../support/tickets.ts";
import { BUCKET, eventually, useWorlds } from "../support/world.ts";

const FOLDER = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm");
const COUNT = Number(process.env["PADDOCK_TEST_CHECKPOINTS"] ?? 3);
/** A ticket and its queue, in the model's template. */
const IDS = [
  1, 9690, 198, 40212, 357, 30, 2, 198, 1, 4093, 198, 5965, 14618, 553, 441,
  6612, 30, 2, 198, 1, 520, 9531, 198, 34, 2,
];
/** For each token, in nats. Both sides compute in 32 bits. */
const TOLERANCE = 0.01;

const { start, unavailable } = useWorlds();
const vllm = findProgram(join(FOLDER, "bin/vllm"), ".ci/install-engines");

function farthest(one: number[], other: number[]) {
  return Math.max(...zip(one, other).map(([a, b]) => Math.abs(a - b)));
}

test.skipIf(unavailable || !vllm)(
  "a run's checkpoints are ranked on one start of vLLM, and each answers as its merged form does",
  async () => {
    const cwd = scratchFolder();
    symlinkSync(join(FOLDER, "model"), join(cwd, "base"));
    const lessons = runOf(COUNT + 1);
    await train(cwd, lessons);
    writeFile(cwd, "ids.json", JSON.stringify(IDS));
    const merged = JSON.parse(
      await runPeer("test/slow/adapters.py", "score", cwd),
    );

    const world = await start({
      files: { "held-out.jsonl": HELD_OUT },
      settings: { policy: { max_gpus: 1, sources: [`s3://${BUCKET}/runs/`] } },
      pipeline: { poll_s: 2 },
    });
    const { cluster, minio } = world;
    const pod = runPod(cluster, join(FOLDER, "bin"), storeSecret(minio.env));
    const run = `runs/${cluster.namespace}/run`;
    const base = await world.putFolder(`${run}-base`, join(FOLDER, "model"));
    writeFile(cwd, "paddock.yaml", world.settingsWith());
    writeFile(cwd, "held-out.jsonl", HELD_OUT);
    /** Saves checkpoints to the bucket, and merges the files that `paddock new` writes for the pattern. */
    async function submit(names: string[], pattern: string) {
      for (const name of names) {
        await world.putFolder(`${run}/${name}`, join(cwd, name));
      }
      const sets = [
        ...SMALL_GATE,
        `base_model=${base}`,
        "evaluation.against=base",
        "idle_minutes=60",
      ];
      const { stdout, stderr } = await paddock(
        [
          "new",
          `s3://${BUCKET}/${run}/${pattern}`,
          ...sets.map((set) => `--set=${set}`),
        ],
        { cwd, env: { ...minio.env, HF_ENDPOINT: "" } },
      );
      expect(stderr).not.toMatch(/error|merged/);
      const files = stdout.trim().split("\n");
      const texts = files.map((file) => [
        file,
        readFileSync(join(cwd, file), "utf8"),
      ]);
      return { files, ...world.merge(Object.fromEntries(texts)) };
    }
    const [last = "", ...earlier] = Object.keys(lessons).toReversed();

    const sweep = await submit(earlier, "checkpoint-*");
    expect((await world.run()).failed).toEqual([]);
    const comment = world.comment(sweep.number);
    expect(comment).toContain(`✅ Deployed: ${COUNT}`);
    expect(comment).toMatch(/\| 1\. .* 12 of 12 .*Better than its base/);
    expect(comment).toMatch(/\| ([2-9]|10)\. `run-checkpoint-1_v1`/);

    const gateway = await startGateway({
      store: `s3://${BUCKET}/${cluster.namespace}`,
      env: minio.env,
    });
    const {
      files: [file = ""],
    } = await submit([last], `${last}*`);
    const began = performance.now();
    const synced = world.terminal(["sync"]);
    const request = {
      model: file.slice("submissions/".length, -".yaml".length),
      messages: JSON.parse(HELD_OUT.split("\n")[1] ?? "").messages.slice(0, -1),
      temperature: 0,
    };
    await eventually(
      async () =>
        (await gateway.call("/v1/chat/completions", request)).body.choices?.[0]
          .message.content,
    ).toBe("2");
    const seconds = (performance.now() - began) / 1000;
    expect(await synced).toMatchObject({ status: 0 });
    expect(cluster.startedPods).toHaveLength(1);

    const [{ endpoint }] = world.services();
    const adapterOf = (name: string) =>
      name === "base"
        ? NO_ADAPTER
        : world.records()[`run-${name}_v1`].adapter.name;
    const ask = (path: string, body: object) =>
      fetch(endpoint.url + path, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(body),
      });
    /** All are asked at once, and each while the others generate. */
    const errors = () =>
      Promise.all(
        Object.keys(merged).map(async (name) => {
          const model = adapterOf(name);
          const [positions] = await Promise.all([
            scoreText({ ...endpoint, model }, IDS, supervision.signal),
            ask("/v1/completions", {
              model,
              prompt: "1, 2,",
              max_tokens: 8,
              ignore_eos: true,
            }),
          ]);
          return farthest(
            positions.map(({ logprob }) => logprob),
            merged[name],
          );
        }),
      );
    const before = await errors();
    expect(Math.max(...before)).toBeLessThan(TOLERANCE);
    expect(farthest(merged[last], merged[earlier[0] ?? ""])).toBeGreaterThan(
      2 * TOLERANCE,
    );

    await pod.restart();
    const Key = `${cluster.namespace}/${adapterOf(last)}/adapter_model.safetensors`;
    const put = (name: string) =>
      minio.client.send(
        new PutObjectCommand({
          Bucket: BUCKET,
          Key,
          Body: readFileSync(join(cwd, name, "adapter_model.safetensors")),
        }),
      );
    const answerFor = async (model: string) => {
      const reply = await ask("/v1/completions", {
        model,
        prompt: "Hi",
        max_tokens: 1,
      });
      return `${reply.status} ${await reply.text()}`;
    };
    await put(earlier[0] ?? "");
    expect(await answerFor(adapterOf(last))).toMatch(
      /^500 .*does not match its checksum/,
    );
    expect(await answerFor("f".repeat(32))).toMatch(
      /^500 .*could not be fetched.*Not Found/,
    );
    expect(await answerFor(`../${adapterOf(last)}`)).toMatch(/^404/);
    const unload = await ask("/v1/unload_lora_adapter", {
      lora_name: NO_ADAPTER,
    });
    expect([unload.status, await unload.text()]).toEqual([404, ""]);
    await put(last);
    const after = await errors();
    expect(Math.max(...after)).toBeLessThan(TOLERANCE);
    process.stderr.write(
      `${comment.split("<details>")[0]}A further checkpoint answered after ${seconds.toFixed(1)} s, of which its stages took ${JSON.stringify(world.records()[`run-${last}_v1`].stages)}. The largest error of a log-probability was ${Math.max(...before, ...after)}.\n`,
    );
  },
);
