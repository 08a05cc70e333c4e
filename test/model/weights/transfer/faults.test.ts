// Hub → kernels → store, with fault-injecting proxies in front of the Hub's downloads and real MinIO.

import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { join, resolve } from "node:path";
import { crc32 } from "node:zlib";
import {
  GetObjectCommand,
  ListObjectsV2Command,
  PutObjectCommand,
} from "@aws-sdk/client-s3";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { serve } from "../../../support/http.ts";
import { startHub } from "../../../support/hub.ts";
import { findMinio, startMinio } from "../../../support/minio.ts";
import {
  DENSE,
  makeModel,
  padded,
  writeModel,
  type Model,
} from "../../../support/models.ts";
import {
  paddock,
  scratchFolder,
  startPaddock,
  writeFile,
} from "../../../support/paddock.ts";
import { FAULTS, proxyTo, type Fault } from "../../../support/proxy.ts";

const Bucket = "weights";
const program = findMinio();
const dense = makeModel(DENSE);
/** Three ranges to read, and six parts to send. */
const large = padded(dense, 10 << 20);

const isPart = ({ url = "" }: IncomingMessage) => url.includes("partNumber");
const isCompletion = ({ method, url = "" }: IncomingMessage) =>
  method === "POST" && url.includes("uploadId");
const isBody = ({ headers }: IncomingMessage) =>
  !headers.range?.startsWith("bytes=0-");

/** Gives each fault to one of the requests that `wants` picks. */
function inTurn(wants: (request: IncomingMessage) => boolean, faults: Fault[]) {
  return (request: IncomingMessage) =>
    wants(request) ? faults.shift() : undefined;
}

