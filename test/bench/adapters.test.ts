// A real run's checkpoints on the real vLLM, shared and merged. `npm run bench:adapters` prints a row for each.

import { readdirSync, statSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { sumBy } from "es-toolkit";
import { expect, test } from "vitest";
import { serve } from "../support/http.ts";
import { paddock, scratchFolder, writeFile } from "../support/paddock.ts";
import { passOn, proxyTo } from "../support/proxy.ts";
import { MACHINE_VARIABLES } from "../support/pod-processes.ts";
import { HELD_OUT, SMALL_GATE, runOf, train } from "../support/tickets.ts";
import { useWorlds } from "../support/world.ts";

const FOLDER = resolve(process.env["PADDOCK_TEST_VLLM"] ?? ".tools/vllm");
const CHECKPOINTS = 10;
const { start, unavailable } = useWorlds();

function bytesIn(folder: string, pattern = /./) {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .filter((name) => pattern.test(name))
    .map((name) => statSync(join(folder, name)));
  return sumBy(files, (file) => (file.isFile() ? file.size : 0));
}

test.skipIf(unavailable)("ten checkpoints, shared and merged", async () => {
  const trained = scratchFolder();
  symlinkSync(join(FOLDER, "model"), join(trained, "base"));
  const lessons = runOf(CHECKPOINTS);
  await train(trained, lessons);
  const world = await start();
  const base = await world.putFolder("base", join(FOLDER, "model"));
  for (const name of Object.keys(lessons)) {
    await world.putFolder(`run/${name}`, join(trained, name));
  }
  let read = 0;
  const endpoint = await serve(
    proxyTo(world.minio.endpoint, () => async ({ response, forward }) => {
      const reply = await forward();
      read += Number(reply.headers["content-length"] ?? 0);
      passOn(reply, response);
    }),
  );
  const env = {
    ...world.minio.env,
    ...MACHINE_VARIABLES,
    AWS_ENDPOINT_URL: endpoint,
    PATH: `${FOLDER}/bin:${process.env["PATH"]}`,
  };
  const least =
    bytesIn(join(FOLDER, "model"), /^[^.]/) + bytesIn(trained, /adapter_/);

  for (const adapter of ["shared", "merged"]) {
    const cwd = scratchFolder();
    writeFile(cwd, "held-out.jsonl", HELD_OUT);
    const sets = [...SMALL_GATE, `base_model=${base}`, `adapter=${adapter}`];
    const created = await paddock(
      [
        "new",
        base.replace(/base$/, "run/checkpoint-*"),
        ...sets.map((set) => `--set=${set}`),
      ],
      { cwd, env },
    );
    read = 0;
    const began = performance.now();
    const { status, stdout, stderr } = await paddock(
      ["run", ...created.stdout.trim().split("\n"), "--engine=vllm"],
      { cwd, env },
    );
    expect([created, { status, stderr }]).toMatchObject([
      { status: 0 },
      { status: 0 },
    ]);
    const stored = bytesIn(join(cwd, ".paddock/weights"));
    const row = {
      adapter,
      starts: stderr.match(/✓ Starting vllm/g)?.length,
      read,
      stored,
      of_the_base_and_the_adapters: stored / least,
      seconds: (performance.now() - began) / 1000,
      passed: stdout
        .match(/^\| \d+\. .*? of 12/gm)
        ?.map((line) => line.replaceAll(/ +/g, " ")),
    };
    process.stderr.write(`${JSON.stringify(row)}\n`);
  }
});
