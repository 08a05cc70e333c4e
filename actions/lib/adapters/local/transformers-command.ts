import {
  mkdir,
  readFile,
  readdir,
  rm,
  symlink,
  writeFile,
} from "node:fs/promises";
import { totalmem } from "node:os";
import { join } from "node:path";
import type { Command } from "#base/io/child-process.ts";
import type { Service } from "#serving/manifest/service.ts";

const CONFIG_FILE = "config.json";

export const ENVIRONMENT = {
  HF_HUB_OFFLINE: "1",
  HF_HUB_DISABLE_UPDATE_CHECK: "1",
  HF_HUB_DISABLE_PROGRESS_BARS: "1",
  // Some images set this, and every start then compiles torch and transformers again.
  PYTHONDONTWRITEBYTECODE: "",
};

interface Place {
  /** The Python environment's. */
  bin: string;
  folder: string;
  /** A folder that this may replace. */
  links: string;
  host: string;
  port: number;
}

/** Without bf16 instructions, torch is about twice as fast in f32, if memory allows. */
export async function cpuDtype({ weights_bytes }: Service): Promise<string> {
  const features = await readFile("/proc/cpuinfo", "utf8").catch(() => "");
  // In the worst case, 4-bit weights take eight times their size as f32.
  const fits = 8 * weights_bytes < totalmem() / 2;
  return fits && !features.includes("bf16") ? "float32" : "auto";
}

/** transformers only simulates quantized activations, which more than doubles the time per token. */
async function linkWithoutActivations({ folder, links }: Place): Promise<void> {
  await rm(links, { recursive: true, force: true });
  await mkdir(links, { recursive: true });
  for (const name of await readdir(folder)) {
    if (name !== CONFIG_FILE) {
      await symlink(join(folder, name), join(links, name));
    }
  }
  // Edited as text, since Python's JSON may hold Infinity.
  const config = await readFile(join(folder, CONFIG_FILE), "utf8");
  await writeFile(
    join(links, CONFIG_FILE),
    config.replaceAll(
      /("input_activations":\s*)\{(?:[^{}]|\{[^{}]*\})*\}/g,
      "$1null",
    ),
  );
}

export async function transformersCommand(
  service: Service,
  place: Place,
): Promise<Command> {
  await linkWithoutActivations(place);
  return {
    program: join(place.bin, "transformers"),
    args: [
      "serve",
      place.links,
      `--host=${place.host}`,
      `--port=${place.port}`,
      "--device=cpu",
      `--dtype=${await cpuDtype(service)}`,
    ],
    env: ENVIRONMENT,
  };
}
