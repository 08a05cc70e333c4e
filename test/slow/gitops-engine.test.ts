import { json } from "node:stream/consumers";
import { GetObjectCommand } from "@aws-sdk/client-s3";
import { describe, expect, onTestFinished, test } from "vitest";
import { LocalServing } from "#adapters/local/local-serving.ts";
import { openProgress } from "#base/io/progress-display.ts";
import { pythonSettings } from "#connect/adapters.ts";
import { serve } from "../support/http.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { findPython } from "../support/programs.ts";
import {
  BUCKET,
  eventually,
  submission,
  useWorlds,
  type World,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();

/** Plays the storage initializer: it copies what the pod's own arguments name. */
async function downloadWeights({ cluster, minio, storedKeys }: World) {
  const [pod] = await cluster.admin.list("Pod");
  const prefix =
    pod?.spec?.initContainers?.[0]?.args?.[0]?.replace(`s3://${BUCKET}/`, "") ??
    "none";
  const folder = scratchFolder();
  for (const Key of (await storedKeys()).filter((key) =>
    key.startsWith(prefix),
  )) {
    const { Body } = await minio.client.send(
      new GetObjectCommand({ Bucket: BUCKET, Key }),
    );
    writeFile(
      folder,
      Key.slice(prefix.length),
      (await Body?.transformToByteArray()) ?? "",
    );
  }
  return folder;
}

/** The CPU engine refuses the fields that only vLLM has. */
function speakVllm(engine: string) {
  return serve(async (request, response) => {
    const sent = request.method === "POST" ? await json(request) : undefined;
    const { prompt, max_tokens, stop } = Object(sent);
    const post = {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ prompt, max_tokens, stop }),
    };
    const reply = await fetch(engine + request.url, sent ? post : undefined);
    response.writeHead(reply.status).end(await reply.text());
  });
}

describe.skipIf(unavailable || !findPython())(
  "the GitOps loop with a real model",
  () => {
    test("the weights in the store answer the stress check, on the real CPU engine", async () => {
      const world = await start({
        settings: { hub: { endpoint: process.env["HF_ENDPOINT"] } },
        pipeline: { poll_s: 2 },
      });
      const { cluster } = world;
      world.secrets.HF_TOKEN = "";
      cluster.behave = () => "starting";
      world.merge({
        "submissions/smollm2.yaml": submission({
          model_repo: "HuggingFaceTB/SmolLM2-135M-Instruct",
          formatter: "chatml",
          generation_params: {
            max_input_tokens: 256,
            max_output_tokens: 24,
            best_of: 1,
          },
          stress: {
            requests: 3,
            timeout_s: 120,
            load: { levels: [2], requests: 4 },
          },
        }),
      });
      const run = await world.begin();
      expect(await run.start("upload").result).toMatchObject({ status: 0 });
      const deploy = run.start("deploy");
      await eventually(() => cluster.pods()).toHaveLength(1);

      const folder = await downloadWeights(world);
      const serving = new LocalServing({
        engine: "transformers",
        weightsFolder: () => folder,
        logFolder: scratchFolder(),
        ...pythonSettings(),
      });
      onTestFinished(() => serving.stop());
      const supervision = {
        signal: new AbortController().signal,
        progress: await openProgress(process.stderr),
      };
      const { endpoint } = await serving.start(
        Object.values(world.records())[0],
        supervision,
      );
      const proxyTo = await speakVllm(endpoint.url);
      cluster.behave = () => ({ proxyTo });

      expect(await deploy.result).toMatchObject({ status: 0 });
      await world.expectSettled(1);
      const [{ stress }] = Object.values(world.records());
      expect(
        stress.samples
          .map((sample: { reply: string }) => sample.reply)
          .join(""),
      ).toMatch(/\b[a-z]{3,} [a-z]{2,}\b/);
      expect(world.comment(1)).toMatch(
        /✅ Deployed[^]*3 of 3 requests answered[^]*135M parameters[^]*fp8: 269 MB → 163 MB/,
      );
    });
  },
);
