// Checkpoints that a trainer has written to a bucket.

import { DeleteObjectCommand, PutObjectCommand } from "@aws-sdk/client-s3";
import { range } from "es-toolkit";
import pMap from "p-map";
import { describe, expect, test } from "vitest";
import { loraOf, writeAdapter } from "../support/adapters.ts";
import { serve } from "../support/http.ts";
import {
  DENSE,
  describeModel,
  makeModel,
  writeModel,
} from "../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { proxyTo } from "../support/proxy.ts";
import { writeTokenizer } from "../support/tokenizer.ts";
import { BUCKET, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/my run.yaml";
const ID = "run-7-checkpoint-4";

async function begin() {
  const world = await start();
  const root = `runs/${world.cluster.namespace}`;
  const put = (key: string, Body: string | Buffer) =>
    world.minio.client.send(
      new PutObjectCommand({ Bucket: BUCKET, Key: `${root}/${key}`, Body }),
    );
  const putFolder = (prefix: string, folder: string) =>
    world.putFolder(`${root}/${prefix}`, folder);
  const proxy = { reads: [] as string[], before: async (_url: string) => {} };
  const forward = proxyTo(world.minio.endpoint, () => undefined);
  const endpoint = await serve(async (request, response) => {
    proxy.reads.push(request.url ?? "");
    await proxy.before(request.url ?? "");
    forward(request, response);
  });
  const url = `s3://${BUCKET}/${root}`;
  const store = { url: `s3://${BUCKET}/${world.cluster.namespace}`, endpoint };
  world.github.push({
    "paddock.yaml": world.settingsWith({
      settings: { store, policy: { sources: [`${url}/`] } },
    }),
  });
  return { world, root, url, put, putFolder, proxy };
}

describe.skipIf(unavailable)("a checkpoint in a bucket", () => {
  test("goes through the loop as an adapter on a base, among siblings and over 1,000 keys", async () => {
    const { world, root, url, put, putFolder, proxy } = await begin();
    const lora = loraOf(describeModel(DENSE), 4);
    await putFolder(
      "base",
      writeModel(scratchFolder(), makeModel(DENSE), { shards: 2 }),
    );
    await putFolder("run-7", writeTokenizer(scratchFolder()));
    await putFolder(
      "run-7/checkpoint-4",
      writeAdapter(scratchFolder(), lora, {
        base_model_name_or_path: "/mnt/base",
      }),
    );
    await putFolder(
      "run-7/checkpoint-40",
      writeAdapter(scratchFolder(), [], { peft_type: "IA3" }),
    );
    await put("run-7/checkpoint-4/optimizer.safetensors", "state");
    // These sort before the adapter's files, which so are on the listing's second page.
    await pMap(
      range(1001),
      (rank) => put(`run-7/checkpoint-4/${rank}_optim_states.pt`, "state"),
      { concurrency: 8 },
    );

    const model = {
      model_repo: `${url}/run-7/checkpoint-4/`,
      base_model: `${url}/base`,
    };
    const pull = world.github.openPull({
      [FILE]: submission(model),
      "submissions/other.yaml": submission({
        model_repo: `${url}-other/run-7`,
      }),
      "submissions/typo.yaml.txt": submission(),
    });
    await world.check(pull);
    expect(world.comment(1)).toContain(`The merge deploys ${ID}_v1`);
    expect(world.comment(1)).toContain("to be added to policy.sources");
    expect(world.comment(1)).toMatch(
      /typo\.yaml\.txt.*end its name with \.yaml/,
    );
    const trial = writeFile(scratchFolder(), "trial.yaml", submission(model));
    expect(
      await paddock(["check", trial], {
        cwd: scratchFolder(),
        env: world.minio.env,
      }),
      "a file that no merge deploys needs no policy.sources, as for paddock new",
    ).toMatchObject({ status: 0 });
    world.github.merge(1);
    const Key = `${root}/run-7/checkpoint-4/optimizer.safetensors`;
    await world.minio.client.send(
      new DeleteObjectCommand({ Bucket: BUCKET, Key }),
    );
    await world.run();
    await world.expectSettled(1);
    expect(world.comment(1)).toMatch(/Deployed[^]*Base +\| `s3:\S+\/base` at/);
    expect(world.comment(1)).not.toContain("resolved after the merge");
    expect(
      proxy.reads.filter((read) =>
        /optim|checkpoint-40\//.test(read.split("?")[0] ?? ""),
      ),
    ).toEqual([]);

    world.revert(1);
    await world.run();
    await world.expectSettled(0);
  });

  test("that is overwritten after its check or during its upload is an error, until it is resubmitted", async () => {
    const { world, url, putFolder, proxy } = await begin();
    const save = (dtype: "BF16" | "F16") =>
      putFolder(
        "run-7/checkpoint-4",
        writeTokenizer(
          writeModel(scratchFolder(), describeModel(DENSE, dtype)),
        ),
      );
    const failures = () =>
      Object.values(world.records()).map((record) => record.failure?.message);
    const OVERWRITTEN = expect.stringContaining(
      "has been overwritten or deleted since it was checked",
    );
    const resubmit = () =>
      world.run({ inputs: { request: "resubmit", targets: FILE } });
    await save("BF16");
    await world.check(
      world.github.openPull({
        [FILE]: submission({ model_repo: `${url}/run-7/checkpoint-4` }),
      }),
    );
    await save("F16");
    world.github.merge(1);
    await world.run();
    expect(failures()).toEqual([OVERWRITTEN]);

    proxy.before = async (request) => {
      if (request.includes("model.safetensors?uploads")) {
        await save("BF16");
      }
    };
    await resubmit();
    expect(failures().at(-1)).toEqual(
      expect.stringMatching(/model\.safetensors has been overwritten/),
    );
    expect(
      (await world.storedKeys()).filter((key) => key.endsWith(".safetensors")),
    ).toEqual([]);

    await resubmit();
    await world.expectSettled(1);
  });
});