describe.skipIf(program === undefined)("a transfer", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  let prefixCount = 0;
  beforeAll(async () => {
    minio = await startMinio(program ?? "", Bucket);
  });
  afterAll(() => minio.stop());

  async function setUp(model: Model, shards = 1) {
    const cwd = scratchFolder();
    writeFile(cwd, "paddock.yaml", "transfer: {stall_s: 3, workers: 2}");
    const hub = await startHub(
      writeModel(join(cwd, "repo"), model, { shards }),
    );
    const choose: Record<
      "hub" | "store",
      (request: IncomingMessage) => Fault | undefined
    > = { hub: () => undefined, store: () => undefined };
    const seen = {
      hub: [] as IncomingMessage[],
      store: [] as IncomingMessage[],
    };
    const proxyFor = (side: "hub" | "store", target: string) =>
      serve(
        proxyTo(target, (request) => {
          seen[side].push(request);
          return choose[side](request);
        }),
      );
    hub.cdn = await proxyFor("hub", hub.cdn);
    const env = {
      ...hub.env,
      ...minio.env,
      AWS_ENDPOINT_URL: await proxyFor("store", minio.endpoint),
    };
    const prefix = `weights-${++prefixCount}/`;
    const start = (
      out = `s3://${Bucket}/${prefix}`,
      more = {},
      ...flags: string[]
    ) =>
      startPaddock(
        ["quantize", "Org/Model", "--mode", "fp8", "--out", out, ...flags],
        {
          cwd,
          env: { ...env, ...more },
        },
      );

    /** The prefix holds the same files as a run into a folder, and their checksums match the index. */
    async function expectComplete() {
      choose.hub = () => undefined;
      const { files } = JSON.parse(
        (
          await paddock(
            [
              "quantize",
              "Org/Model",
              "--mode",
              "fp8",
              "--out",
              scratchFolder(),
              "--json",
            ],
            { env },
          )
        ).stdout,
      );
      const read = async (name: string) =>
        Buffer.from(
          (await (
            await minio.client.send(
              new GetObjectCommand({ Bucket, Key: prefix + name }),
            )
          ).Body?.transformToByteArray()) ?? [],
        );
      expect(JSON.parse((await read("paddock.json")).toString()).files).toEqual(
        files,
      );
      for (const { name, crc32: checksum } of files) {
        expect([name, crc32(await read(name))]).toEqual([
          name,
          Number.parseInt(checksum, 16),
        ]);
      }
      expect(await names()).toHaveLength(files.length + 2);
    }
    async function names() {
      const { Contents = [] } = await minio.client.send(
        new ListObjectsV2Command({ Bucket, Prefix: prefix }),
      );
      return Contents.map(({ Key = "" }) => Key.slice(prefix.length));
    }
    const shardsSent = () =>
      seen.store
        .splice(0)
        .filter(isPart)
        .flatMap(({ url = "" }) => /model-0*(\d+)-of/.exec(url)?.[1] ?? [])
        .toSorted();
    const receipts = async () =>
      (await names()).flatMap(
        (name) => /receipt-model-0*(\d+)/.exec(name)?.[1] ?? [],
      );
    return {
      hub,
      choose,
      seen,
      prefix,
      start,
      expectComplete,
      names,
      receipts,
      shardsSent,
    };
  }

  test("retries one range for each fault of the Hub", async () => {
    const { choose, seen, start, expectComplete } = await setUp(large);
    const {
      droppedReply,
      stalledReply,
      shortBody,
      ignoredRange,
      expiredUrl,
      rateLimit,
      serverError,
    } = FAULTS;
    const faults = [
      droppedReply,
      stalledReply,
      shortBody,
      expiredUrl,
      rateLimit,
      serverError,
      ignoredRange,
    ];
    choose.hub = inTurn(isBody, faults);
    expect(await start().result).toMatchObject({ status: 0 });
    expect(faults).toEqual([]);
    // The header and three ranges. An ignored range costs no second request.
    expect(seen.hub).toHaveLength(1 + 3 + 6);
    await expectComplete();
  });

  test("retries one part for each fault of the store, and survives a completion's lost reply", async () => {
    const { choose, seen, start, expectComplete } = await setUp(large);
    const faults = [
      FAULTS.resetRequest,
      FAULTS.badSignature,
      FAULTS.stalledRequest,
      FAULTS.serverError,
      FAULTS.rateLimit,
      FAULTS.lostReply,
    ];
    const completions = [FAULTS.lostReply];
    choose.store = (request) =>
      inTurn(isPart, faults)(request) ??
      inTurn(isCompletion, completions)(request);
    expect(await start().result).toMatchObject({ status: 0 });
    expect([...faults, ...completions]).toEqual([]);
    // Six parts of the shard, and the config.
    expect(seen.store.filter(isPart)).toHaveLength(6 + 1 + 6);
    expect(seen.hub).toHaveLength(1 + 3);
    await expectComplete();
  });

  test("resumes after a kill, keeping the finished shards whose checksums match", async () => {
    const {
      choose,
      prefix,
      start,
      expectComplete,
      names,
      receipts,
      shardsSent,
    } = await setUp(dense, 4);
    choose.store = (request) =>
      isPart(request) && request.url?.includes("00004-of")
        ? FAULTS.stalledRequest
        : undefined;
    const killed = start();
    await expect.poll(receipts, { timeout: 20_000 }).toEqual(["1", "2", "3"]);
    killed.child.kill("SIGKILL");
    await killed.result;
    expect(await names()).not.toContain("config.json");

    const corrupt = async (shard: number) => {
      const Key = `${prefix}model-0000${shard}-of-00004.safetensors`;
      const { ContentLength = 0, Body } = await minio.client.send(
        new GetObjectCommand({ Bucket, Key }),
      );
      await Body?.transformToByteArray();
      await minio.client.send(
        new PutObjectCommand({
          Bucket,
          Key,
          Body: Buffer.alloc(ContentLength),
        }),
      );
    };
    await corrupt(2);
    choose.store = () => undefined;
    shardsSent();
    expect(await start().result).toMatchObject({
      status: 0,
      stderr: expect.stringContaining("Keeping 2 files"),
    });
    expect(shardsSent()).toEqual(["2", "4"]);
    await expectComplete();

    await corrupt(3);
    expect((await start().result).stderr).toContain("are damaged");
    expect(shardsSent()).toEqual(["3"]);
    await expectComplete();
  });

  test("loses only the unfinished shards of a part that is killed", async () => {
    const { choose, start, expectComplete, names, receipts, shardsSent } =
      await setUp(dense, 4);
    const part = (text: string) => start(undefined, {}, "--part", text);
    expect((await part("2/2").result).status).toBe(0);
    const others = await receipts();
    const [finished, stalled] = ["1", "2", "3", "4"].filter(
      (shard) => !others.includes(shard),
    );
    choose.store = (request) =>
      isPart(request) && request.url?.includes(`${stalled}-of`)
        ? FAULTS.stalledRequest
        : undefined;
    const killed = part("1/2");
    await expect.poll(receipts, { timeout: 20_000 }).toContain(finished);
    killed.child.kill("SIGKILL");
    await killed.result;
    expect(await names()).not.toContain("config.json");

    choose.store = () => undefined;
    shardsSent();
    expect((await part("1/2").result).stdout).toContain("Written to");
    expect(shardsSent()).toEqual([stalled]);
    await expectComplete();
  });

  test("goes on after a worker is killed, and keeps the finished shards", async () => {
    const { choose, seen, start, expectComplete, receipts, shardsSent } =
      await setUp(large, 3);
    const trigger = join(scratchFolder(), "kill");
    choose.store = (request) =>
      isPart(request) && request.url?.includes("00001-of")
        ? FAULTS.stalledRequest
        : undefined;
    const running = start(undefined, {
      NODE_OPTIONS: `--require=${resolve("test/support/lose-worker.cjs")}`,
      LOSE_WORKER_ON: trigger,
    });
    await expect.poll(receipts, { timeout: 20_000 }).toEqual(["2", "3"]);
    writeFileSync(trigger, "");
    await expect
      .poll(() => running.output.stderr, { timeout: 20_000 })
      .toContain("A worker thread ended");
    choose.store = () => undefined;
    expect((await running.result).status).toBe(0);
    expect(
      seen.store
        .filter(
          ({ method, url }) => method === "DELETE" && url?.includes("uploadId"),
        )
        .map(({ url }) => url),
    ).toContainEqual(expect.stringContaining("00001-of"));
    expect(shardsSent().filter((shard) => shard !== "1")).toEqual(["2", "3"]);
    await expectComplete();
  });

  test("succeeds alongside another of the same weights, and a third moves no bytes", async () => {
    const { seen, start, expectComplete } = await setUp(large, 3);
    expect(await Promise.all([start().result, start().result])).toMatchObject([
      { status: 0 },
      { status: 0 },
    ]);
    await expectComplete();
    seen.store.length = seen.hub.length = 0;
    expect((await start().result).stdout).toContain("Already in");
    expect(
      seen.store.filter(({ method }) => method !== "GET" && method !== "HEAD"),
    ).toEqual([]);
    expect(seen.hub, "the headers alone").toHaveLength(3);
  });

  test("asks the Hub for each file once, however many tensors it has", async () => {
    const tensors = Array.from({ length: 5000 }, (_, index) => ({
      name: `mtp.extra.${index}`,
      dtype: "I32",
      shape: [4],
      data: Buffer.alloc(16),
    }));
    const { hub, seen, start } = await setUp({
      ...dense,
      tensors: [...dense.tensors, ...tensors],
    });
    expect((await start().result).status).toBe(0);
    expect(
      hub.requests.filter(
        ({ host, path }) => host === "hub" && path.endsWith(".safetensors"),
      ),
    ).toHaveLength(1);
    expect(seen.hub.length).toBeLessThanOrEqual(3);
  });

  test.each([
    {
      name: "an unknown key",
      env: { AWS_ACCESS_KEY_ID: "stranger" },
      requests: 1,
      says: "Check AWS_ACCESS_KEY_ID",
    },
    {
      name: "a wrong secret",
      env: { AWS_SECRET_ACCESS_KEY: "not-the-secret" },
      requests: 1,
      says: "AWS_SECRET_ACCESS_KEY, and their permissions",
    },
    {
      name: "a bucket that cannot be created",
      out: "s3://absent/x",
      requests: 3,
      says: "Create the bucket",
    },
  ])("stops at once for $name", async ({ env, out, requests, says }) => {
    const { choose, seen, start } = await setUp(dense);
    choose.store = ({ method, url }) =>
      method === "PUT" && url === "/absent/" ? FAULTS.denied : undefined;
    expect(await start(out, env).result).toMatchObject({
      status: 3,
      stderr: expect.stringContaining(says),
    });
    expect(seen.store).toHaveLength(requests);
  });

  test("names the fix for a session that expires in mid-transfer", async () => {
    const { choose, start } = await setUp(dense);
    choose.store = (request) =>
      isCompletion(request) ? FAULTS.expiredSession : undefined;
    expect(await start().result).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("Renew AWS_SESSION_TOKEN"),
    });
  });

  test("stops at once if the store's checksum of a whole file differs", async () => {
    const { choose, seen, start, names } = await setUp(dense);
    choose.store = (request) =>
      isCompletion(request) ? FAULTS.badDigest : undefined;
    expect(await start().result).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("differs from Paddock's"),
    });
    expect(seen.store.filter(isCompletion)).toHaveLength(1);
    expect(await names()).toEqual([".paddock-started"]);
  });

  test("stops at once for a full store, and leaves no part behind", async () => {
    const { choose, seen, start, names } = await setUp(dense);
    choose.store = (request) => (isPart(request) ? FAULTS.fullDisk : undefined);
    expect(await start().result).toMatchObject({
      status: 3,
      stderr: expect.stringContaining("Free some space in the store"),
    });
    expect(
      seen.store
        .filter(({ url = "" }) => url.includes("model.safetensors"))
        .map(({ method }) => method),
    ).toEqual(["POST", "PUT", "DELETE"]);
    expect(await names()).toEqual([".paddock-started"]);
  });
});

const OWN_MOUNTS = ["--map-root-user", "--mount"];
const canMount = spawnSync("unshare", [...OWN_MOUNTS, "true"]).status === 0;

test.skipIf(!canMount)(
  "a full disk fails at once, and keeps no part of a file",
  () => {
    const [source, disk] = [
      writeModel(scratchFolder(), dense),
      scratchFolder(),
    ];
    const script =
      'mount -t tmpfs -o size=200k none "$1" && "$0" dist/paddock.js quantize "$2" --mode fp8 --out "$1"; echo $?; ls -A "$1"';
    const { stdout, stderr } = spawnSync(
      "unshare",
      [...OWN_MOUNTS, "sh", "-c", script, process.execPath, disk, source],
      { encoding: "utf8" },
    );
    expect(stderr).toMatch(/no space left on device.*\nFree some disk space/);
    expect(stdout).toBe("3\n.paddock-started\n");
  },
);
