import { rmSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  DeleteObjectCommand,
  GetObjectCommand,
  ListObjectsV2Command,
  type S3Client,
} from "@aws-sdk/client-s3";
import { median, sum } from "es-toolkit";
import { document, table } from "#base/documents/markdown.ts";
import { PlatformError } from "#base/errors.ts";
import { formatBytes, plural } from "#base/format.ts";
import { groupBy } from "#base/grouping.ts";
import type { Supervision } from "#base/progress.ts";
import { MIB } from "#base/units.ts";
import { findMinio, startMinio } from "../../test/support/minio.ts";
import { FROM_CONDA, findProgram } from "../../test/support/programs.ts";
import { FAULTS, type Fault, proxyTo } from "../../test/support/proxy.ts";
import { peerArguments, peerPython } from "../peer/environment.ts";
import {
  type Measurement,
  PADDOCK,
  inTurn,
  warmMemory,
  measure,
} from "./commands.ts";
import { SHARD_BYTES, bytesOf, largeModel } from "./large-model.ts";
import type { QuantizeBenchmark } from "./quantize.ts";
import {
  type Server,
  listen,
  startGeneratedHub,
  startSink,
} from "./stand-ins.ts";

const BUCKET = "weights";
const PLACE = `s3://${BUCKET}/model/`;
const THROTTLE = 100e6;
const REQUESTS_PER_FAULT = 20;
/** This vocabulary makes the embedding and the output head 2.3 GiB each. */
const HUGE_VOCABULARY = 300_000;
const HUGE_SHARD_BYTES = 5e9;

