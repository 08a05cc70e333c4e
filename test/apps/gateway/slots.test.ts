import { setImmediate as nextTurn } from "node:timers/promises";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Slots } from "#apps/gateway/models/slots.ts";
import { PATIENTLY, arena } from "../../support/gateway.ts";

function play(count: number) {
  const slots = new Slots();
  const running: { adapter: string; end: () => void }[] = [];
  const ask = (adapter: string, signal = new AbortController().signal) =>
    slots.hold(
      { adapter, slots: count },
      signal,
      () => new Promise<void>((end) => running.push({ adapter, end })),
    );
  const adapters = async () => {
    await nextTurn();
    return running.map(({ adapter }) => adapter).join("");
  };
  return {
    ask,
    adapters,
    end: (index: number) => running.splice(index, 1)[0]?.end(),
  };
}

test("an adapter gets the slot of the one that has had it longest, however busy that stays", async () => {
  const { ask, adapters, end } = play(2);
  Array.from("abacab").forEach((adapter) => void ask(adapter));
  expect(await adapters()).toBe("abab");
  end(0);
  end(1);
  expect(await adapters()).toBe("bbc");
  end(0);
  end(0);
  expect(await adapters()).toBe("ca");
});

test("a client that leaves while it waits holds up no other", async () => {
  const { ask, adapters } = play(1);
  const leaving = new AbortController();
  void ask("a");
  const left = ask("b", leaving.signal);
  void ask("a");
  leaving.abort(new Error("left"));
  await expect(left).rejects.toThrow("left");
  expect(await adapters()).toBe("aa");
});

test("no more adapters are asked at once than there are slots, and every request gets its turn", async () => {
  const moves = fc.array(
    fc.oneof(fc.constantFrom(..."abcde".split("")), fc.nat(3)),
    { maxLength: 60, size: "max" },
  );
  await fc.assert(
    fc.asyncProperty(moves, async (history) => {
      const { ask, adapters, end } = play(2);
      const asked: Promise<void>[] = [];
      for (const move of history) {
        if (typeof move === "string") {
          asked.push(ask(move));
        } else {
          end(move);
        }
        expect(new Set(await adapters()).size).toBeLessThanOrEqual(2);
      }
      while (await adapters()) {
        end(0);
      }
      await Promise.all(asked);
    }),
    { seed: 1 },
  );
});

test("the gateway has a service's adapters take turns, and forwards only the routing's names", async () => {
  const { engine, route, publish, start, hold } = await arena();
  const ids = ["a_v1", "b_v1", "c_v1"];
  await publish(ids.map((id) => ({ ...route(id), slots: 2 })));
  const gateway = await start();
  const release = hold();
  const replies = Promise.all(ids.map((id) => gateway.chat(id)));
  await expect
    .poll(async () => (await gateway.call("/metrics")).text, PATIENTLY)
    .toContain("gateway_running 3");
  await expect.poll(() => engine.requests, PATIENTLY).toHaveLength(2);
  expect(
    (
      await gateway.call("/v1/completions", {
        model: "0".repeat(32),
        prompt: "Hi",
      })
    ).status,
  ).toBe(404);
  expect(engine.requests).toHaveLength(2);
  release();
  expect(await replies).toMatchObject(ids.map(() => ({ status: 200 })));
});
