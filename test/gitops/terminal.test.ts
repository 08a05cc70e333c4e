import { describe, expect, test } from "vitest";
import { runGit } from "../support/github/repository.ts";
import { scratchFolder, startPaddock, writeFile } from "../support/paddock.ts";
import {
  atTemperature,
  eventually,
  submission,
  useWorlds,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const FILE = "submissions/a.yaml";

describe.skipIf(unavailable)("from a terminal", () => {
  test("plan, sync, status and check do what the workflows do", async () => {
    const world = await start();
    const { github, terminal } = world;
    const { commit } = world.merge({ [FILE]: submission() });
    expect(JSON.parse((await terminal(["plan", "--json"])).stdout)).toEqual({
      changes: [
        {
          id: "org-model_v1",
          file: FILE,
          status: "pending",
          events: ["create", "claim"],
        },
      ],
      troubles: [],
    });
    expect(github.tip()).toBe(commit);

    expect(await terminal(["sync"])).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("## ✅ Deployed: `org-model_v1`"),
    });
    await world.expectSettled(1);
    expect((await terminal(["plan"])).stdout).toBe(
      "Nothing to do: the records match the submission files.\n",
    );
    expect((await terminal(["status"])).stdout).toMatch(
      /`org-model_v1` \| `a` +\| Deployed, healthy \| 1 .*`http:[^]*1 service on 1 GPU\./,
    );

    await world.run({ scheduled: true });
    expect(world.comment(1), "the next run tells the pull request").toContain(
      (await terminal(["status", FILE])).stdout,
    );

    const clone = scratchFolder();
    runGit(clone, ["clone", github.bare, "."]);
    const sibling = {
      "submissions/b.yaml": atTemperature(0.5, { max_output_tokens: 32 }),
    };
    writeFile(clone, "submissions/b.yaml", sibling["submissions/b.yaml"]);
    const { stdout } = await terminal(
      ["check", "b.yaml", "--config", "../paddock.yaml"],
      `${clone}/submissions`,
    );
    expect(stdout).toMatch(
      /replies at 32 tokens[^]*Shared with +\| org-model_v1/,
    );
    expect((await world.check(github.openPull(sibling))).summary).toBe(stdout);

    expect(await terminal(["sync", "--retry", "org-model_v9"])).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("org-model_v9 is neither a valid file"),
    });
    github.push({ [FILE]: null });
    expect((await terminal(["sync"])).status).toBe(0);
    await world.expectSettled(0);
    expect(JSON.parse((await terminal(["status", "--json"])).stdout)).toEqual(
      [],
    );
    expect(
      JSON.parse((await terminal(["status", "--json", "--all"])).stdout),
    ).toMatchObject([{ status: "torndown" }]);
  });

  test("Ctrl-C frees what a sync was starting", async () => {
    const world = await start({ files: { [FILE]: submission() } });
    const { cluster, github, minio } = world;
    cluster.behave = () => "starting";
    const { child, result } = startPaddock(["sync", "--remote", github.bare], {
      env: { ...minio.env, HF_ENDPOINT: "", KUBECONFIG: cluster.kubeconfig },
    });
    await eventually(() => cluster.pods()).toHaveLength(1);
    child.kill("SIGINT");
    expect((await result).status).toBe(130);
    expect(await cluster.services()).toEqual([]);
    expect(world.states()).toEqual({ v1: "failed" });
  });
});
