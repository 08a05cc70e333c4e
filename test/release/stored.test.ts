// Opens the files that the release stored, with today's code.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { PutObjectCommand } from "@aws-sdk/client-s3";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { liveServices } from "#pipeline/record/queries.ts";
import { parseRecord, recordText } from "#pipeline/record/record-file.ts";
import { renderManifest } from "#serving/manifest/render.ts";
import { stressResultSchema } from "#serving/stress/result.ts";
import { startEngine, startGateway } from "../support/gateway.ts";
import { startGitHub } from "../support/github/github.ts";
import { startHub } from "../support/hub.ts";
import { findMinio, startMinio } from "../support/minio.ts";
import { paddock, scratchFolder, shiftedClock } from "../support/paddock.ts";
import { FIXTURE, readFolder, writeSourceModel } from "./fixture.ts";

const files = readFolder(FIXTURE);
const text = (path: string) => files.get(path)?.toString() ?? "";
const json = (path: string) => JSON.parse(text(path));
const under = (folder: string) =>
  [...files.keys()].filter((path) => path.startsWith(folder));

const about = json("about.json");
const STORE = /s3:\S+/.exec(text("git/paddock.yaml"))?.[0] ?? "";
const RECORDS = under("git/records/org-model");

test.each(RECORDS)("%s is written back byte for byte", (path) => {
  expect(recordText(parseRecord(path, text(path)))).toBe(text(path));
});

test("the records are in every status, and one is moving and one a preview", () => {
  const records = RECORDS.map(json);
  expect(new Set(records.map(({ status }) => status))).toEqual(
    new Set(["pending", "deployed", "failed", "inactive", "torndown"]),
  );
  expect(records.filter(({ move }) => move?.claim)).toHaveLength(1);
  expect(records.filter(({ preview, claim }) => preview && claim)).toHaveLength(
    1,
  );
});

test("the live services render to the committed manifests", () => {
  const records = RECORDS.map((path) => parseRecord(path, text(path)));
  expect(
    new Set([...liveServices(records).values()].map(renderManifest)),
  ).toEqual(new Set(under("git/manifests/main/org-model").map(text)));
});

test("a stress result opens whole", () => {
  const [path = ""] = under("store/results/");
  const { format_version: _, requests: __, ...result } = json(path);
  expect(stressResultSchema.parse(json(path))).toEqual(result);
});

test("an unfinished upload keeps the shard that has a receipt", async () => {
  const hub = await startHub(writeSourceModel(scratchFolder()));
  const out = join(scratchFolder(), "out");
  cpSync(join(FIXTURE, "unfinished"), out, { recursive: true });
  const args = ["quantize", "Org/Model", "--mode=fp8", `--out=${out}`];
  expect(await paddock(args, { env: hub.env })).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("Keeping 1 file"),
  });
});

const program = findMinio();

describe.skipIf(program === undefined)("in git and the store", () => {
  let minio: Awaited<ReturnType<typeof startMinio>>;
  beforeAll(async () => {
    minio = await startMinio(program ?? "", "weights");
  });
  afterAll(() => minio.stop());

  /** Puts the files back, with the addresses of today's servers. */
  async function restore() {
    const hub = await startHub(writeSourceModel(scratchFolder()));
    const engine = await startEngine();
    const readdressed = (path: string) =>
      text(path)
        .replaceAll(about.servers.store, minio.endpoint)
        .replaceAll(about.servers.hub, hub.env.HF_ENDPOINT)
        .replaceAll(about.servers.engine, engine.url);
    for (const path of under("store/")) {
      await minio.client.send(
        new PutObjectCommand({
          Bucket: "weights",
          Key: path.replace("store", new URL(STORE).pathname.slice(1)),
          Body: path.endsWith(".json") ? readdressed(path) : files.get(path),
        }),
      );
    }
    const github = await startGitHub(
      Object.fromEntries(
        under("git/").map((path) => [path.slice(4), readdressed(path)]),
      ),
    );
    const run = async (args: string[], env = {}) => {
      const options = { env: { ...minio.env, ...hub.env, ...env } };
      const { stdout, ...result } = await paddock([...args, "--json"], options);
      expect(result).toMatchObject({ status: 0 });
      return JSON.parse(stdout);
    };
    return { engine, readdressed, run, remote: `--remote=${github.bare}` };
  }

  test("a plan changes nothing", async () => {
    const { run, remote } = await restore();
    const then = shiftedClock(Date.parse(about.at) - Date.now());
    expect((await run(["plan", remote], then)).changes).toEqual([]);
  });

  test("status prints the records that the release printed", async () => {
    const { run, remote, readdressed } = await restore();
    expect(await run(["status", "--all", remote])).toMatchObject(
      JSON.parse(readdressed("json/status.json")),
    );
  });

  test("the votes, the segment and the imported battles give the same leaderboard", async () => {
    const { run, remote } = await restore();
    const { leaderboard } = await run(["leaderboard", "--dry-run", remote]);
    expect(leaderboard).toMatchObject(
      json("json/leaderboard.json").leaderboard,
    );
  });

  test("a score comes from its checkpoint, without a request", async () => {
    const { run, remote, engine } = await restore();
    engine.down.add(json("git/records/org-model_v2.json").service.name);
    expect(await run(["score", "org-model_v2", remote])).toMatchObject(
      json("json/score.json"),
    );
    expect(engine.prompts).toEqual([]);
  });

  test("the stored weights are found under their name, and reused", async () => {
    const { run } = await restore();
    const { name } = json("git/records/org-model_v2.json").weights;
    const args = ["quantize", "Org/Model", "--mode=fp8"];
    expect(await run([...args, `--out=${STORE}/${name}`])).toMatchObject({
      ...json(`store/${name}/paddock.json`),
      reused: true,
    });
  });

  test("gc knows the store as its own, and keeps what is in use", async () => {
    const { run, remote } = await restore();
    expect(await run(["gc", "--dry-run", remote])).toMatchObject(
      json("json/gc.json"),
    );
  });

  test("the gateway follows the routing table and serves the leaderboard", async () => {
    await restore();
    const gateway = await startGateway({ store: STORE, env: minio.env });
    const { models, blends } = json("store/arena/routing.json");
    expect(await gateway.models()).toEqual(
      [...models, ...blends].map(({ id }) => id),
    );
    expect((await gateway.chat("org-model_v2")).status).toBe(200);
    expect((await gateway.call("/leaderboard")).body).toEqual(
      json("store/arena/leaderboard.json"),
    );
  });
});