interface Contender {
  name: string;
  /** The run that this run's time is compared with. */
  peer?: string;
  rate?: number;
  commands: string[][];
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

/** A proxy that fails every twentieth request, with each of `faults` in turn. */
function startProxy(target: string, faults: readonly Fault[]): Promise<Server> {
  let requests = 0;
  return listen(
    proxyTo(target, () =>
      (requests += 1) % REQUESTS_PER_FAULT === 0
        ? faults[(requests / REQUESTS_PER_FAULT) % faults.length]
        : undefined,
    ),
  );
}

async function empty(client: S3Client): Promise<void> {
  const { Contents = [] } = await client.send(
    new ListObjectsV2Command({ Bucket: BUCKET }),
  );
  for (const { Key } of Contents) {
    await client.send(new DeleteObjectCommand({ Bucket: BUCKET, Key }));
  }
}

function resultTable(results: readonly Result[]): string {
  const runs = groupBy(results, ({ name }) => name);
  const middle = (name: string, key: "seconds" | "cpuSeconds"): number =>
    median(runs.get(name)?.map((run) => run[key]) ?? []);
  const rows = [...runs].map(([name, own]) => {
    const peer = own[0]?.peer;
    const seconds = own.map((run) => run.seconds);
    return [
      name,
      middle(name, "seconds").toFixed(1),
      `${Math.min(...seconds).toFixed(1)}–${Math.max(...seconds).toFixed(1)}`,
      middle(name, "cpuSeconds").toFixed(1),
      (Math.max(...own.map(({ peakBytes }) => peakBytes)) / MIB).toFixed(0),
      formatBytes(Math.max(...own.map(({ writtenBytes }) => writtenBytes))),
      peer
        ? `${(middle(name, "seconds") / middle(peer, "seconds")).toFixed(2)}× ${peer}`
        : "",
    ];
  });
  return table(
    [
      ["Run", "Median s", "Range s", "CPU s", "Peak MiB", "Disk", "Time"],
      ...rows,
    ],
    "right",
  );
}

/** Times fp8 from a Hub stand-in into MinIO, beside a download, a quantization and a copy in turn. */
export async function benchmarkTransfer(
  { scratch, gigabytes, rounds }: QuantizeBenchmark,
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
  const model = largeModel(gigabytes * 1e9);
  const huge = largeModel(10 * bytesOf(model), HUGE_VOCABULARY);
  const hub = await startGeneratedHub(
    model,
    Math.ceil(bytesOf(model) / SHARD_BYTES),
  );
  const hugeHub = await startGeneratedHub(
    huge,
    Math.floor(bytesOf(huge) / HUGE_SHARD_BYTES),
  );
  const minio = await startMinio(minioProgram, BUCKET);
  const [sink, calmHub, calmStore, faultyHub, faultyStore] = await Promise.all([
    startSink(),
    startProxy(hub.url, []),
    startProxy(minio.endpoint, []),
    startProxy(hub.url, [
      FAULTS.droppedReply,
      FAULTS.serverError,
      FAULTS.shortBody,
    ]),
    startProxy(minio.endpoint, [
      FAULTS.serverError,
      FAULTS.lostReply,
      FAULTS.badSignature,
    ]),
  ]);

  const work = join(scratch, "work");
  const [source, out] = [join(work, "source"), join(work, "out")];
  const reaching = (
    from: Server,
    to: string,
    command: readonly string[],
  ): string[] =>
    withVariables(
      {
        ...minio.env,
        AWS_ENDPOINT_URL: to,
        S3_ENDPOINT_URL: to,
        AWS_REGION: "us-east-1",
        AWS_EC2_METADATA_DISABLED: "true",
        HF_ENDPOINT: from.url,
        HF_TOKEN: "",
        HF_HOME: work,
        HF_HUB_DISABLE_UPDATE_CHECK: "1",
        HF_HUB_DISABLE_TELEMETRY: "1",
        NO_PROXY: "127.0.0.1",
      },
      command,
    );
  const direct = (command: readonly string[]): string[] =>
    reaching(hub, minio.endpoint, command);
  const paddock = [
    ...PADDOCK,
    "quantize",
    "Org/Model",
    "--mode",
    "fp8",
    "--out",
    PLACE,
  ];
  const contenders: Contender[] = [
    {
      name: "three steps",
      commands: [
        [
          join(dirname(python), "hf"),
          "download",
          "Org/Model",
          "--quiet",
          "--local-dir",
          source,
        ],
        [python, ...peerArguments([{ source, out, mode: "fp8" }])],
        [s5cmd, "cp", `${out}/`, PLACE],
      ].map(direct),
    },
    { name: "paddock", peer: "three steps", commands: [direct(paddock)] },
    {
      name: "curl at 100 MB/s",
      rate: THROTTLE,
      commands: [
        direct([
          "curl",
          "--silent",
          "--fail",
          ...hub.files.flatMap(({ name }) => [
            "--output",
            "/dev/null",
            `${hub.url}/Org/Model/resolve/main/${name}`,
          ]),
        ]),
      ],
    },
    {
      name: "paddock at 100 MB/s",
      peer: "curl at 100 MB/s",
      rate: THROTTLE,
      commands: [direct(paddock)],
    },
    {
      name: "paddock, proxied",
      commands: [reaching(calmHub, calmStore.url, paddock)],
    },
    {
      name: "paddock, 1 in 20 failing",
      peer: "paddock, proxied",
      commands: [reaching(faultyHub, faultyStore.url, paddock)],
    },
  ];

  const results: Result[] = [];
  const indexes = new Set<string>();
  const run = async ({
    name,
    peer,
    rate = Infinity,
    commands,
  }: Contender): Promise<void> => {
    warmMemory(python);
    hub.limit(rate);
    const steps: Measurement[] = [];
    for (const command of commands) {
      steps.push(await measure(python, command, signal));
    }
    const total = (key: keyof Measurement): number =>
      sum(steps.map((step) => step[key]));
    results.push({
      name,
      peer,
      seconds: total("seconds"),
      cpuSeconds: total("cpuSeconds"),
      writtenBytes: total("writtenBytes"),
      peakBytes: Math.max(...steps.map(({ peakBytes }) => peakBytes)),
    });
    progress.note(
      `${name}: ${steps.map(({ seconds }) => `${seconds.toFixed(1)} s`).join(" + ")}`,
    );
  };
  try {
    for (let round = 0; round < rounds; round += 1) {
      for (const contender of inTurn(contenders, round)) {
        await run(contender);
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
    }
    await run({
      name: `paddock, ${formatBytes(bytesOf(huge))}`,
      commands: [reaching(hugeHub, sink.url, paddock)],
    });
  } finally {
    [hub, hugeHub, sink, calmHub, calmStore, faultyHub, faultyStore].forEach(
      (server) => server.stop(),
    );
    await minio.stop();
  }
  return document([
    `A bf16 model of ${formatBytes(bytesOf(model))}, ${plural(rounds, "round")}:`,
    resultTable(results),
    `Paddock's runs stored ${indexes.size === 1 ? "the same bytes" : "DIFFERENT bytes"}. The last model's largest shard has ${formatBytes(Math.max(...hugeHub.files.map(({ size }) => size)))}.`,
  ]);
}
