import { expect, test } from "vitest";
import {
  FIXTURE,
  type Files,
  STATES_FIXTURE,
  openFixture,
  readFolder,
} from "../release/fixture.ts";
import { restore } from "../release/restore.ts";
import { runScenario } from "../release/scenario.ts";
import { READERS, finishStates, startStates } from "../release/states.ts";
import { writeFile } from "../support/paddock.ts";
import { useWorlds } from "../support/world.ts";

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

function missingKeys(released: object, now: object) {
  const present = new Set(keysOf(now, ""));
  // Whether a warm-up has any cold requests depends on how busy the machine is.
  return [...new Set(keysOf(released, ""))].filter(
    (key) => !present.has(key) && !key.includes(".cold_s[]"),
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
    expect(now["json/plan.json"].changes).toEqual(
      first["json/plan.json"].changes,
    );

    const { world, outputs } = await startStates(start);
    for (const [name, text] of Object.entries(outputs)) {
      now[`json/${name}.json`] = JSON.parse(text);
    }
    // Reaching every state takes minutes, so these commands read the stored ones.
    const fixture = openFixture(STATES_FIXTURE);
    const { run, remote, backThen } = await restore(fixture, world.minio);
    for (const [name, args] of Object.entries(READERS)) {
      now[`json/${name}.json`] = await run([...args, remote], backThen());
    }
    const second = outputsOf(fixture.files);
    expect(Object.keys(second)).toHaveLength(22);
    expect(missingKeys(second, now)).toEqual([]);
    expect(now["json/plan.json"].changes).toEqual(
      second["json/plan.json"].changes,
    );
  },
  600_000,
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
