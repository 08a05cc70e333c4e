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

const DRAFT = ".partial";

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
    for (const name of names.filter((one) => !one.endsWith(DRAFT)).toSorted()) {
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
    publish: (draft: string, path: string) => Promise<T>,
  ): Promise<T> {
    const path = this.location + key;
    const draft = `${path}.${randomUUID()}${DRAFT}`;
    await mkdir(dirname(path), { recursive: true });
    try {
      await writeFile(draft, text, { flag: "wx", flush: true });
      return await publish(draft, path);
    } finally {
      await rm(draft, { force: true });
    }
  }

  write(key: string, text: string): Promise<void> {
    return this.#put(key, text, rename);
  }

  create(key: string, text: string): Promise<boolean> {
    return this.#put(key, text, (draft, path) =>
      link(draft, path).then(() => true, onCode("EEXIST", false)),
    );
  }

  remove(key: string): Promise<void> {
    return rm(this.location + key, { force: true });
  }
}
