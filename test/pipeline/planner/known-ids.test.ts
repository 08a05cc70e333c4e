import { expect, test, vi } from "vitest";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { jsonText } from "#base/documents/parse-json.ts";
import { castVote } from "#pipeline/arena/votes/vote.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import { askStore } from "#pipeline/stages/ask-store.ts";
import { idsInStore, planWithIds } from "#pipeline/stages/known-ids.ts";
import { ScoreFiles } from "#serving/score/score-files.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readManagedFile } from "#spec/submission/managed-file.ts";
import { scratchFolder } from "../../support/paddock.ts";

const { signal } = new AbortController();

test("the store's ids come from results, scores, routing, and votes in any form, even damaged", async () => {
  const store = new FolderObjects(scratchFolder());
  const vote = (battle: string, model_a: string) =>
    castVote(store, {
      format_version: 1,
      battle,
      model_a,
      model_b: "rival_v1",
      winner: "tie",
      voted_ms: 0,
      expires_ms: 0,
      reward_outage: false,
    });
  const compact = () => readVotes(store, { compacts: true, now: Date.now() });
  await vote("1", "summarized_v1");
  await compact();
  const summary = (await store.read("arena/votes/summary.json")) ?? "";
  await vote("2", "segment_v2");
  await compact();
  await store.write("arena/votes/summary.json", summary);
  await vote("3", "single_v3");
  await store.write("arena/votes/single/4.json", '{"model_a":"cut_v4","mod');
  await store.write("results/stressed_v5/1.json", "{}");
  const scoreKey = new ScoreFiles(store, "scored_v6", "").locate("lost.jsonl");
  await store.write(scoreKey.slice(store.location.length), "");
  await store.write(
    "arena/routing.json",
    jsonText({ models: [{ id: "routed_v7", name: "display_v99" }] }),
  );
  const ids = await idsInStore(
    { openObjects: () => Promise.resolve(store) },
    signal,
    60_000,
  );
  expect(ids.toSorted()).toEqual([
    "cut_v4",
    "rival_v1",
    "routed_v7",
    "scored_v6",
    "segment_v2",
    "single_v3",
    "stressed_v5",
    "summarized_v1",
  ]);
});

test("history and the store are read only for a new id", async () => {
  const settings = settingsSchema.parse({});
  const files = [
    readManagedFile("submissions/a.yaml", "model_repo: Org/Model", settings),
  ];
  const idsInHistory = vi
    .fn<() => Promise<string[]>>()
    .mockResolvedValue(["org-model_v2"]);
  const readStore = vi
    .fn<() => Promise<string[]>>()
    .mockResolvedValue(["org-model_v4"]);
  const repo = {
    settings,
    files,
    records: [],
    services: new Map(),
    idsInHistory,
  };
  const stamp = { run: "one", at: "2030-01-01T00:00:00Z" };
  const { records } = await planWithIds(repo, stamp, {}, readStore);
  expect(records).toMatchObject([
    { id: "org-model_v5", provisional_id: undefined },
  ]);
  await planWithIds({ ...repo, records }, stamp, {}, readStore);
  expect(idsInHistory).toHaveBeenCalledOnce();
  expect(readStore).toHaveBeenCalledOnce();
});

test("a request that ignores its signal is given up at the deadline", async () => {
  await expect(
    askStore(() => new Promise(() => {}), signal, 1),
  ).rejects.toThrow("did not answer in time");
});
