// Ranges of replicas, in the planner alone.

import { expect, test } from "vitest";
import {
  failureEvents,
  notedUseEvents,
} from "#pipeline/arena/leaderboard/note-events.ts";
import { leastDemandOf } from "#pipeline/planner/least-demand.ts";
import { statusReport } from "#pipeline/report/status-report.ts";
import { renderManifest, withReplicas } from "#serving/manifest/render.ts";
import { settingsSchema } from "#spec/settings/schema.ts";
import { readManagedFile } from "#spec/submission/managed-file.ts";
import { simulate } from "../../support/planner.ts";

const ID = "org-model-0_v1";

function serving(replicas: unknown, platform = "deployment", fields = {}) {
  const world = simulate(false, {}, { platform });
  const scale = (next: unknown) =>
    world.submit(0, { serving: { replicas: next }, ...fields });
  scale(replicas);
  world.settle();
  const specs = () =>
    [...world.state.services.values()].map(({ spec }) => spec);
  const demand = () => Object.values(leastDemandOf(world.repo()));
  return { ...world, scale, specs, demand };
}

test("the budget counts max", () => {
  const { submit, settle, repo, state } = serving({ min: 0, max: 3 });
  submit(1);
  expect(settle()).toEqual(["deployed", "pending"]);
  expect(statusReport(repo(), state.records, 0)).toMatch(
    /≤ 3 [^]*3 GPUs used, 0 free, 1 queued/,
  );
});

test.each([
  ["deployment", 1],
  ["kserve", 2],
])(
  "on %s, going from a number to a range and back uses %i services",
  (platform, count) => {
    const { scale, settle, specs } = serving(1, platform);
    const names = new Set<string>();
    for (const replicas of [{ max: 2 }, { min: 0, max: 2, target: 8 }, 1]) {
      scale(replicas);
      expect(settle()).toEqual(["deployed"]);
      specs().forEach(({ name }) => names.add(name));
      expect(specs().map(({ scaling }) => scaling)).toEqual([
        replicas === 1
          ? undefined
          : { min: replicas.min ?? 1, target: replicas.target ?? 32 },
      ]);
    }
    expect(names.size).toBe(count);
  },
);

test("a committed manifest gains and loses its range, and keeps its pods", () => {
  const [fixed] = serving(1).specs();
  const ranged = { ...fixed, replicas: 3, scaling: { min: 0, target: 4 } };
  const text = withReplicas(renderManifest(fixed), ranged);
  expect(text).toBe(renderManifest(ranged));
  expect(text).toMatch(
    /clusterIP: None[^]*minReplicaCount: 0\n {2}maxReplicaCount: 3/,
  );
  expect(text).not.toContain(" replicas:");
  expect(withReplicas(text, fixed)).toBe(renderManifest(fixed));
});

test("a service has its most replicas while it is measured, and its predecessor a pod", () => {
  const replicas = { min: 0, max: 1, target: 10 };
  const { submit, update, step, settle, demand } = serving(replicas);
  expect(demand()).toEqual([]);
  submit(0, {
    serving: { replicas: { ...replicas, max: 2 } },
    quantization: "w4a16",
  });
  update("one", { claimsWork: true });
  step("one", 0);
  expect(demand(), "nothing is held for an upload").toEqual([]);
  step("one", 0);
  expect(demand()).toEqual([20, 1]);
  settle();
  expect(demand()).toEqual([]);
});

test("a range goes idle by the gateways' notes, once they cannot be behind", () => {
  const { repo, now, wait, update, statuses } = serving(
    { max: 2 },
    "deployment",
    { idle_minutes: 5 },
  );
  const used = { [ID]: now() };
  const after = (minutes: number) => {
    wait(minutes / 1440);
    const note = {
      format_version: 1 as const,
      since: now(),
      until: now(),
      used,
    };
    update("one", { events: notedUseEvents(repo(), [note], now()) });
    return statuses();
  };
  expect(after(14)).toEqual(["deployed"]);
  expect(after(2)).toEqual(["inactive"]);
});

test("a version is unhealthy while the gateway that called it last sees it fail", () => {
  const { repo, now, wait, update, state } = serving(1);
  const noteOf = (failing: string[]) => {
    wait(0.001);
    return {
      format_version: 1 as const,
      since: now(),
      until: now(),
      used: { [ID]: now() },
      failing,
    };
  };
  const notes = [noteOf([ID])];
  const status = () => {
    update("one", { events: failureEvents(repo(), notes, now()) });
    return statusReport(repo(), state.records, 0);
  };
  expect(status()).toMatch(/Unhealthy .*fails most of the requests/);
  notes.push(noteOf([]));
  expect(status()).toContain("Deployed, healthy");
});

test.each([
  [{}, "{max: 4}", "set gateway.cluster in paddock.yaml"],
  [{ cluster: "default" }, "{min: 3, max: 2}", "min is over max"],
  [{ cluster: "default" }, "{min: 1}", "such as {min: 1, max: 4}"],
  [{ cluster: "default" }, "1-4", "such as {min: 1, max: 4}"],
])(
  "with the gateway %j, replicas: %s is refused",
  (gateway, replicas, message) => {
    const text = `model_repo: Org/Model\nserving:\n  replicas: ${replicas}\n`;
    const { errors } = readManagedFile(
      "submissions/a.yaml",
      text,
      settingsSchema.parse({ gateway }),
    );
    expect(errors.map((error) => error.message).join()).toContain(message);
  },
);
