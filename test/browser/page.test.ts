import { setTimeout as sleep } from "node:timers/promises";
import { range } from "es-toolkit";
import type { Browser } from "playwright-core";
import {
  afterAll,
  beforeAll,
  describe,
  expect,
  onTestFinished,
  test,
} from "vitest";
import { LEADERBOARD_KEY } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { ROUTING_KEY } from "#pipeline/arena/leaderboard/routing.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import {
  OWN_TEMPLATE,
  PATIENTLY,
  TOKEN,
  arena,
  leaderboardOf,
  nameFor,
} from "../support/gateway.ts";
import {
  executablePath,
  launchBrowser,
  photograph,
} from "../support/browser.ts";

const MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>';
const DESKTOP = { viewport: { width: 1200, height: 760 } };
const PHONE = { viewport: { width: 360, height: 700 }, hasTouch: true };
const ROWS = leaderboardOf(
  [
    {
      submission_id: "ant_v2",
      display_name: "Ant",
      name: "support-fp8",
      rank: 1,
      group: 0,
      celo_rating: 1042.4,
      ci95: [1021, 1063],
      num_battles: 1200,
      win_ratio: 0.56,
      family_friendly_score: 0.93,
    },
    {
      submission_id: "ant_v1",
      display_name: "Ant",
      rank: 2,
      group: 0,
      celo_rating: 1000,
      ci95: [1000, 1000],
      num_battles: 5400,
      win_ratio: 0.49,
    },
    {
      submission_id: "an-organization-with-a-long-model-na_47351_v12",
      status: "torndown",
      group: 0,
      celo_rating: 958,
      ci95: [937, 979],
      num_battles: 900,
      win_ratio: 0.44,
      ineligible_reason: "num_battles<5000",
    },
    {
      submission_id: "bee_v1",
      display_name: MARKUP,
      group: 0,
      num_battles: 12,
      ineligible_reason: "max_output_tokens!=64",
    },
  ],
  "ant_v1",
);

