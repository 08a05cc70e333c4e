import { rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  type S3Client,
} from "@aws-sdk/client-s3";
import { median, range, sumBy } from "es-toolkit";
import pMap from "p-map";
import { document, table } from "#base/documents/markdown.ts";
import { PlatformError } from "#base/errors.ts";
import { formatBytes, plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { Supervision } from "#base/progress.ts";
import { MIB } from "#base/units.ts";
import { findMinio, startMinio } from "../../test/support/minio.ts";
import { FROM_CONDA, findProgram } from "../../test/support/programs.ts";
import { FAULTS, type Fault } from "../../test/support/proxy.ts";
import { peerArguments, peerPython } from "../peer/environment.ts";
import {
  type Measurement,
  PADDOCK,
  buildPaddockAt,
  inTurn,
  measure,
  warmMemory,
} from "./commands.ts";
import { bytesOf, largeModel } from "./large-model.ts";
import type { QuantizeBenchmark } from "./quantize.ts";
import {
  type Link,
  type Server,
  generateRepo,
  startGeneratedHub,
  startProxy,
  startSink,
} from "./stand-ins.ts";

const BUCKET = "weights";
const PLACE = `s3://${BUCKET}/model/`;
const SHARDS = 8;
const RUNNERS = 4;
/** Bytes a second from the Hub to one runner. Two cores keep up with four times as many. */
const CAP = 50e6;
/** This vocabulary makes the embedding and the output head 2.3 GiB each. */
const HUGE_VOCABULARY = 300_000;

interface Contender {
  name: string;
  /** The run that this run's time is compared with. */
  peer?: string;
  commands: string[][];
  /** Runs the commands at the same time, not in turn. */
  isAtOnce?: boolean;
}

type Result = Measurement & { name: string; peer?: string };

function withVariables(
  variables: Record<string, string>,
  command: readonly string[],
): string[] {
  return [
    "env",
    ...Object.entries(variables).map((pair) => pair.join("=")),
    ...command,
  ];
}

async function empty(client: S3Client): Promise<void> {
  const { Contents = [] } = await client.send(
    new ListObjectsV2Command({ Bucket: BUCKET }),
  );
  for (const { Key } of Contents) {
    await client.send(new DeleteObjectCommand({ Bucket: BUCKET, Key }));
  }
}

async function measureAll(
  python: string,
  { name, peer, commands, isAtOnce }: Contender,
  signal: AbortSignal,
): Promise<Result> {
  const steps = await pMap(
    commands,
    (command) => measure(python, command, signal),
    { concurrency: isAtOnce ? Infinity : 1 },
  );
  const total = (key: keyof Measurement): number =>
    sumBy(steps, (step) => step[key]);
  const most = (key: keyof Measurement): number =>
    Math.max(...steps.map((step) => step[key]));
  return {
    name,
    peer,
    seconds: (isAtOnce ? most : total)("seconds"),
    cpuSeconds: total("cpuSeconds"),
    readBytes: total("readBytes"),
    writtenBytes: total("writtenBytes"),
    peakBytes: most("peakBytes"),
    busiestShare: most("busiestShare"),
    mainShare: most("mainShare"),
  };
}

function resultTable(results: readonly Result[]): string {
  const runs = groupBy(results, ({ name }) => name);
  const middle = (name: string, key: keyof Measurement): number =>
    median(runs.get(name)?.map((run) => run[key]) ?? []);
  const rows = [...runs].map(([name, own]) => {
    const peer = own[0]?.peer;
    const seconds = own.map((run) => run.seconds);
    return [
      name,
      middle(name, "seconds").toFixed(1),
      `${Math.min(...seconds).toFixed(1)}–${Math.max(...seconds).toFixed(1)}`,
      middle(name, "cpuSeconds").toFixed(1),
      `${(100 * middle(name, "busiestShare")).toFixed(1)}%`,
      `${(100 * middle(name, "mainShare")).toFixed(1)}%`,
      (Math.max(...own.map(({ peakBytes }) => peakBytes)) / MIB).toFixed(0),
      formatBytes(middle(name, "readBytes")),
      formatBytes(Math.max(...own.map(({ writtenBytes }) => writtenBytes))),
      peer && runs.has(peer)
        ? `${(middle(name, "seconds") / middle(peer, "seconds")).toFixed(3)}× ${peer}`
        : "",
    ];
  });
  return table(
    [
      [
        "Run",
        "Median s",
        "Range s",
        "CPU s",
        "Busiest thread",
        "Main thread",
        "Peak MiB",
        "Read",
        "Disk",
        "Time",
      ],
      ...rows,
    ],
    "right",
  );
}

/** Times fp8 from a Hub stand-in into MinIO, beside a download, a quantization and a copy in turn. */
export async function benchmarkTransfer(
  {
    scratch,
    gigabytes,
    rounds,
    against,
    only,
  }: QuantizeBenchmark & { against: string },
  supervision: Supervision,
): Promise<string> {
  const { progress, signal } = supervision;
  const [minioProgram, s5cmd] = [findMinio(), findProgram("s5cmd", FROM_CONDA)];
  if (minioProgram === undefined || s5cmd === undefined) {
    throw new PlatformError("This benchmark needs MinIO and s5cmd.", {
      fix: `Run ${FROM_CONDA}.`,
    });
  }
  const python = await peerPython(supervision);
  const earlier = only.test(`paddock ${against}`)
    ? buildPaddockAt(against, join(scratch, "earlier"))
    : [];
  const model = largeModel(gigabytes * 1e9);
  const huge = largeModel(10 * bytesOf(model), HUGE_VOCABULARY);
  const repo = generateRepo(model, SHARDS);
  const hugeRepo = generateRepo(huge, SHARDS);
  const minio = await startMinio(minioProgram, BUCKET);
  const servers: Server[] = [];
  const urlOf = async (starting: Promise<Server>): Promise<string> => {
    const server = await starting;
    servers.push(server);
    return server.url;
  };
  const hubWith = (link?: Link, files = repo): Promise<string> =>
    urlOf(startGeneratedHub(files, link));
  const cappedHub = (): Promise<string> => hubWith({ rate: CAP });
  const [hub, hugeHub] = [await hubWith(), await hubWith({}, hugeRepo)];
  const sink = await urlOf(startSink());

  const work = join(scratch, "work");
  const [source, out] = [join(work, "source"), join(work, "out")];
  const eightWorkers = join(scratch, "eight-workers.yaml");
  writeFileSync(eightWorkers, "transfer: {workers: 8}");
  const reaching = (
    command: readonly string[],
    from = hub,
    to = minio.endpoint,
  ): string[] =>
    withVariables(
      {
        ...minio.env,
        AWS_ENDPOINT_URL: to,
        S3_ENDPOINT_URL: to,
        AWS_REGION: "us-east-1",
        AWS_EC2_METADATA_DISABLED: "true",
        HF_ENDPOINT: from,
        HF_TOKEN: "",
        HF_HOME: work,
        HF_HUB_DISABLE_UPDATE_CHECK: "1",
        HF_HUB_DISABLE_TELEMETRY: "1",
        NO_PROXY: "127.0.0.1",
      },
      command,
    );
  const filesAt = (from: string): string[] =>
    repo.files.map(({ name }) => `${from}/Org/Model/resolve/main/${name}`);
  const quantize = ["quantize", "Org/Model", "--mode", "fp8", "--out", PLACE];
  const paddock = [...PADDOCK, ...quantize];
  const withEight = ["--config", eightWorkers];
  const proxied = async (
    hubFaults: Fault[],
    storeFaults: Fault[],
  ): Promise<string[]> =>
    reaching(
      paddock,
      await hubWith({ faults: hubFaults }),
      await urlOf(startProxy(minio.endpoint, storeFaults)),
    );
  const hf = join(dirname(python), "hf");

  const everyRound: Contender[] = [
    {
      name: "three steps",
      commands: [
        [hf, "download", "Org/Model", "--quiet", "--local-dir", source],
        [python, ...peerArguments([{ source, out, mode: "fp8" }])],
        [s5cmd, "cp", `${out}/`, PLACE],
      ].map((command) => reaching(command)),
    },
    {
      name: "floor",
      commands: [
        reaching([python, "scripts/bench/floor.py", sink, ...filesAt(hub)]),
      ],
    },
    { name: "paddock", peer: "three steps", commands: [reaching(paddock)] },
    {
      name: "paddock, 8 workers",
      peer: "three steps",
      commands: [reaching([...paddock, ...withEight])],
    },
    {
      name: `paddock ${against}`,
      peer: "three steps",
      commands: [reaching([...earlier, ...quantize])],
    },
    {
      name: `paddock ${against}, 8 workers`,
      peer: "three steps",
      commands: [reaching([...earlier, ...quantize, ...withEight])],
    },
    ...["rtn", "balanced"].map((method) => ({
      name: `w4a16, ${method}`,
      peer: "w4a16, rtn",
      commands: [reaching([...paddock, "--mode=w4a16", `--method=${method}`])],
    })),
    { name: "paddock, proxied", commands: [await proxied([], [])] },
    {
      name: "paddock, 1 in 20 failing",
      peer: "paddock, proxied",
      commands: [
        await proxied(
          [FAULTS.droppedReply, FAULTS.serverError, FAULTS.shortBody],
          [FAULTS.serverError, FAULTS.lostReply, FAULTS.badSignature],
        ),
      ],
    },
  ];
  const downloads = filesAt(await cappedHub()).flatMap((url) => [
    "--output",
    "/dev/null",
    url,
  ]);
  // These are slow, and their times hardly vary.
  const once: Contender[] = [
    {
      name: "curl, capped",
      commands: [
        reaching(["curl", "--silent", "--fail", "--location", ...downloads]),
      ],
    },
    {
      name: "paddock, capped",
      peer: "curl, capped",
      commands: [reaching(paddock, await cappedHub())],
    },
    {
      name: `paddock, ${RUNNERS} runners, each capped`,
      peer: "paddock, capped",
      isAtOnce: true,
      commands: await Promise.all(
        range(1, RUNNERS + 1).map(async (part) =>
          reaching(
            [...paddock, "--part", `${part}/${RUNNERS}`],
            await cappedHub(),
          ),
        ),
      ),
    },
    {
      name: formatBytes(bytesOf(huge)),
      commands: [reaching(paddock, hugeHub, sink)],
    },
    {
      name: `${formatBytes(bytesOf(huge))}, 8 workers`,
      commands: [reaching([...paddock, ...withEight], hugeHub, sink)],
    },
  ];

  const results: Result[] = [];
  const indexes = new Set<string>();
  const turns = range(rounds).flatMap((round) => inTurn(everyRound, round));
  try {
    for (const contender of [...turns, ...once].filter(({ name }) =>
      only.test(name),
    )) {
      warmMemory(python);
      const result = await measureAll(python, contender, signal);
      results.push(result);
      progress.note(
        `${result.name}: ${result.seconds.toFixed(1)} s, ${result.cpuSeconds.toFixed(1)} s of CPU`,
      );
      if (contender.name.startsWith("paddock")) {
        // MinIO has already verified each file against its checksum in the index.
        const { Body } = await minio.client.send(
          new GetObjectCommand({ Bucket: BUCKET, Key: "model/paddock.json" }),
        );
        indexes.add((await Body?.transformToString()) ?? "");
      }
      await empty(minio.client);
      rmSync(work, { recursive: true, force: true });
    }
  } finally {
    servers.forEach((server) => server.stop());
    await minio.stop();
  }
  return document([
    `A bf16 model of ${formatBytes(bytesOf(model))} in ${SHARDS} shards, ${plural(rounds, "round")}. The cap is ${formatBytes(CAP)}/s.`,
    resultTable(results),
    `Paddock's fp8 runs stored ${indexes.size <= 1 ? "the same bytes and index" : "DIFFERENT bytes"}. The last model's largest shard has ${formatBytes(Math.max(...hugeRepo.files.map(({ size }) => size)))}.`,
  ]);
}
