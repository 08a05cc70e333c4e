import { expect, onTestFinished, test } from "vitest";
import {
  executablePath,
  launchBrowser,
  photograph,
} from "../support/browser.ts";
import { PATIENTLY, startGateway } from "../support/gateway.ts";
import { BUCKET, submission, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();

test.skipIf(unavailable || !executablePath)(
  "the page lists a model that a sync has let go idle, and a message wakes it",
  async () => {
    const world = await start({
      files: { "submissions/support.yaml": submission({ idle_minutes: 0 }) },
    });
    await world.terminal(["sync"]);
    await world.expectSettled(0);
    const gateway = await startGateway({
      store: `s3://${BUCKET}/${world.cluster.namespace}`,
      env: { ...world.minio.env, PADDOCK_GATEWAY_TOKEN: "" },
    });
    const browser = await launchBrowser();
    onTestFinished(() => browser.close());
    const page = await browser.newPage();
    const expectText = (selector: string) =>
      expect.poll(() => page.locator(selector).innerText(), PATIENTLY);
    await page.goto(gateway.url);
    await expectText("#notice").toContain(
      "Under Chat, a message wakes an idle one.",
    );
    await page.getByRole("link", { name: "Chat" }).click();
    await expectText("#model").toBe("support · org-model_v1 (idle)");
    const message = page.getByLabel("Message", { exact: true });
    await message.fill("Hello");
    await message.press("Enter");
    await expectText("#problem").toContain(
      "org-model_v1 is idle, and is being woken.",
    );
    await photograph(page, "waking");

    await world.terminal(["sync"]);
    await expectText("#notice").toBe("");
    await expectText("#problem").toBe("");
    await message.press("Enter");
    await expectText("[aria-busy=false] .reply").toMatch(
      /^support\s+org-model_v1\s+\S/,
    );
    await photograph(page, "woken");
  },
);
