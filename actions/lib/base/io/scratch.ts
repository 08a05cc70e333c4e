import { mkdir, mkdtemp, readdir, rm, statfs } from "node:fs/promises";
import { hostname } from "node:os";
import { join } from "node:path";
import { digestOf } from "../digest.ts";
import { PlatformError } from "../errors.ts";
import { formatBytes } from "../format.ts";
import { hasEnded } from "./child-process.ts";

/** Includes the host, because machines may share a disk and a process id is unique only within one machine. */
const PREFIX = `paddock-scratch-${digestOf(hostname()).slice(0, 8)}-`;

/** Runs `work` in a temporary folder with `bytes` of free space. First deletes folders left by killed runs. */
export async function withScratch<T>(
  parent: string,
  bytes: number,
  work: (folder: string) => Promise<T>,
): Promise<T> {
  await mkdir(parent, { recursive: true });
  for (const name of await readdir(parent)) {
    const pid = Number.parseInt(name.slice(PREFIX.length), 10);
    if (name.startsWith(PREFIX) && hasEnded(pid)) {
      await rm(join(parent, name), { recursive: true, force: true }).catch(
        () => undefined,
      );
    }
  }
  const { bavail, bsize } = await statfs(parent);
  if (bavail * bsize < bytes) {
    throw new PlatformError(
      `This engine needs ${formatBytes(bytes)} of disk in ${parent}, which has ${formatBytes(bavail * bsize)} free.`,
      {
        fix: "Free some space, set transfer.scratch_folder to a larger disk, or use the native engine, which needs none.",
      },
    );
  }
  const folder = await mkdtemp(join(parent, `${PREFIX}${process.pid}-`));
  try {
    return await work(folder);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
