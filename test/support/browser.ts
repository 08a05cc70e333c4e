import { join } from "node:path";
import { type Page, chromium } from "playwright-core";
import { findProgram } from "./programs.ts";

export const executablePath = findProgram(
  "chromium",
  "apt-get install chromium",
);

export function launchBrowser() {
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
  });
}

/** In both colour schemes, if PADDOCK_TEST_SCREENSHOTS names a folder. */
export async function photograph(page: Page, name: string) {
  const folder = process.env["PADDOCK_TEST_SCREENSHOTS"];
  for (const colorScheme of folder ? (["dark", "light"] as const) : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({
      path: join(folder ?? "", `${name}-${colorScheme}.png`),
    });
  }
}
