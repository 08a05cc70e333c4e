import { randomUUID } from "node:crypto";
import {
  link,
  mkdir,
  open,
  readFile,
  readdir,
  rename,
  rm,
  stat,
} from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { codeOf } from "#base/errors.ts";
import type { ObjectStore, StoredObject } from "#base/object-store.ts";

const DRAFT = ".partial";

function whereMissing<T>(value: T): (error: unknown) => T {
  return (error) => {
    if (codeOf(error) === "ENOENT") {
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
    }).catch(whereMissing<string[]>([]));
    const found: StoredObject[] = [];
    for (const name of names.filter((one) => !one.endsWith(DRAFT)).toSorted()) {
      const status = await stat(this.location + folder + name).catch(
        whereMissing(undefined),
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
    return readFile(this.location + key, "utf8").catch(whereMissing(undefined));
  }

  async #put(
    key: string,
    text: string,
    publish: (draft: string, path: string) => Promise<void>,
  ): Promise<void> {
    const path = this.location + key;
    const draft = `${path}.${randomUUID()}${DRAFT}`;
    await mkdir(dirname(path), { recursive: true });
    try {
      const handle = await open(draft, "wx");
      await handle
        .writeFile(text)
        .then(() => handle.datasync())
        .finally(() => handle.close());
      await publish(draft, path);
    } finally {
      await rm(draft, { force: true });
    }
  }

  write(key: string, text: string): Promise<void> {
    return this.#put(key, text, rename);
  }

  async create(key: string, text: string): Promise<boolean> {
    let isNew = true;
    await this.#put(key, text, (draft, path) =>
      link(draft, path).catch((error: unknown) => {
        if (codeOf(error) !== "EEXIST") {
          throw error;
        }
        isNew = false;
      }),
    );
    return isNew;
  }

  remove(key: string): Promise<void> {
    return rm(this.location + key, { force: true });
  }
}
