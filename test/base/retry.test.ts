import { expect, onTestFinished, test, vi } from "vitest";
import { TransientError } from "#base/errors.ts";
import { retryWhileAdvancing } from "#base/retry.ts";
import { MINUTE_MS } from "#base/units.ts";

test("a long download is retried for as long as it makes progress", async () => {
  let [now, tries] = [0, 0];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const attempt = () => {
    now += 11 * MINUTE_MS;
    tries += 1;
    return Promise.reject(new TransientError("Dropped.", { fix: "Wait." }));
  };
  await expect(
    retryWhileAdvancing(
      attempt,
      () => Math.min(tries, 3),
      new AbortController().signal,
    ),
  ).rejects.toThrow("Dropped.");
  expect(tries).toBe(4);
});
