// The built command against real MinIO, behind proxies that have other stores' rules.

import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { CreateMultipartUploadCommand } from "@aws-sdk/client-s3";
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest";
import { stringify } from "yaml";
import { S3Objects } from "#adapters/s3/objects.ts";
import { openS3Store } from "#adapters/s3/store.ts";
import {
  limitsOf,
  transferSchema,
} from "#model/weights/recipe/transfer-limits.ts";
import { ROUTING_KEY } from "#pipeline/arena/leaderboard/routing.ts";
import { SINGLE_VOTES } from "#pipeline/record/store-keys.ts";
import {
  HELLO,
  PATIENTLY,
  SECRET,
  TOKEN,
  routeOf,
  routingOf,
  startEngine,
} from "../../support/gateway.ts";
import { startGitHub } from "../../support/github/github.ts";
import { startHub } from "../../support/hub.ts";
import { findMinio, startMinio } from "../../support/minio.ts";
import { DENSE, makeModel, padded, writeModel } from "../../support/models.ts";
import {
  LOOPBACK_NAMES,
  STORE_DOMAIN,
  type StoreKind,
  serveStore,
} from "../../support/other-stores.ts";
import {
  scratchFolder,
  startWarmPaddock,
  writeFile,
} from "../../support/paddock.ts";
import { FAULTS, type Fault } from "../../support/proxy.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";

const Bucket = "weights";
const program = findMinio();
const VIRTUAL = "takes only virtual-hosted addresses";
const NO_CHECKSUMS = "answers 501 to checksum headers";
const dense = makeModel(DENSE);
/** Its first shard has two parts. */
const model = padded(dense, 9 << 18);

const shard = (number: number) => `model-0000${number}-of-00004.safetensors`;
const isPart = ({ url = "" }: IncomingMessage) => url.includes("partNumber");
const isCompletion = ({ method, url = "" }: IncomingMessage) =>
  method === "POST" && url.includes("uploadId");

