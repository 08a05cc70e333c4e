// Reads the records and gc's state at a commit. One damaged file must not stop every run.

import * as z from "zod";
import { decode } from "#base/documents/decode.ts";
import { parseJson } from "#base/documents/parse-json.ts";
import type { DamagedFile } from "#pipeline/record/damaged.ts";
import {
  GC_FILE,
  type GcState,
  parseGcState,
} from "#pipeline/record/gc-state.ts";
import type { Records } from "#pipeline/record/ledger.ts";
import { migrateServices } from "#pipeline/record/migrations.ts";
import {
  RECORD_FORMAT,
  type StoredRecord,
  parseRecord,
  parseService,
} from "#pipeline/record/record-file.ts";
import type { ServiceRecord } from "#pipeline/record/service-record.ts";
import { ParseCache, type Tree, readBlob } from "./git-files.ts";
import type { Git } from "./git.ts";
import { RECORD_PATH, SERVICE_PATH } from "./state-files.ts";

/** How many earlier versions of a damaged file are tried. */
const MAX_EARLIER_COPIES = 10;

const formatSchema = z.object({ format_version: z.int() });

type Parse<T> = (path: string, text: string) => T;

/** Null if the file is damaged. A newer format still throws, because Paddock must not overwrite it. */
function tryParse<T>(parse: Parse<T>, path: string, bytes: Buffer): T | null {
  const text = decode(bytes);
  try {
    return parse(path, text);
  } catch (error) {
    const format = parseJson(text, formatSchema)?.format_version ?? 0;
    if (format > (path === GC_FILE ? 1 : RECORD_FORMAT)) {
      throw error;
    }
    return null;
  }
}

/** The newest earlier copy of a file that can be read, and the commit that has it. */
async function lastIntactCopy<T>(
  git: Git,
  tip: string,
  path: string,
  parse: Parse<T>,
): Promise<{ value: T; commit: string } | undefined> {
  let commit = tip;
  for (let tries = 0; tries < MAX_EARLIER_COPIES; tries += 1) {
    commit = await git.parentOf(await git.lastChange(commit, path));
    if (commit === "") {
      break;
    }
    const entry = (await git.tree(commit, [path])).get(path);
    const value = entry && tryParse(parse, path, await readBlob(git, entry));
    if (value) {
      return { value, commit };
    }
  }
  return undefined;
}

export class StateReader {
  readonly #git: Git;
  readonly #records = new ParseCache<StoredRecord | null>();
  readonly #services = new ParseCache<ServiceRecord | null>();
  readonly #gc = new ParseCache<GcState | null>();

  constructor(git: Git) {
    this.#git = git;
  }

  /** A damaged file is read from its last intact copy in git's history, or else left out. */
  async read(
    commit: string,
    tree: Tree,
  ): Promise<
    Records & {
      migrated: Set<string>;
      gc: GcState | undefined;
      damaged: DamagedFile[];
    }
  > {
    const damaged: DamagedFile[] = [];
    const readAll = async <T>(
      cache: ParseCache<T | null>,
      matches: (path: string) => boolean,
      parse: Parse<T>,
    ): Promise<T[]> => {
      const entries = [...tree].filter(([path]) => matches(path));
      const parsed = await cache.parseAll(this.#git, entries, (path, bytes) =>
        tryParse(parse, path, bytes),
      );
      const values: T[] = [];
      for (const [index, [path]] of entries.entries()) {
        let value = parsed[index];
        if (!value) {
          const copy = await lastIntactCopy(this.#git, commit, path, parse);
          damaged.push({ path, intactAt: copy?.commit });
          value = copy?.value;
        }
        values.push(...(value ? [value] : []));
      }
      return values;
    };
    const stored = await readAll(
      this.#records,
      (path) => RECORD_PATH.test(path),
      parseRecord,
    );
    const [gc] = await readAll(
      this.#gc,
      (path) => path === GC_FILE,
      parseGcState,
    );
    const services = [
      ...migrateServices(stored),
      ...(await readAll(
        this.#services,
        (path) => SERVICE_PATH.test(path),
        parseService,
      )),
    ];
    return {
      records: stored.map(({ record }) => record),
      services: new Map(
        services.map((service) => [service.spec.name, service]),
      ),
      migrated: new Set(
        stored.flatMap(({ record, former }) => (former ? record.id : [])),
      ),
      gc,
      damaged,
    };
  }
}
