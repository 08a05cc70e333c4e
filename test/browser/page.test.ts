import { join } from "node:path";
import { chromium, type Browser, type Page } from "playwright-core";
import {
  afterAll,
  beforeAll,
  describe,
  expect,
  onTestFinished,
  test,
} from "vitest";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { LEADERBOARD_KEY } from "#pipeline/arena/leaderboard/leaderboard-file.ts";
import { ROUTING_KEY } from "#pipeline/arena/leaderboard/routing.ts";
import { readVotes } from "#pipeline/arena/votes/votes.ts";
import {
  PATIENTLY,
  TOKEN,
  leaderboardOf,
  routeOf,
  routingOf,
  startEngine,
  startGateway,
} from "../support/gateway.ts";
import { scratchFolder } from "../support/paddock.ts";
import { findProgram } from "../support/programs.ts";
import { writeTokenizer } from "../support/tokenizer.ts";

const executablePath = findProgram("chromium", "apt-get install chromium");
const MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>';

async function photograph(page: Page, name: string) {
  const folder = process.env["PADDOCK_TEST_SCREENSHOTS"];
  if (folder) {
    await page.screenshot({
      path: join(folder, `${name}.png`),
      fullPage: true,
    });
  }
}

function textOf(page: Page, selector: string) {
  return expect.poll(() => page.locator(selector).innerText(), PATIENTLY);
}

describe.skipIf(executablePath === undefined)("the gateway's page", () => {
  let browser: Browser;
  beforeAll(async () => {
    browser = await chromium.launch({
      executablePath,
      args: ["--disable-gpu", "--disable-quic"],
    });
  });
  afterAll(() => browser.close());

  async function open(
    token: string,
    options: Parameters<Browser["newPage"]>[0],
  ) {
    const engine = await startEngine();
    engine.textOf = (model) =>
      `${model} here. *pats out a small fire* ${MARKUP} ${"Hm".repeat(40)}`;
    const store = new FolderObjects(scratchFolder());
    const weights = writeTokenizer(scratchFolder());
    await store.write(
      ROUTING_KEY,
      routingOf(
        ["ant_v1", "bee_v1"].map((id) => routeOf(id, engine.url, weights)),
      ),
    );
    await store.write(
      LEADERBOARD_KEY,
      leaderboardOf([
        {
          submission_id: "ant_v1",
          display_name: "Ant",
          rank: 1,
          group: 0,
          celo_rating: 1042.4,
          ci95: [1021, 1063],
          num_battles: 1200,
          win_ratio: 0.56,
          family_friendly_score: 0.93,
        },
        {
          submission_id: "bee_v1",
          display_name: MARKUP,
          group: 0,
          num_battles: 12,
          ineligible_reason: "max_output_tokens!=64",
        },
      ]),
    );
    const { url } = await startGateway({
      store: store.location,
      env: { PADDOCK_GATEWAY_TOKEN: token },
    });
    const page = await browser.newPage(options);
    onTestFinished(() => page.close());
    const troubles: string[] = [];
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
        request.url().startsWith(url) || troubles.push(request.url()),
    );
    const response = await page.goto(url);
    expect(response?.headers()["content-security-policy"]).toContain(
      "default-src 'none'",
    );
    return { engine, store, page, troubles };
  }

  test("signs in, battles and votes by keyboard alone", async () => {
    const { engine, store, page, troubles } = await open(TOKEN, {
      viewport: { width: 1000, height: 700 },
    });
    const enter = async (text: string) => {
      await page.keyboard.type(text);
      await page.keyboard.press("Enter");
    };
    await page.locator("#token:focus").waitFor();
    await enter("wrong");
    await textOf(page, "#problem").toContain("token is wrong");
    await enter(TOKEN);
    await page.locator("#message:focus").waitFor();
    await enter("Is this the post office?");
    await page.locator("#ballot:focus").waitFor();
    await photograph(page, "battle");
    const reply = await page.locator("#reply-b").innerText();
    const model = reply.split(" ")[0];
    expect(reply).toContain(MARKUP);
    await page.keyboard.press("Tab");
    await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await textOf(page, "#log").toContain(`B was The ${model}.`);
    const { tally } = await readVotes(store, { compacts: false, now: 0 });
    expect(tally.toJSON().pairs).toEqual([
      model === "ant_v1" ? [0, 1, 1, 0, 0] : [0, 1, 0, 1, 0],
    ]);

    await enter("And then?");
    await page.locator("#ballot:focus").waitFor();
    expect(engine.prompts.at(-1)).toContain(`Bot: ${reply}\nUser: And then?`);
    expect(await page.locator("main img, main b").count()).toBe(0);
    expect(troubles).toEqual([]);
  });

  test("chats, survives a failure and shows the leaderboard on a phone", async () => {
    const viewport = { width: 360, height: 700 };
    const { engine, page, troubles } = await open("", {
      viewport,
      hasTouch: true,
      colorScheme: "dark",
    });
    const width = () => page.evaluate("document.documentElement.scrollWidth");
    await page.getByRole("link", { name: "Chat" }).tap();
    await page.getByLabel("Model").selectOption("bee_v1");
    await page.getByLabel("Message").fill("Hello");
    engine.down.add("bee_v1");
    await page.getByRole("button", { name: "Send" }).tap();
    await textOf(page, "#problem").toContain("bee_v1 did not answer");
    engine.down.clear();
    await page.getByRole("button", { name: "Send" }).tap();
    await textOf(page, "#log").toMatch(/Hello.*bee_v1 here.*first candidate/s);

    await page.getByRole("link", { name: "Battle" }).tap();
    await page.locator("#rules").waitFor();
    await page.getByLabel("Message").fill("Again");
    await page.getByRole("button", { name: "Send" }).tap();
    await page.locator("#ballot").waitFor();
    await photograph(page, "phone-battle");
    expect(await width()).toBe(viewport.width);

    await page.getByRole("link", { name: "Leaderboard" }).tap();
    await textOf(page, "#board").toMatch(
      /1042\s+1021–1063\s+1,200\s+56.0%\s+93.0%/,
    );
    await textOf(page, "#board").toContain(MARKUP);
    await photograph(page, "phone-leaderboard");
    expect(await width()).toBe(viewport.width);
    expect(troubles).toEqual([]);
  });
});