describe.skipIf(program === undefined)("a store that", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  let prefixCount = 0;
  beforeAll(async () => {
    vi.stubEnv("MINIO_DOMAIN", STORE_DOMAIN);
    minio = await startMinio(program ?? "", Bucket);
    vi.unstubAllEnvs();
  });
  afterAll(() => minio.stop());

  const { signal } = new AbortController();
  const accessAt = (endpoint: string) => ({
    endpoint: endpoint.replace(STORE_DOMAIN, "127.0.0.1"),
    region: "us-east-1",
    credentials: minio.client.config.credentials,
    limits: limitsOf(transferSchema.parse({})),
  });

  async function setUp(kind: StoreKind) {
    const network = {
      seen: [] as IncomingMessage[],
      choose: (_request: IncomingMessage): Fault | undefined => undefined,
    };
    const store = {
      url: `s3://${Bucket}/store-${++prefixCount}`,
      endpoint: await serveStore(kind, minio, (request) => {
        network.seen.push(request);
        return network.choose(request);
      }),
      addressing: kind === VIRTUAL ? ("virtual-hosted" as const) : undefined,
    };
    const cwd = scratchFolder();
    writeFile(cwd, "paddock.yaml", stringify({ store }));
    const start = (args: string[], env = {}) =>
      startWarmPaddock(args, {
        cwd,
        env: { ...minio.env, ...LOOPBACK_NAMES, ...env },
      });
    /** The same prefix, without the proxies. */
    const objects = new S3Objects(store.url, accessAt(minio.endpoint), signal);
    const keys = async (folder = "") =>
      (await objects.list(folder)).map(({ key }) => key);
    return { network, store, start, objects, keys };
  }

  test.each<[StoreKind, string]>([
    [VIRTUAL, "x-amz-checksum-crc32"],
    [NO_CHECKSUMS, "content-md5"],
    ["answers 400 to checksum headers", "content-md5"],
    ["ignores checksum headers", "content-md5"],
    ["refuses a whole-object CRC-32", "x-amz-checksum-crc32"],
    ["keeps a composite CRC-32 whatever is asked", "x-amz-checksum-crc32"],
  ])(
    "%s gets intact weights through faults, a kill and damage",
    async (kind, header) => {
      const { network, store, start, objects, keys } = await setUp(kind);
      const hub = await startHub(
        writeModel(scratchFolder(), model, { shards: 4 }),
      );
      const quantize = () =>
        start(
          ["quantize", "Org/Model", "--mode=fp8", `--out=${store.url}`],
          hub.env,
        );
      const sentParts = () => network.seen.filter(isPart);
      const sentShards = () =>
        network.seen
          .splice(0)
          .filter(isPart)
          .flatMap(({ url = "" }) => /model-0*(\d+)-of/.exec(url)?.[1] ?? [])
          .toSorted()
          .join("");
      const damage = async (name: string) => {
        const { length } = await objects.readBytes(name);
        await objects.write(name, "x".repeat(length));
      };
      const expectIntact = async () => {
        const { files } = JSON.parse(
          (await objects.read("paddock.json")) ?? "",
        );
        for (const { name, crc32: checksum } of files) {
          expect([name, crc32(await objects.readBytes(name))]).toEqual([
            name,
            Number.parseInt(checksum, 16),
          ]);
        }
        expect(await keys()).toHaveLength(files.length + 2);
      };

      const [parts, completions] = [[FAULTS.flippedBit], [FAULTS.lostReply]];
      network.choose = (request) => {
        if (isPart(request)) {
          return request.url?.includes(shard(4))
            ? FAULTS.stalledRequest
            : parts.shift();
        }
        return isCompletion(request) ? completions.shift() : undefined;
      };
      const killed = quantize();
      await expect
        .poll(
          async () => `${(await keys()).join()} ${killed.output.stderr}`,
          PATIENTLY,
        )
        .toContain(
          [1, 2, 3].map((n) => `.paddock-receipt-${shard(n)}.done`).join(),
        );
      killed.child.kill("SIGKILL");
      await killed.result;
      expect([...parts, ...completions]).toEqual([]);
      const checks = sentParts().flatMap(({ headers }) =>
        Object.keys(headers).filter((name) => /md5|checksum/.test(name)),
      );
      expect(checks).toEqual(sentParts().map(() => header));
      expect(sentShards(), "the corrupted part is sent again").toMatch(
        /^111234?$/,
      );
      expect(
        (await objects.openUploads()).filter(({ key }) => key === shard(1)),
        "no upload is left from finding out what the store takes",
      ).toEqual([]);

      network.choose = () => undefined;
      await damage(shard(2));
      network.seen.length = 0;
      expect(await quantize().result).toMatchObject({
        status: 0,
        stderr: expect.stringContaining("Keeping 2 files"),
      });
      expect(sentShards()).toBe("24");
      await expectIntact();

      expect((await quantize().result).stdout).toContain("Already in");
      expect(
        network.seen.filter(
          ({ headers, url = "" }) =>
            headers.range && url.includes("safetensors"),
        ),
        "complete weights are not read back",
      ).toEqual([]);

      await objects.remove(shard(2));
      await damage(shard(3));
      expect((await quantize().result).stderr).toContain("are damaged");
      expect(sentShards()).toBe("23");
      await expectIntact();
    },
    120_000,
  );

  test("has no checksums does not pass off an old file as one whose completion failed", async () => {
    const { network, store, start, objects } = await setUp(NO_CHECKSUMS);
    const source = writeModel(scratchFolder(), dense);
    const quantize = () =>
      start(["quantize", source, "--mode=fp8", `--out=${store.url}`]).result;
    await quantize();
    const { length } = await objects.readBytes("model.safetensors");
    await objects.write("model.safetensors", "x".repeat(length));
    await objects.remove("paddock.json");
    network.choose = (request) =>
      isCompletion(request) ? FAULTS.lostUpload : undefined;
    expect(await quantize()).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("NoSuchUpload"),
    });
  });

  test("has no checksums copies a file in parts, and keeps the copy only if it reads back intact", async () => {
    const { network, store, objects, keys } = await setUp(NO_CHECKSUMS);
    const target = openS3Store(
      `${store.url}/to/`,
      accessAt(store.endpoint),
      signal,
    );
    const checksum = crc32("weights").toString(16).padStart(8, "0");
    const copy = async (name: string, text: string) => {
      await objects.write(`from/${name}`, text);
      const file = { name, size: text.length, crc32: checksum };
      await target.copy?.(`${store.url}/from/`, file, () => {});
    };
    await copy(shard(1), "weights");
    await expect(copy(shard(2), "damaged")).rejects.toThrow("does not match");
    expect(await keys("to/")).toEqual([`to/${shard(1)}`]);
    const copies = network.seen.filter(
      ({ headers }) => headers["x-amz-copy-source"],
    );
    expect(copies.map(isPart)).toEqual([true, true]);
  });

  describe.each<StoreKind>([VIRTUAL, NO_CHECKSUMS])("%s", (kind) => {
    test("passes doctor's bucket check", async () => {
      const { start, keys } = await setUp(kind);
      const { stdout } = await start(["doctor", "--json"]).result;
      const findings: { part: string; status: string; message: string }[] =
        JSON.parse(stdout);
      expect(
        findings.filter(({ part }) => part.startsWith("Bucket")),
      ).toMatchObject([
        { status: "ok" },
        { status: "ok" },
        { status: "ok", message: expect.stringContaining("conditional write") },
        {
          status: kind === VIRTUAL ? "ok" : "warning",
          message: expect.stringContaining("full-object CRC-32"),
        },
        { status: "ok" },
      ]);
      expect(await keys()).toEqual([]);
    });

    test("loses its unused weights and uploads to gc", async () => {
      const { store, start, objects, keys } = await setUp(kind);
      const name = "0".repeat(32);
      await objects.write(`${name}/.paddock-started`, name);
      await objects.write(`${name}/${shard(1)}`, "weights");
      const Key = `${objects.prefix}${name}/${shard(2)}`;
      await minio.client.send(
        new CreateMultipartUploadCommand({ Bucket, Key }),
      );
      const { bare } = await startGitHub({
        "paddock.yaml": stringify({
          store,
          clusters: { main: { namespace: "models" } },
        }),
      });
      const gc = start(["gc", "--grace-days=0", `--remote=${bare}`, "--json"]);
      const { stdout, ...result } = await gc.result;
      expect(result).toMatchObject({ status: 0 });
      expect(JSON.parse(stdout)).toMatchObject({
        removed: [{ objects: 2, uploads: 1 }],
        troubles: [],
      });
      expect(await keys(`${name}/`)).toEqual([]);
      expect(await objects.openUploads()).toEqual([]);
    });

    test("gives the gateway its routing and tokenizers, and keeps a vote once", async () => {
      const { store, start, objects, keys } = await setUp(kind);
      const engine = await startEngine();
      const folder = writeTokenizer(scratchFolder());
      for (const name of ["tokenizer.json", "tokenizer_config.json"]) {
        await objects.write(
          `model/${name}`,
          readFileSync(join(folder, name), "utf8"),
        );
      }
      const weights = { ...store, url: `${store.url}/model/` };
      const routes = ["a_v1", "b_v1"].map((id) => ({
        ...routeOf(id, engine.url, ""),
        weights,
      }));
      await objects.write(ROUTING_KEY, routingOf(routes));
      const { output } = start(["gateway", "--port=0"], {
        PADDOCK_GATEWAY_TOKEN: TOKEN,
        PADDOCK_GATEWAY_SECRET: SECRET,
      });
      await expect
        .poll(() => output.stdout, PATIENTLY)
        .toMatch(/Listening on .*\n/);
      const post = (path: string, body: object) =>
        fetch(`${/http\S+/.exec(output.stdout)?.[0]}${path}`, {
          method: "POST",
          headers: {
            authorization: `Bearer ${TOKEN}`,
            "content-type": "application/json",
          },
          body: JSON.stringify(body),
        });
      await expect
        .poll(async () => (await post("/battles", HELLO)).status, PATIENTLY)
        .toBe(200);
      const { id } = JSON.parse(await (await post("/battles", HELLO)).text());
      const vote = async (winner: string) =>
        (await post(`/battles/${id}/vote`, { winner })).status;
      expect([await vote("model_a"), await vote("model_b")]).toEqual([
        200, 409,
      ]);
      expect(await keys(SINGLE_VOTES)).toHaveLength(1);
    });
  });

  test.each([
    {
      name: "refuses paths",
      changes: () => ({ addressing: undefined }),
      says: "Set store.addressing to virtual-hosted",
    },
    {
      name: "refuses paths, at an IP address",
      changes: (endpoint: string) => ({
        endpoint: endpoint.replace(STORE_DOMAIN, "127.0.0.1"),
      }),
      says: "store.addressing is virtual-hosted, but",
    },
    {
      name: "has no host name for the bucket",
      changes: () => ({ endpoint: "http://absent.test" }),
      says: "set store.addressing to path",
    },
    {
      name: "reads no bucket from the host name",
      changes: () => ({
        endpoint: minio.endpoint.replace("127.0.0.1", "path-store.test"),
      }),
      says: "store.addressing to path",
    },
  ])(
    "$name gets an error that names the setting",
    async ({ changes, says }) => {
      const { store, start } = await setUp(VIRTUAL);
      const config = writeFile(
        scratchFolder(),
        "paddock.yaml",
        stringify({ store: { ...store, ...changes(store.endpoint) } }),
      );
      const source = writeModel(scratchFolder(), dense);
      expect(
        await start([
          "quantize",
          source,
          "--mode=fp8",
          `--out=${store.url}`,
          `--config=${config}`,
        ]).result,
      ).toMatchObject({ status: 3, stderr: expect.stringContaining(says) });
    },
  );
});
