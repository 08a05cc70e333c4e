import { omit } from "es-toolkit";
import { expect, test } from "vitest";
import {
  FIXTURE,
  type Files,
  MOVED,
  STATES_FIXTURE,
  openFixture,
  readFolder,
} from "../release/fixture.ts";
import { restore, restoreInto } from "../release/restore.ts";
import { runScenario } from "../release/scenario.ts";
import { READERS, finishStates, startStates } from "../release/states.ts";
import { scratchFolder, writeFile } from "../support/paddock.ts";
import { eventually, useWorlds } from "../support/world.ts";

const { start, unavailable } = useWorlds();
const NEW_FIXTURE = process.env["PADDOCK_TEST_NEW_FIXTURE"] ?? "";

/** Each path into a value, with the type at its end. */
function keysOf(value: unknown, path: string): string[] {
  if (typeof value !== "object" || value === null) {
    return [`${path}: ${value === null ? "null" : typeof value}`];
  }
  // The keys of counters name processes.
  const isList = Array.isArray(value) || path.endsWith(".counters");
  return Object.entries(value).flatMap(([key, item]) =>
    keysOf(item, isList ? `${path}[]` : `${path}.${key}`),
  );
}

const outputsOf = (files: Files) =>
  Object.fromEntries(
    [...files]
      .filter(([path]) => path.startsWith("json/"))
      .map(([path, bytes]) => [path, JSON.parse(bytes.toString())]),
  );

function missingKeys(released: object, ...now: object[]) {
  const present = new Set(now.flatMap((outputs) => keysOf(outputs, "")));
  // Whether a warm-up has any cold requests depends on how busy the machine is.
  return [...new Set(keysOf(released, ""))].filter(
    (key) =>
      !present.has(key) &&
      !key.includes(".cold_s[]") &&
      !key.split(/\W+/).some((part) => MOVED.test(part)),
  );
}

test.skipIf(unavailable)(
  "each command's --json has every key that the releases printed",
  async () => {
    const now = outputsOf(await runScenario(start));
    const first = outputsOf(readFolder(FIXTURE));
    // Whether a stress check has any notes depends on how busy the machine is.
    now["json/run.json"].stress.notes[0] ??= "A note";
    expect(Object.keys(first)).toHaveLength(17);
    expect(missingKeys(first, now)).toEqual([]);
    expect(now["json/plan.json"].changes).toMatchObject(
      first["json/plan.json"].changes.map((change) => omit(change, ["events"])),
    );

    const earlier = { ...now };
    const { world, outputs } = await startStates(start);
    for (const [name, text] of Object.entries(outputs)) {
      now[`json/${name}.json`] = JSON.parse(text);
    }
    // A version that is compared with another by its id has nothing to note.
    now["json/sync.json"].records[0].evaluation.notes[0] ??= "A note";
    // Reaching every state takes minutes, so these commands read the stored ones.
    const fixture = openFixture(STATES_FIXTURE);
    const { run, remote, backThen } = await restore(fixture, world.minio);
    // The plan goes first, since a command that commits ends the claims that have expired by today.
    now["json/plan.json"] = await run([...READERS.plan, remote], backThen());
    for (const [name, args] of Object.entries(omit(READERS, ["plan"]))) {
      now[`json/${name}.json`] = await run([...args, remote]);
    }
    const second = outputsOf(fixture.files);
    expect(Object.keys(second)).toHaveLength(22);
    expect(missingKeys(second, now, earlier)).toEqual([]);
    expect(now["json/plan.json"].changes).toMatchObject(
      second["json/plan.json"].changes.map((change) =>
        omit(change, ["events"]),
      ),
    );
  },
  600_000,
);

test.skipIf(unavailable)(
  "an upgrade in the middle of rollouts finishes them, and restarts no other pod",
  async () => {
    const fixture = openFixture(STATES_FIXTURE);
    const { service } = fixture.json("git/records/org-model_v1.json");
    const world = await start({
      namespace: service.namespace,
      repo: fixture.writeModel(scratchFolder()),
    });
    await restoreInto(world, fixture);
    await eventually(() => world.cluster.pods()).toHaveLength(
      world.manifests().length + 1,
    );
    const podsOf = async () =>
      (await world.cluster.pods()).filter(
        (pod) => pod.service === service.name,
      );
    const pods = await podsOf();

    await world.run({ id: 900, scheduled: true });
    await world.followUp();
    const deployed = { status: "deployed", todo: [] };
    const moved = { ...deployed, service: { image: service.image } };
    const records = world.records();
    expect(records).toMatchObject({
      v1: { ...deployed, service: { name: service.name } },
      v7: moved,
      v8: moved,
      v11: { status: "torndown" },
      v12: deployed,
      v14: { ...deployed, service: { replicas: 2 } },
      v15: deployed,
      v17: deployed,
      v18: { ...deployed, evaluation: { reference: { id: "source" } } },
    });
    expect(await podsOf()).toEqual(pods);
    await world.expectSettled(world.services().length);
  },
);

test.runIf(NEW_FIXTURE !== "")(
  "writes a new fixture",
  async () => {
    const files = await finishStates(await startStates(start));
    files.forEach((bytes, path) => writeFile(NEW_FIXTURE, path, bytes));
    expect(Object.keys(outputsOf(files))).toHaveLength(22);
  },
  900_000,
);
