import { createHash } from "node:crypto";
import { closeSync, createReadStream, openSync, readSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { digestOf } from "#base/digest.ts";
import { InputError, codeOf } from "#base/errors.ts";
import { MIB } from "#base/units.ts";
import type { FileReader, ModelSource, SourceFile } from "./source.ts";

async function listFolder(
  folder: string,
): Promise<Pick<ModelSource, "files" | "folders">> {
  const names = await readdir(folder).catch((error: unknown) => {
    if (codeOf(error) === "ENOENT" || codeOf(error) === "ENOTDIR") {
      throw new InputError(`There is no folder ${folder}.`, {
        fix: "Name the folder that holds the model's config.json.",
      });
    }
    throw error;
  });
  const files = new Map<string, SourceFile>();
  const folders: ModelSource["folders"] = [];
  for (const name of names.filter((one) => !one.startsWith("."))) {
    const path = join(folder, name);
    // stat follows symlinks, which the Hub's cache uses. A broken link counts as a missing file.
    const status = await stat(path).catch(() => undefined);
    if (status?.isFile()) {
      files.set(name, { name, size: status.size });
    } else if (status?.isDirectory()) {
      folders.push({ name, list: () => readdir(path) });
    }
  }
  return { files, folders };
}

export interface DiskPlace {
  kind: "disk";
  path: string;
}

export function diskAddress(path: string): { place: DiskPlace } {
  return { place: { kind: "disk", path } };
}

/** Its reads block the thread. Otherwise all workers would queue for Node's four threads for files. */
export function openDiskReader(
  path: string,
): Required<Omit<FileReader, "isSequential">> {
  const descriptor = openSync(path, "r");
  return {
    read(start, target) {
      for (let filled = 0; filled < target.length;) {
        const length = readSync(descriptor, target.subarray(filled), {
          position: start + filled,
        });
        if (length === 0) {
          const message = `${path} became shorter while it was being read.`;
          const fix = "Wait until the model has been saved, then run again.";
          return Promise.reject(new InputError(message, { fix }));
        }
        filled += length;
      }
      return Promise.resolve();
    },
    close: () => closeSync(descriptor),
  };
}

async function hashFile(path: string, signal: AbortSignal): Promise<string> {
  const hash = createHash("sha256");
  const chunks: AsyncIterable<Buffer> = createReadStream(path, {
    highWaterMark: 4 * MIB,
    signal,
  });
  for await (const chunk of chunks) {
    hash.update(chunk);
  }
  return hash.digest("hex");
}

export async function openFolderSource(
  folder: string,
  signal: AbortSignal,
): Promise<ModelSource> {
  return {
    name: folder,
    folder,
    ...(await listFolder(folder)),
    knowsCommit: false,
    async commit(modelFiles) {
      const hashes: Record<string, string> = {};
      for (const { name } of modelFiles) {
        hashes[name] = await hashFile(join(folder, name), signal);
      }
      return digestOf(hashes);
    },
    async read(file, start, length) {
      const reader = openDiskReader(join(folder, file.name));
      try {
        const bytes = new Uint8Array(length);
        await reader.read(start, bytes);
        return bytes;
      } finally {
        reader.close();
      }
    },
    addressOf: (name) => diskAddress(join(folder, name)),
  };
}
