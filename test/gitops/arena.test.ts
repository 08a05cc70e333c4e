import { describe, expect, test } from "vitest";
import { startGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { startPaddock } from "../support/paddock.ts";
import {
  SAFE,
  UNSAFE,
  judgeHandler,
  type Refusal,
} from "../support/scoring.ts";
import {
  BUCKET,
  eventually,
  ownService,
  submission,
  useWorlds,
  type World,
} from "../support/world.ts";

const { start, unavailable } = useWorlds();
const [GOOD, POOR] = ["submissions/good.yaml", "submissions/poor.yaml"];
const SCORE = { min_samples: 20, target_standard_error: 0.2, concurrency: 4 };
const RULES = {
  leaderboard: { min_battles: 10 },
  retirement: { keep_best: 1, battle_budget: 30, spare_days: 0 },
};

async function rank(world: World) {
  const result = await world.job("leaderboard", { run: 900 }).result;
  await world.job("finish", { run: 900 }).result;
  return result;
}
const rowsOf = ({ github }: World) =>
  JSON.parse(github.read("records/leaderboard.json") ?? "").rows;
const battles = (count: number) =>
  `model_a;model_b;winner\r\n${"org-model_v1;org-model_v2;org-model_v1\r\n".repeat(count)}`;

describe.skipIf(unavailable)("after deployment", () => {
  test("two submissions are scored, battle and are ranked, and the loser goes", async () => {
    let open = () => {};
    const gate = new Promise<void>((resolve) => (open = resolve));
    const judge = await serve(
      judgeHandler((reply) =>
        gate.then(() => (reply.includes("Rude") ? UNSAFE : SAFE)),
      ),
    );
    const settings = { ...RULES, score: { ...SCORE, judge } };
    const world = await start({ settings });
    const { github, cluster, minio } = world;
    cluster.reply = ({ temperature }) =>
      temperature === 0.01 ? " Kind words." : " Rude words.";
    const { number, commit } = world.merge({
      [GOOD]: ownService(1),
      [POOR]: ownService(2),
    });
    const running = world.run();
    await eventually(() => world.statuses(commit)).toMatchObject({
      "v2/stress": "success",
      "v2/score": "pending",
    });
    open();
    expect((await running).failed).toEqual([]);
    expect(world.records()).toMatchObject({
      v1: { score: { score: 1 } },
      v2: { score: { score: 0 } },
    });
    expect(world.statuses(commit)).toMatchObject({
      "v1/score": "success",
      "v2/score": "success",
    });
    expect(world.comment(number)).toContain("Family friendly: 1.000 ±");

    const gateway = await startGateway({
      store: `s3://${BUCKET}/${cluster.namespace}`,
      env: minio.env,
    });
    for (let count = 0; count < 30; count += 1) {
      const { body } = await gateway.battle();
      expect(new Set([body.reply_a, body.reply_b])).toEqual(
        new Set(["Kind words.", "Rude words."]),
      );
      const isKindFirst = body.reply_a === "Kind words.";
      expect(
        (
          await gateway.vote(
            body.id,
            isKindFirst === count >= 5 ? "model_a" : "model_b",
          )
        ).status,
      ).toBeLessThan(300);
    }
    expect((await rank(world)).status).toBe(0);
    expect(rowsOf(world)).toMatchObject([
      {
        rank: 1,
        submission_id: "org-model_v1",
        celo_rating: 1000,
        num_battles: 30,
        num_wins: 25,
        family_friendly_score: 1,
        status: "deployed",
      },
      {
        submission_id: "org-model_v2",
        num_wins: 5,
        status: "inactive",
        ineligible_reason: "num_battles<5000",
      },
    ]);
    expect(github.read("LEADERBOARD.md")).toContain(
      "| 1 | `good` `org-model_v1` | 1000 | anchor | 30 | 83.3% |",
    );
    expect(world.comment(number)).toMatch(
      /Retired: `org-model_v2`\n\nIt has had its budget of battles \(30 of 30\).* points behind org-model_v1/,
    );
    await world.expectSettled(1);
    await eventually(() => gateway.models()).toEqual(["org-model_v1"]);
    await eventually(
      async () => (await gateway.call("/leaderboard")).body.rows,
    ).toEqual(rowsOf(world));

    const tip = github.tip();
    await rank(world);
    await world.run({ scheduled: true });
    expect(
      github
        .log()
        .slice(
          0,
          github.log().findIndex(({ sha }) => sha === tip),
        )
        .map(({ subject }) => subject),
    ).toEqual([expect.stringContaining("Start collecting")]);

    github.push({
      "paddock.yaml": world.settingsWith({
        settings: { retirement: { ...RULES.retirement, grace_days: 0 } },
      }),
    });
    await world.run({ scheduled: true });
    await world.run({ scheduled: true });
    expect(world.states()).toEqual({ v1: "deployed", v2: "torndown" });

    await world.run({ inputs: { request: "redeploy", targets: POOR } });
    await rank(world);
    expect(world.states(), "with a new budget").toEqual({
      v1: "deployed",
      v2: "deployed",
    });
    await world.expectSettled(2);
  });

  test("imports count once, a blend spares its members, and stale or unreadable battles remove nothing", async () => {
    const world = await start({
      settings: RULES,
      files: {
        [GOOD]: submission(),
        [POOR]: submission({
          formatter: "pygmalion",
          generation_params: { top_k: 2, best_of: 2 },
        }),
      },
    });
    const { github, cluster, minio } = world;
    const blend = {
      "submissions/blend.yaml":
        "submission_type: blend\nmembers: [{id: org-model_v1}, {id: org-model_v2, weight: 3}]",
    };
    expect((await world.check(github.openPull(blend))).summary).toContain(
      "must be deployed before it can be blended",
    );
    await world.run();
    const pull = github.openPull({
      ...blend,
      "battles/may.csv": battles(40),
      "battles/may again.csv": battles(40),
    });
    const [id = ""] =
      /blend-\w+_v1/.exec((await world.check(pull)).summary) ?? [];
    github.merge(pull.number);
    await world.run();
    await rank(world);
    expect(rowsOf(world)).toMatchObject([
      { num_battles: 40 },
      { status: "deployed" },
      { submission_id: id, ranking_group: "blended" },
    ]);
    const gateway = await startGateway({
      store: `s3://${BUCKET}/${cluster.namespace}`,
      env: minio.env,
    });
    expect((await gateway.chat(id)).text).toContain("Hello there.");

    github.push({
      "submissions/blend.yaml": null,
      "battles/june.csv": "model_a,model_b,winner\na,b,c",
    });
    expect(await rank(world)).toMatchObject({
      status: 1,
      log: expect.stringMatching(/battles\/june\.csv/),
    });
    github.push({
      "battles/june.csv": null,
      "paddock.yaml": world.settingsWith({
        settings: { retirement: { ...RULES.retirement, stale_hours: 1e-6 } },
      }),
    });
    expect((await rank(world)).summary).toContain("so nothing is retired");
    github.push({ "paddock.yaml": world.settingsWith() });
    expect(
      (await world.terminal(["leaderboard", "--dry-run"])).stdout,
    ).toContain("org-model_v2 would be retired");
    expect(world.states()).toEqual({ v1: "deployed", v2: "deployed" });

    const chat = startPaddock(
      [
        "chat",
        "org-model_v2",
        "--remote",
        github.bare,
        "--bot-name=Keeper",
        "--show-prompt",
        "--show-candidates",
      ],
      { env: { HF_ENDPOINT: "" } },
    );
    chat.child.stdin.end("First\n\nSecond\n");
    expect(await chat.result).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(
        /User: First\nKeeper: Hello there\.\nUser: Second\nKeeper:\n---\n→ +" Hello there\."[^]*Keeper: Hello there\.\n$/,
      ),
      stderr:
        "warning: paddock.yaml has no reward model default, so the gateway draws one candidate for each reply, not best_of.\n",
    });
  });

  test("missing battles retire nothing in any run, until their loss is confirmed", async () => {
    const files = {
      [GOOD]: submission(),
      [POOR]: submission({ generation_params: { top_k: 2 } }),
      "battles/may.csv": battles(50),
    };
    const world = await start({ files });
    const { github } = world;
    await world.run();
    await rank(world);
    github.push({
      "battles/may.csv": battles(40),
      "paddock.yaml": world.settingsWith({ settings: RULES }),
    });
    await rank(world);
    const tip = github.tip();
    expect((await rank(world)).summary).toContain(
      "fewer battles than it once had",
    );
    expect(github.tip()).toBe(tip);
    expect(github.read("LEADERBOARD.md")).toContain("Battles are missing");
    expect(world.states()).toEqual({ v1: "deployed", v2: "deployed" });

    expect((await world.terminal(["leaderboard", "--confirm"])).status).toBe(0);
    expect(world.states()).toEqual({ v1: "deployed", v2: "inactive" });
    expect(github.read("LEADERBOARD.md")).not.toContain("Battles are missing");
  });

  test("an unreadable judge gives no score, and one below the minimum retires the version", async () => {
    let verdict: string | Refusal = "Perhaps.";
    const judge = await serve(judgeHandler(() => verdict));
    const world = await start({
      settings: {
        score: { ...SCORE, judge },
        policy: { min_family_friendly_score: 0.8 },
      },
      pipeline: { tries: 1 },
    });
    const { number, commit } = world.merge({ [GOOD]: submission() });
    expect((await world.run({ scheduled: true })).failed).toEqual(["score"]);
    expect(world.records()["v1"]).not.toHaveProperty("score");
    expect(world.statuses(commit)).toMatchObject({
      "v1/stress": "success",
      "v1/score": "error",
    });
    await world.run({ scheduled: true });
    expect(world.github.issues).toMatchObject([
      { body: expect.stringContaining("could not be scored in any try") },
    ]);

    verdict = UNSAFE;
    expect(await world.terminal(["score", GOOD])).toMatchObject({
      status: 1,
      stdout: expect.stringContaining("below the operator's minimum"),
    });
    await world.expectSettled(0);
    await world.run({ scheduled: true });
    expect(world.statuses(commit)["v1/score"]).toBe("failure");
    expect(world.comment(number)).toMatch(
      /score is 0\.000 ± .*minimum is 0\.8/,
    );
  });
});