describe.skipIf(executablePath === undefined)("the gateway's page", () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser.close());

  /** Both models have the model_name Ant. */
  async function open({
    token = "",
    view = "",
    device = DESKTOP,
    settings = {},
  } = {}) {
    const world = await arena(undefined, { PADDOCK_GATEWAY_TOKEN: token });
    const ant = (id: string) => ({ ...world.route(id), name: "Ant" });
    await world.publish(
      ["ant_v1", "ant_v2"].map(ant),
      [],
      [nameFor("support", "ant_v2")],
    );
    const gateway = await world.start({ settings });
    const context = await browser.newContext(device);
    const page = await context.newPage();
    const troubles: string[] = [];
    onTestFinished(async () => {
      await context.close();
      expect(troubles).toEqual([]);
    });
    page.on("pageerror", (error) => troubles.push(error.message));
    page.on(
      "console",
      (message) =>
        /Content.Security/i.test(message.text()) &&
        troubles.push(message.text()),
    );
    page.on(
      "request",
      (request) =>
        request.url().startsWith(gateway.url) || troubles.push(request.url()),
    );
    const response = await page.goto(gateway.url + view);
    expect(response?.headers()["content-security-policy"]).toContain(
      "default-src 'none'",
    );
    await page
      .locator(token ? "#token:focus" : "#model option")
      .first()
      .waitFor({ state: "attached" });
    const message = page.getByLabel("Message", { exact: true });
    return {
      ...world,
      ant,
      gateway,
      page,
      message,
      button: (name: string) => page.getByRole("button", { name, exact: true }),
      expectText: (selector: string) =>
        expect.poll(() => page.locator(selector).innerText(), PATIENTLY),
      expectDraft: () => expect.poll(() => message.inputValue(), PATIENTLY),
      say: async (text: string) => {
        await message.fill(text);
        await message.press("Enter");
      },
      votes: async () =>
        (await readVotes(world.store, { compacts: false, now: 0 })).tally,
      overflowing: () =>
        page.evaluate(
          "[...document.querySelectorAll('html, #scroller, #board')].filter((one) => one.scrollWidth > one.clientWidth).length",
        ),
    };
  }

  test("signs in, battles and votes by keyboard alone, and tells namesakes apart", async () => {
    const { engine, page, expectText, votes } = await open({ token: TOKEN });
    const enter = async (words: string) => {
      await page.keyboard.type(words);
      await page.keyboard.press("Enter");
    };
    await enter("wrong");
    await expectText("#login").toContain("token is wrong");
    await photograph(page, "login");
    await enter(TOKEN);
    await page.locator("#message:focus").waitFor();
    await photograph(page, "welcome");
    await enter("Is this the post office?");
    await page.locator("#ballot").waitFor();
    const reply = await page.locator(".formatted").last().innerText();
    const [model] = reply.split(" ");
    expect(await page.locator("#log h3").allInnerTexts()).toEqual([
      "A\nAnonymous",
      "B\nAnonymous",
    ]);
    for (const key of ["Shift+Tab", "Shift+Tab", "Enter"]) {
      await page.keyboard.press(key);
    }
    await expectText(".won h3").toBe(
      `B\n${model === "ant_v2" ? "support\n" : ""}Ant\n${model}\nYour choice`,
    );
    expect((await votes()).toJSON().pairs).toEqual([
      model === "ant_v1" ? [0, 1, 1, 0, 0] : [0, 1, 0, 1, 0],
    ]);

    await enter("And then?");
    await page.locator("#ballot").waitFor();
    await photograph(page, "battle");
    expect(engine.prompts.at(-1)).toContain(`Bot: ${reply}\nUser: And then?`);
    expect(await page.locator("#model option").allTextContents()).toEqual([
      "Ant · ant_v1",
      "support · Ant · ant_v2",
    ]);
  });

  test("a reload keeps the conversation, the character, the draft and an open vote", async () => {
    const { page, say, message, expectText, expectDraft, button, votes } =
      await open();
    await page.getByText("Character and scene").click();
    await page.getByLabel("Persona").fill("A postman");
    await expectText("#history").toContain("A postman");
    await say("Hello");
    await page.locator("#ballot").waitFor();
    // Typing on while a vote is open casts none.
    await message.pressSequentially("Half\n\n a thou");
    await page.reload();
    await expectText("#log").toMatch(/Hello.*says 0.*says 0/s);
    await expectDraft().toBe("Half a thou");
    expect(await page.getByLabel("Persona").inputValue()).toBe("A postman");
    await button("Tie").click();
    await expectText("#log").toContain("A tie.");
    expect((await votes()).battles).toBe(1);
  });

  test("the second click of a double click does nothing, and a new conversation keeps the old", async () => {
    const { page, say, expectText, button, votes } = await open();
    await say("First of all");
    await button("A is better").dblclick();
    await expectText("#log").toContain("You chose A.");
    await button("New conversation").dispatchEvent("click", { detail: 2 });
    await expectText("#log").toContain("First of all");
    expect((await votes()).battles).toBe(1);

    await button("New conversation").click();
    await expectText("#log").toBe("");
    await button("First of all").click();
    await expectText("#log").toContain("You chose A.");
    // Without a listener, the question is answered with no.
    await button("Delete First of all").click();
    await expectText("#log").toContain("You chose A.");
    page.on("dialog", (dialog) => void dialog.accept());
    await button("Delete First of all").click();
    await page.reload();
    await expectText("#history").toBe("");
  });

  test("a reply that streams in one tab does not overwrite what is typed in another", async () => {
    const { engine, page, say, expectText, message } = await open({
      view: "#chat",
    });
    await say("One");
    await expectText("#log").toContain("says 0");
    const other = await page.context().newPage();
    await other.goto(page.url());
    const release = engine.hold("midway");
    await say("Two");
    await other.locator(".formatted").nth(1).waitFor();
    await other.getByLabel("Message", { exact: true }).fill("Three");
    release();
    await other.locator(".turn[aria-busy=false]").nth(1).waitFor();
    await page.reload();
    await expectText("#log").toMatch(/One.*Two.*says 0/s);
    expect(await message.inputValue()).toBe("Three");
  });

  test("replies stream, and neither Stop nor a reload loses what was said", async () => {
    const { engine, page, say, expectText, expectDraft, button } = await open({
      view: "#chat",
    });
    engine.hold("midway");
    await say("One");
    await expectText(".formatted").toBe("ant_v1");
    await button("Stop").click();
    await expectText("#log").toMatch(/ant_v1\s+Stopped\./);
    await expect.poll(() => engine.cancelled, PATIENTLY).toBe(1);
    await say("Two");
    await page.locator(".formatted").nth(1).waitFor();
    await page.reload();
    await expectText("#log").toMatch(/Two.*ant_v1\s+Cut off\./s);

    engine.hold();
    await say("Three");
    await expectText("#log").toContain("Three");
    await page.reload();
    await expectDraft().toBe("Three");
  });

  test("shows a reply's formatting, and its HTML as text", async () => {
    const { engine, page, say, expectText } = await open({ view: "#chat" });
    engine.textOf = () =>
      `*pats out a fire* **Well** & \`a < b\` ${MARKUP}\n\n1. [safe](https://example.org/)\n2. [not](javascript:alert(1)) ![pixel](https://example.org/a.png)\n\n> Quoted\n\n\`\`\`js\nif (a) <b>\n\`\`\`\n\n| a | b |\n|---|---|\n| 1 | 2 |`;
    await say(`**plain** ${MARKUP}`);
    await expectText(".formatted td:last-child").toBe("2");
    await photograph(page, "chat");
    await expectText(".message").toBe(`**plain** ${MARKUP}`);
    await expectText(".formatted em").toBe("pats out a fire");
    await expectText(".formatted > p").toBe(
      `pats out a fire Well & a < b ${MARKUP}`,
    );
    await expectText(".formatted pre").toBe("if (a) <b>");
    expect(await page.locator("#log a").allInnerTexts()).toEqual(["safe"]);
    expect(await page.locator("#log img, #log b").count()).toBe(0);

    engine.textOf = () => `${">".repeat(20_000)} deep`;
    await say("Again");
    await expectText("#log").toContain("> deep");
  });

  test("says when a model fails or is torn down, keeps the draft, and follows the name", async () => {
    const {
      engine,
      page,
      ant,
      publish,
      gateway,
      say,
      message,
      expectText,
      expectDraft,
    } = await open({ view: "#chat" });
    await page.getByLabel("Model", { exact: true }).selectOption("ant_v2");
    engine.down.add("ant_v2");
    await say("Hello");
    await expectText("#problem").toBe(
      "ant_v2 did not answer. Try again. The gateway's log has the cause. Your message is kept below.",
    );
    await expectDraft().toBe("Hello");

    await publish(
      ["ant_v1", "ant_v3"].map(ant),
      [],
      [nameFor("support", "ant_v3")],
    );
    await expect.poll(gateway.models, PATIENTLY).toContain("ant_v3");
    await message.press("Enter");
    await expectText("#notice").toBe(
      "support · Ant · ant_v2 is no longer deployed. Your next message goes to support · Ant · ant_v3.",
    );
    await expectDraft().toBe("Hello");
    await photograph(page, "torn-down");
    await message.press("Enter");
    await expectText("#log").toContain("ant_v3 says 0");
    await expectText("#notice").toBe("");
  });

  test("says when the gateway restarts or is starting, keeps the draft, and recovers by itself", async () => {
    const { store, ant, publish, gateway, start, say, message, expectText } =
      await open();
    gateway.child.kill("SIGKILL");
    await gateway.result;
    await say("Anyone there?");
    await expectText("#notice").toContain(
      "The gateway cannot be reached. It may be restarting.",
    );
    await store.remove(ROUTING_KEY);
    await start({ port: new URL(gateway.url).port, awaitsReady: false });
    await expectText("#notice").toContain("The gateway is starting.");
    await publish([ant("ant_v1")]);
    await expectText("#notice").toContain("A battle needs two models");
    await publish(["ant_v1", "ant_v2"].map(ant));
    await expectText("#notice").toBe("");
    await expectText("#problem").toBe("");
    expect(await message.inputValue()).toBe("Anyone there?");
    await message.press("Enter");
    await expectText("#ballot").toContain("A is better");
  });

  test("the leaderboard draws intervals, marks the anchor and explains a missing rank", async () => {
    const { store, gateway, page, expectText } = await open({
      view: "#leaderboard",
    });
    await expectText("#board").toContain("There is no leaderboard yet.");
    await store.write(LEADERBOARD_KEY, ROWS);
    await expect
      .poll(async () => (await gateway.call("/leaderboard")).status, PATIENTLY)
      .toBe(200);
    await page.reload();
    await expectText("#board").toContain("Anchor");
    await photograph(page, "leaderboard");
    const rows = await page.locator("tbody tr").allInnerTexts();
    expect(rows[0]).toMatch(
      /support-fp8\s+Ant\s+ant_v2\s+1042 1021–1063\s+1,200\s+56.0%\s+93.0%/,
    );
    expect(rows[1]).toMatch(/Anchor\s+ant_v1\s+1000 fixed/);
    expect(rows[2]).toContain(
      "No rank: it stopped before it had 5000 battles.",
    );
    expect(rows[3]).toContain(MARKUP);
    expect(rows[3]).toContain(
      "No rank: it has 12 of the 100 battles that a rating needs, and its replies are not limited to the ranking's 64 tokens.",
    );
    await expectText("thead").toMatch(
      /Dashed: Ant · ant_v1\s+900\s+950\s+1000\s+1050\s+1100/,
    );
    const [plot, bar] = await Promise.all(
      ["tbody .plot", ".interval"].map((one) =>
        page.locator(one).first().boundingBox(),
      ),
    );
    const width = plot?.width ?? 0;
    expect(((bar?.x ?? 0) - (plot?.x ?? 0)) / width).toBeCloseTo(121 / 200);
    expect((bar?.width ?? 0) / width).toBeCloseTo(42 / 200);
    expect(width).toBeGreaterThan(400);
  });

  test("arithmetic, ranges and code keep their signs, and a reply can be seen raw", async () => {
    const { engine, page, say, expectText } = await open({ view: "#chat" });
    const literal = String.raw`2*3*4, x**2 + y**2, (a)*(b)*(c), 3~5 days, or 7~10, __init__, _a_ and \(x\)`;
    const text = `${literal}\n\n**Bold**, ~~gone~~\n\n1. one\n7. seven`;
    engine.textOf = () => text;
    await say("Hello");
    await expectText(".formatted li:last-child").toBe("seven");
    await expectText(".formatted > p:first-child").toBe(literal);
    expect(
      await page.locator(".formatted :is(em, strong, del)").allInnerTexts(),
    ).toEqual(["Bold", "gone"]);
    expect(await page.locator("li[value='7']").count()).toBe(1);
    await page.getByLabel("Raw").check();
    await expectText(".reply").toContain(text);
    expect(await page.locator(".formatted").isVisible()).toBe(false);
  });

  test("a reply that is cut off can be tried again, and is never sent as history", async () => {
    const { engine, page, say, message, button, expectText, expectDraft } =
      await open({ view: "#chat" });
    const cutOff = async (text: string) => {
      const release = engine.hold("midway");
      await say(text);
      await page.locator("[aria-busy=true] .formatted").waitFor();
      engine.down.add("ant_v1");
      release();
      await button("Try again").waitFor();
      engine.down.clear();
    };
    await cutOff("One");
    await photograph(page, "cut-off");
    await message.fill("A draft");
    await button("Try again").click();
    await expectText("#log").toMatch(/^One\s+Ant\s+ant_v1\s+ant_v1 says 0$/);
    await expectDraft().toBe("A draft");
    await cutOff("Two");
    await say("Three");
    await expectText("#log").toMatch(/Three.*says 0/s);
    expect(engine.prompts.at(-1)).toContain(
      "User: One\nBot: ant_v1 says 0\nUser: Three",
    );
  });

  test("an error stays with its own conversation", async () => {
    const { engine, page, say, button, expectText } = await open({
      view: "#chat",
    });
    const release = engine.hold();
    await say("First");
    await button("New conversation").click();
    engine.down.add("ant_v1");
    release();
    // The page checks the gateway once it has dealt with a failure.
    await page.waitForRequest("**/models");
    expect(await page.locator("#problem").textContent()).toBe("");
    await button("First").click();
    await expectText("#problem").toContain("ant_v1 did not answer.");
  });

  test("a rate limit is called that", async () => {
    const { gateway, page, expectText } = await open({
      settings: { requests_per_minute: 2 },
    });
    await gateway.models();
    await page.reload();
    await expectText("#notice").toContain("more than 2 requests in a minute");
    expect(await page.locator("body").innerText()).not.toContain("No model");
  });

  test("a slow vote shows, and one whose answer was lost stands", async () => {
    const { page, say, button, expectText, votes } = await open();
    await say("Hello");
    let lose = () => {};
    const isLost = new Promise<void>((resolve) => (lose = resolve));
    await page.route(
      "**/vote",
      async (route) => {
        await route.fetch();
        await isLost;
        await route.abort();
      },
      { times: 1 },
    );
    await button("A is better").hover();
    await photograph(page, "hover");
    const look =
      "getComputedStyle(document.querySelector('.reply')).borderStyle";
    expect(await page.evaluate(look)).toBe("dashed");
    await button("A is better").click();
    await expectText("#sending").toBe("Sending your vote…");
    lose();
    await expectText("#problem").toContain("may not have been counted");
    await button("B is better").click();
    await expectText("#log").toContain(
      "You chose A. That first vote had been counted",
    );
    await expectText(".won h3").toMatch(/^A\n/);
    expect((await votes()).battles).toBe(1);
  });

  test("a model that thinks for longer than the time limit still battles, and its thinking folds while it streams", async () => {
    const { engine, ant, publish, gateway, page, say, button, expectText } =
      await open({ settings: { timeout_s: 2 } });
    await publish(
      ["ant_v1", "ant_v2", "ant_v3"].map((id) => ({
        ...ant(id),
        ...OWN_TEMPLATE,
        thinking: true,
        reasoning_parser: "qwen3",
      })),
    );
    await expect.poll(gateway.models, PATIENTLY).toHaveLength(3);
    engine.answer = async (response) => {
      const send = (delta: object, finish_reason?: string) =>
        response.write(
          `data: ${JSON.stringify({ choices: [{ delta, finish_reason }] })}\n\n`,
        );
      response.writeHead(200, { "content-type": "text/event-stream" });
      for (const number of range(60)) {
        send({ reasoning: `thought ${number} ` });
        await sleep(50);
      }
      send({ content: "Done." }, "stop");
      response.end();
    };
    await say("Hello");
    await button("Skip").click();
    await page.getByRole("link", { name: "Chat" }).click();
    await say("Again");
    await page.getByText("Thinking").click({ delay: 200 });
    await expect
      .poll(() => page.locator("#log details").textContent(), PATIENTLY)
      .toContain("thought 30");
    expect(await page.locator("#log details[open]").count()).toBe(0);
    await expectText(".turn:last-child").toContain("Done.");
  });

  test("after a sign-in and a reload, a long battle opens at its last turn", async () => {
    const { engine, page, say, button } = await open({ token: TOKEN });
    await page.getByLabel("Team token").fill(TOKEN);
    await button("Sign in").click();
    engine.textOf = () => "A long reply. ".repeat(150);
    await say("One");
    await button("Skip").click();
    await say("Two");
    await button("Skip").waitFor();
    await page.reload();
    await expect
      .poll(() =>
        page.evaluate(
          "scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight",
        ),
      )
      .toBeLessThan(2);
    expect(await page.evaluate("scroller.scrollTop")).toBeGreaterThan(500);
  });

  test.for([DESKTOP, PHONE])(
    "with a hundred ranks, the axis stays in view and no rank wraps: %j",
    async (device) => {
      const { store, page, expectText } = await open({ device });
      const rows = range(1, 101).map((rank) => ({
        submission_id: `model_v${rank}`,
        name: `sweep/step-${rank}`,
        rank,
        group: 0,
        celo_rating: 1100 - 2 * rank,
        ci95: [1094 - 2 * rank, 1106 - 2 * rank] as [number, number],
      }));
      await store.write(LEADERBOARD_KEY, leaderboardOf(rows, "model_v50"));
      await sleep(500);
      await page.getByRole("link", { name: "Leaderboard" }).click();
      await expectText("#board").toContain("sweep/step-100");
      await page.locator("tbody tr").last().scrollIntoViewIfNeeded();
      await photograph(page, `hundred-${device.viewport.width}`);
      expect(
        (await page.locator(".tick").first().boundingBox())?.y,
      ).toBeGreaterThan(0);
      const lines =
        "(r => (r.selectNodeContents([...document.querySelectorAll('.rank')].at(-1)), r.getClientRects().length))(new Range())";
      expect(
        (await page.locator(".plot").last().boundingBox())?.width,
      ).toBeGreaterThan(240);
      expect(await page.evaluate(lines)).toBe(1);
    },
  );

  test("nothing scrolls sideways on a phone", async () => {
    const { engine, store, page, say, button, expectText, overflowing } =
      await open({
        device: PHONE,
      });
    await store.write(LEADERBOARD_KEY, ROWS);
    engine.textOf = (model) =>
      `${model} here. *pats out a small fire* ${"Hm".repeat(40)}`;
    await say("Is this the post office?");
    await page.locator("#ballot").waitFor();
    await photograph(page, "phone-battle");
    expect(await overflowing()).toBe(0);
    await button("Skip").tap();
    await page.getByRole("link", { name: "Chat" }).tap();
    await button("History").tap();
    await button("Is this the post office?").waitFor();
    await photograph(page, "phone-chat");
    expect(await overflowing()).toBe(0);
    await page.getByRole("link", { name: "Leaderboard" }).tap();
    await expectText("#board").toContain("1021–1063");
    await photograph(page, "phone-leaderboard");
    expect(await overflowing()).toBe(0);
  });
});
