import { mkdir, readFile, readdir, rm, writeFile } from "node:fs/promises";
import { basename, delimiter, join, resolve } from "node:path";
import { compact } from "es-toolkit";
import { lock } from "proper-lockfile";
import { attemptFolderOf, weightsRootOf } from "#pipeline/record/placement.ts";
import {
  parseRecord,
  recordPath,
  recordText,
} from "#pipeline/record/record-file.ts";
import type { SubmissionRecord } from "#pipeline/record/record.ts";
import { manifestPath, renderManifest } from "#serving/manifest/render.ts";
import type { Service } from "#serving/manifest/service.ts";
import {
  resolverEnvironment,
  resolverFiles,
} from "#serving/manifest/shared-base.ts";
import { FolderObjects } from "./folder-objects.ts";

/** The state of local runs: the weights, and the files that the state branch holds in production. */
export class WorkFolder {
  readonly objects: FolderObjects;
  readonly #root: string;

  private constructor(root: string) {
    this.#root = root;
    this.objects = new FolderObjects(root);
  }

  static async open(path: string): Promise<WorkFolder> {
    const root = resolve(path);
    const isNew = (await mkdir(root, { recursive: true })) !== undefined;
    if (isNew) {
      await writeFile(join(root, ".gitignore"), "*\n");
    }
    await mkdir(join(root, "records"), { recursive: true });
    return new WorkFolder(root);
  }

  get logFolder(): string {
    return join(this.#root, "logs");
  }

  weightsFolder(service: Service): string {
    return join(this.#root, "weights", basename(weightsRootOf(service)));
  }

  /** The folder that holds config.json, which is deeper if an engine quantized the weights. */
  servedFolder(service: Service): string {
    return join(this.weightsFolder(service), attemptFolderOf(service) ?? "");
  }

  /** Writes the resolver of shared adapters, and gives the variables with which vLLM finds it and them. */
  async resolverFor({ name }: Service): Promise<Record<string, string>> {
    const resolver = `links/${name}/`;
    await rm(join(this.#root, resolver), { recursive: true, force: true });
    for (const [path, text] of Object.entries(resolverFiles())) {
      await this.objects.write(resolver + path, text);
    }
    return resolverEnvironment({
      resolver: compact([
        join(this.#root, resolver),
        process.env["PYTHONPATH"],
      ]).join(delimiter),
      store: join(this.#root, "weights"),
      disk: join(this.#root, resolver, "adapters"),
    });
  }

  linksFolder(service: Service): string {
    return join(this.#root, "links", service.name);
  }

  async readRecords(): Promise<SubmissionRecord[]> {
    const folder = join(this.#root, "records");
    const records: SubmissionRecord[] = [];
    for (const name of await readdir(folder)) {
      if (name.endsWith(".json")) {
        const path = join(folder, name);
        records.push(parseRecord(path, await readFile(path, "utf8")).record);
      }
    }
    return records;
  }

  /** Creates a record from the existing records and saves it, under a lock against concurrent runs. */
  async addRecord(
    createRecord: (records: SubmissionRecord[]) => SubmissionRecord,
  ): Promise<SubmissionRecord> {
    const release = await lock(join(this.#root, "records"), {
      retries: { retries: 100, maxTimeout: 200, minTimeout: 20 },
    });
    try {
      const record = createRecord(await this.readRecords());
      await this.saveRecord(record);
      return record;
    } finally {
      await release();
    }
  }

  saveRecord(record: SubmissionRecord): Promise<void> {
    return this.objects.write(recordPath(record.id), recordText(record));
  }

  saveManifest(service: Service): Promise<void> {
    return this.objects.write(manifestPath(service), renderManifest(service));
  }

  /** Returns the report's path. */
  async saveReport(id: string, report: string): Promise<string> {
    const key = `reports/${id}.md`;
    await this.objects.write(key, report);
    return this.objects.location + key;
  }
}
