import { PutObjectCommand } from "@aws-sdk/client-s3";
import { mapValues } from "es-toolkit";
import { expect } from "vitest";
import { startEngine } from "../support/gateway.ts";
import { startGitHub } from "../support/github/github.ts";
import { serve } from "../support/http.ts";
import { startHub } from "../support/hub.ts";
import type { startMinio } from "../support/minio.ts";
import { paddock, scratchFolder, shiftedClock } from "../support/paddock.ts";
import { pairJudge } from "../support/scoring.ts";
import { BUCKET, type World } from "../support/world.ts";
import type { Fixture } from "./fixture.ts";

export const startPairJudge = () =>
  serve(pairJudge((a, b) => (a > b ? "[[A]]" : "[[B]]")));

type Minio = Awaited<ReturnType<typeof startMinio>>;

/** Fills the store, and gives the files for git, with the addresses of today's servers. The score's judge keeps its address, which is part of a checkpoint's key. */
async function putBack(
  { files, text, json, under, store }: Fixture,
  minio: Minio,
  servers: Record<string, string>,
) {
  const about = json("about.json");
  const today = {
    ...servers,
    store: minio.endpoint,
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
  const inGit = Object.fromEntries(
    under("git/").map((path) => [path.slice(4), readdressed(path)]),
  );
  return { readdressed, inGit };
}

/** Also starts the fixture's services, and ends the runs that had claims. */
export async function restoreInto(
  { github, cluster, hub, minio, settingsWith, manifests }: World,
  fixture: Fixture,
) {
  const { inGit } = await putBack(fixture, minio, {
    hub: hub.env.HF_ENDPOINT,
    engine: cluster.url,
  });
  // The fixture has none of the commits that its records name.
  const commit = github.tip();
  const files = mapValues(inGit, (text) =>
    text.replaceAll(
      /(?<="effect": "\w+",\s+"commit": "|"head": ")\w{40}/g,
      commit,
    ),
  );
  github.push({ ...files, "paddock.yaml": settingsWith() });
  for (const path of manifests()) {
    await cluster.admin.apply(inGit[path] ?? "");
  }
  for (const [, run] of Object.values(inGit)
    .join()
    .matchAll(/"run": "(\d+)"/g)) {
    github.runs.set(Number(run), "completed");
  }
}

export async function restore(fixture: Fixture, minio: Minio) {
  const about = fixture.json("about.json");
  const hub = await startHub(fixture.writeModel(scratchFolder()));
  const engine = await startEngine();
  const { readdressed, inGit } = await putBack(fixture, minio, {
    hub: hub.env.HF_ENDPOINT,
    engine: engine.url,
  });
  const github = await startGitHub(inGit);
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
