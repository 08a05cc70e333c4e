import { randomUUID } from "node:crypto";
import {
  link,
  mkdir,
  readFile,
  readdir,
  rename,
  rm,
  stat,
  writeFile,
} from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { codeOf } from "#base/errors.ts";
import type { ObjectStore, StoredObject } from "#base/object-store.ts";

const TEMP_SUFFIX = ".partial";

/** A `catch` handler that returns `value` for one system error code, and rethrows the rest. */
function onCode<T>(code: string, value: T): (error: unknown) => T {
  return (error) => {
    if (codeOf(error) === code) {
      return value;
    }
    throw error;
  };
}

export class FolderObjects implements ObjectStore {
  readonly location: string;

  constructor(folder: string) {
    this.location = join(resolve(folder), "/");
  }

  async list(folder: string): Promise<StoredObject[]> {
    const names = await readdir(this.location + folder, {
      recursive: true,
    }).catch(onCode<string[]>("ENOENT", []));
    const found: StoredObject[] = [];
    const complete = names.filter((name) => !name.endsWith(TEMP_SUFFIX));
    for (const name of complete.toSorted()) {
      const status = await stat(this.location + folder + name).catch(
        onCode("ENOENT", undefined),
      );
      if (status?.isFile()) {
        found.push({
          key: folder + name,
          size: status.size,
          modifiedMs: status.mtimeMs,
        });
      }
    }
    return found;
  }

  read(key: string): Promise<string | undefined> {
    return readFile(this.location + key, "utf8").catch(
      onCode("ENOENT", undefined),
    );
  }

  /** Writes a temporary file, which `publish` then moves or links into place atomically. */
  async #put<T>(
    key: string,
    text: string,
    publish: (tempPath: string, path: string) => Promise<T>,
  ): Promise<T> {
    const path = this.location + key;
    const tempPath = `${path}.${randomUUID()}${TEMP_SUFFIX}`;
    await mkdir(dirname(path), { recursive: true });
    try {
      await writeFile(tempPath, text, { flag: "wx", flush: true });
      return await publish(tempPath, path);
    } finally {
      await rm(tempPath, { force: true });
    }
  }

  write(key: string, text: string): Promise<void> {
    return this.#put(key, text, rename);
  }

  create(key: string, text: string): Promise<boolean> {
    return this.#put(key, text, (tempPath, path) =>
      link(tempPath, path).then(() => true, onCode("EEXIST", false)),
    );
  }

  remove(key: string): Promise<void> {
    return rm(this.location + key, { force: true });
  }
}
