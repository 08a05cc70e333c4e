import { PutObjectCommand } from "@aws-sdk/client-s3";
import { expect } from "vitest";
import { startEngine } from "../support/gateway.ts";
import { startGitHub } from "../support/github/github.ts";
import { serve } from "../support/http.ts";
import { startHub } from "../support/hub.ts";
import type { startMinio } from "../support/minio.ts";
import { paddock, scratchFolder, shiftedClock } from "../support/paddock.ts";
import { pairJudge } from "../support/scoring.ts";
import { BUCKET } from "../support/world.ts";
import type { Fixture } from "./fixture.ts";

export const startPairJudge = () =>
  serve(pairJudge((a, b) => (a > b ? "[[A]]" : "[[B]]")));

/** Puts a fixture's files back, with the addresses of today's servers. The score's judge keeps its address, which is part of a checkpoint's key. */
export async function restore(
  { files, text, json, under, store, writeModel }: Fixture,
  minio: Awaited<ReturnType<typeof startMinio>>,
) {
  const about = json("about.json");
  const hub = await startHub(writeModel(scratchFolder()));
  const engine = await startEngine();
  const today: Record<string, string> = {
    store: minio.endpoint,
    hub: hub.env.HF_ENDPOINT,
    engine: engine.url,
    judge: await startPairJudge(),
  };
  const addresses = new Map(
    Object.entries(today).map(([name, url]) => [about.servers[name], url]),
  );
  const readdressed = (path: string) =>
    text(path).replaceAll(
      /http:\/\/127\.0\.0\.1:\d+/g,
      (url) => addresses.get(url) ?? url,
    );
  for (const path of under("store/")) {
    await minio.client.send(
      new PutObjectCommand({
        Bucket: BUCKET,
        Key: path.replace("store", new URL(store).pathname.slice(1)),
        Body: path.endsWith(".json") ? readdressed(path) : files.get(path),
      }),
    );
  }
  const github = await startGitHub(
    Object.fromEntries(
      under("git/").map((path) => [path.slice(4), readdressed(path)]),
    ),
  );
  /** The environment of a process that starts at the moment when the fixture was made. */
  const backThen = () => shiftedClock(Date.parse(about.at) - Date.now());
  const run = async (args: string[], env = {}) => {
    const options = { env: { ...minio.env, ...hub.env, ...env } };
    const { stdout, ...result } = await paddock([...args, "--json"], options);
    expect(result).toMatchObject({ status: 0 });
    return JSON.parse(stdout);
  };
  const remote = `--remote=${github.bare}`;
  return { engine, readdressed, backThen, run, remote };
}
