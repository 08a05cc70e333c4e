import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import {
  link,
  lstat,
  mkdir,
  open,
  readFile,
  readdir,
  rename,
  rm,
  writeFile,
} from "node:fs/promises";
import { dirname, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { crc32 } from "node:zlib";
import { InputError, codeOf } from "#base/errors.ts";
import { hasEnded } from "#base/io/child-process.ts";
import { MIB } from "#base/units.ts";
import type { FileWriter, WeightStore } from "./store.ts";

const TEMP_NAME = /^\.partial-(\d+)-/;

/** A hidden temporary name in the same folder, which no engine will load as weights. */
function tempPathFor(path: string): string {
  return join(dirname(path), `.partial-${process.pid}-${randomUUID()}`);
}

function isAbandonedTempFile(name: string): boolean {
  const pid = TEMP_NAME.exec(name)?.[1];
  return pid !== undefined && hasEnded(Number(pid));
}

async function createFile(path: string): Promise<FileWriter> {
  const tempPath = tempPathFor(path);
  await mkdir(dirname(path), { recursive: true });
  const handle = await open(tempPath, "wx");
  // Writes are queued: file systems lock a file for each write, so concurrent writers only waste CPU.
  let lastWrite = Promise.resolve();
  const writeAll = async (
    position: number,
    bytes: Uint8Array,
  ): Promise<void> => {
    for (let done = 0; done < bytes.length;) {
      const { bytesWritten } = await handle.write(
        bytes,
        done,
        bytes.length - done,
        position + done,
      );
      done += bytesWritten;
    }
  };
  return {
    write(position, bytes) {
      lastWrite = lastWrite.then(() => writeAll(position, bytes));
      return lastWrite;
    },
    async commit() {
      await handle.close();
      await rename(tempPath, path);
    },
    async abort() {
      await handle.close();
      await rm(tempPath, { force: true });
    },
  };
}

async function namesIn(folder: string): Promise<string[]> {
  try {
    return await readdir(folder);
  } catch (error) {
    if (codeOf(error) === "ENOTDIR") {
      throw new InputError(`${folder} is not a folder.`, {
        fix: "Choose a folder for the weights.",
      });
    }
    if (codeOf(error) === "ENOENT") {
      return [];
    }
    throw error;
  }
}

export function openFolderStore(folder: string): WeightStore {
  return {
    location: folder,
    async list() {
      const sizes = new Map<string, number>();
      for (const name of await namesIn(folder)) {
        if (isAbandonedTempFile(name)) {
          await rm(join(folder, name), { force: true });
        } else if (!TEMP_NAME.test(name)) {
          sizes.set(name, (await lstat(join(folder, name))).size);
        }
      }
      return sizes;
    },
    readText: (name) => readFile(join(folder, name), "utf8"),
    within: (name) => openFolderStore(join(folder, name)),
    read: (name, start, end) =>
      buffer(createReadStream(join(folder, name), { start, end: end - 1 })),
    async isIntact(file) {
      let checksum = 0;
      const chunks: AsyncIterable<Buffer> = createReadStream(
        join(folder, file.name),
        { highWaterMark: MIB },
      );
      for await (const chunk of chunks) {
        checksum = crc32(chunk, checksum);
      }
      return checksum === Number.parseInt(file.crc32, 16);
    },
    remove: (name) => rm(join(folder, name), { force: true }),
    create: (name) => createFile(join(folder, name)),
    async putIfAbsent(name, text) {
      const path = join(folder, name);
      const tempPath = tempPathFor(path);
      await mkdir(folder, { recursive: true });
      try {
        await writeFile(tempPath, text);
        await link(tempPath, path).catch(async (error: unknown) => {
          // Some file systems have no hard links.
          if (codeOf(error) !== "EEXIST") {
            await rename(tempPath, path);
          }
        });
      } finally {
        await rm(tempPath, { force: true });
      }
    },
  };
}
