import { readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import {
  GetObjectCommand,
  ListMultipartUploadsCommand,
  ListObjectsV2Command,
} from "@aws-sdk/client-s3";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { serve } from "../../support/http.ts";
import { findMinio, startMinio } from "../../support/minio.ts";
import {
  DENSE,
  makeModel,
  writeModel,
  type Model,
} from "../../support/models.ts";
import { paddock, scratchFolder, writeFile } from "../../support/paddock.ts";
import { proxyTo, refuse } from "../../support/proxy.ts";

const Bucket = "weights";
const program = findMinio();

describe.skipIf(program === undefined)("quantizing into S3", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  beforeAll(async () => {
    minio = await startMinio(program ?? "", Bucket);
  });
  afterAll(() => minio.stop());

  const dense = makeModel(DENSE);
  /** Its codes span several parts, and its scales lie in a later one. */
  function largeModel(): Model {
    const data = Buffer.from(
      Uint16Array.from(
        { length: 36 << 20 },
        (_, index) => 0x3c00 + (index % 1021),
      ).buffer,
    );
    const tensor = {
      name: "model.layers.1.mlp.up_proj.weight",
      dtype: "BF16",
      shape: [36 << 10, 1024],
      data,
    };
    return {
      config: { ...dense.config, num_nextn_predict_layers: 1 },
      tensors: [tensor, ...dense.tensors],
    };
  }

  function setUp(model: Model) {
    const source = writeModel(join(scratchFolder(), "source"), model, {
      shards: 2,
    });
    const quantize = (out: string) =>
      paddock(["quantize", source, "--mode", "fp8", "--out", out], {
        env: minio.env,
      });
    return { source, quantize };
  }

  async function keysUnder(Prefix: string) {
    const { Contents = [] } = await minio.client.send(
      new ListObjectsV2Command({ Bucket, Prefix }),
    );
    return Contents.map(({ Key = "" }) => Key.slice(Prefix.length));
  }

  test("stores the same bytes as in a folder", async () => {
    const { source, quantize } = setUp(largeModel());
    writeFile(source, "merges.txt", "");
    const folder = scratchFolder();
    await quantize(folder);
    expect(await quantize("s3://weights/large")).toMatchObject({ status: 0 });

    expect((await quantize("s3://weights/large")).stdout).toContain(
      "Already in",
    );

    const names = await keysUnder("large/");
    expect(names.toSorted()).toEqual(readdirSync(folder).toSorted());
    for (const name of names) {
      const { Body } = await minio.client.send(
        new GetObjectCommand({ Bucket, Key: `large/${name}` }),
      );
      expect({
        name,
        isEqual: readFileSync(join(folder, name)).equals(
          (await Body?.transformToByteArray()) ?? Buffer.of(0),
        ),
      }).toEqual({ name, isEqual: true });
    }
  });

  test("keeps similar prefixes apart, and reuses stored weights", async () => {
    const { quantize } = setUp(dense);
    expect((await quantize("s3://weights/m-v10")).stdout).toContain(
      "Written to s3://weights/m-v10/",
    );
    expect((await quantize("s3://weights/m-v1")).stdout).toContain(
      "Written to s3://weights/m-v1/",
    );
    expect((await quantize("s3://weights/m-v1/")).stdout).toContain(
      "Already in",
    );
    expect((await quantize("s3://weights")).stderr).toContain("is not empty");
  });

  test("leaves no index and no open upload after a NaN", async () => {
    const poisoned = dense.tensors.map((tensor, index) =>
      index === 0 ? { ...tensor, data: Buffer.alloc(264 * 512, 0xff) } : tensor,
    );
    expect(
      (
        await setUp({ ...dense, tensors: poisoned }).quantize(
          "s3://weights/nan",
        )
      ).status,
    ).toBe(1);
    expect(await keysUnder("nan/")).toEqual([]);
    const uploads = await minio.client.send(
      new ListMultipartUploadsCommand({
        Bucket,
        Prefix: "nan/model-00001-of-00002.safetensors",
      }),
    );
    expect(uploads.Uploads).toBeUndefined();
  });

  test("a bucket in another region is asked in the wrong one only once", async () => {
    const moved = refuse(301, "PermanentRedirect", {
      "x-amz-bucket-region": "eu-west-1",
    });
    const misdirected: unknown[] = [];
    const AWS_ENDPOINT_URL = await serve(
      proxyTo(minio.endpoint, ({ headers, method }) =>
        headers.authorization?.includes("/eu-west-1/") ||
        !misdirected.push(method)
          ? undefined
          : moved,
      ),
    );
    const { source } = setUp(largeModel());
    expect(
      await paddock(
        ["quantize", source, "--mode=fp8", "--out=s3://weights/moved"],
        {
          env: { ...minio.env, AWS_ENDPOINT_URL },
        },
      ),
    ).toMatchObject({ status: 0 });
    expect(misdirected).toEqual(["GET"]);
  });

  test("creates a bucket that is missing", async () => {
    expect((await setUp(dense).quantize("s3://fresh/x")).stdout).toContain(
      "Written to s3://fresh/x/",
    );
  });
});
