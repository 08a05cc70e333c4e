// Joins the files of a model's sources into one model, with one commit.

import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import {
  ADAPTER_CONFIG_FILE,
  ADAPTER_FILE,
  isModelFile,
  isTemplateFile,
  isTokenizerFile,
} from "../checkpoint/file-names.ts";
import {
  type ModelReference,
  sourceOf,
} from "../checkpoint/model-reference.ts";
import {
  type ModelSource,
  type SourceFile,
  changedError,
  readJson,
} from "../checkpoint/source.ts";

type Role = "model" | "base" | "tokenizer";
/** `rest` is a hash of what the commits leave open: subfolders, and a template taken from a config. */
type Pins = Partial<Record<Role | "rest", string>>;

export interface Member {
  role: Role;
  reference: ModelReference;
  source: ModelSource;
}

const TEMPLATE_FILE = "chat_template.jinja";
const REST_LENGTH = 16;
/** The commit of a model with several sources, as in `<own>+base.<commit>+tokenizer.<commit>`. */
const JOINED_COMMIT =
  /^(\w{40,64})(?:\+base\.(\w{40,64}))?(?:\+tokenizer\.(\w{40,64}))?(?:\+rest\.(\w+))?$/;

/** Empty if the revision is a branch or a tag. */
export function pinsIn(revision = ""): Pins {
  const [, model, base, tokenizer, rest] = JOINED_COMMIT.exec(revision) ?? [];
  return { model, base, tokenizer, rest };
}

export function hasTokenizer({ source: { files } }: Member): boolean {
  return files.has("tokenizer.json") || files.has("tokenizer_config.json");
}

/** The first member with a chat template, and the template if it stands in that member's config. */
async function findTemplate(
  members: readonly Member[],
): Promise<{ member?: Member; inConfig?: unknown }> {
  for (const member of members) {
    if ([...member.source.files.keys()].some(isTemplateFile)) {
      return { member };
    }
    const config = await readJson(
      member.source,
      "tokenizer_config.json",
      z.looseObject({}),
    );
    if (config?.["chat_template"]) {
      return { member, inConfig: config["chat_template"] };
    }
  }
  return {};
}

/** Throws if a source that keeps no revisions is no longer as `pins` has it. */
export async function gather(
  given: { own: Member; base?: Member; tokenizer?: Member },
  pins: Pins,
): Promise<ModelSource> {
  const { own, base } = given;
  const members = [own, base, given.tokenizer].filter((one) => !!one);
  const bestFirst = [own, given.tokenizer, base].filter((one) => !!one);
  const tokenizer = bestFirst.find(hasTokenizer) ?? own;
  const template = await findTemplate(bestFirst);
  const ownerOf = (name: string): Member => {
    if (isTokenizerFile(name)) {
      return tokenizer;
    }
    if (isTemplateFile(name)) {
      return template.member ?? own;
    }
    return name === ADAPTER_CONFIG_FILE || name === ADAPTER_FILE
      ? own
      : (base ?? own);
  };
  const filesOf = (member: Member): SourceFile[] =>
    [...member.source.files.values()].filter(
      ({ name }) => ownerOf(name) === member,
    );
  // Training state is left out, so that deleting it later changes nothing.
  const commitOf = (member: Member): Promise<string> =>
    member.source.commit(
      filesOf(member).filter(
        ({ name }) => isModelFile(name) || name === ADAPTER_CONFIG_FILE,
      ),
    );
  for (const member of members) {
    const pin = pins[member.role];
    const isInBucket = sourceOf(member.reference.model_repo).kind === "bucket";
    if (isInBucket && pin !== undefined && pin !== (await commitOf(member))) {
      throw changedError(member.source.name);
    }
  }

  const files = members.flatMap(filesOf);
  // The config that holds this template is not among the files, so the template becomes one.
  const text =
    template.member !== tokenizer && typeof template.inConfig === "string"
      ? template.inConfig
      : undefined;
  if (text !== undefined) {
    files.push({ name: TEMPLATE_FILE, size: Buffer.byteLength(text), text });
  }
  const open = [
    base?.reference.subfolder,
    given.tokenizer?.reference.subfolder,
    text,
  ];
  const rest = open.some(Boolean)
    ? digestOf(open).slice(0, REST_LENGTH)
    : undefined;
  if (pins.rest !== undefined && pins.rest !== rest) {
    throw changedError(`The chat template of ${own.source.name}`);
  }
  return {
    name: own.source.name,
    base: base?.source.name,
    parts: base && { adapter: own.source, base: base.source },
    pinnedBase:
      base &&
      (async () => ({
        ...base.reference,
        // A folder's or a bucket's commit depends on which of its files are used.
        revision: sourceOf(base.reference.model_repo).hasRevisions
          ? await commitOf(base)
          : undefined,
      })),
    files: new Map(files.map((file) => [file.name, file])),
    folders: own.source.folders,
    knowsCommit: members.every(({ source }) => source.knowsCommit),
    async commit() {
      const commits = await Promise.all(
        members.map(
          async (member) =>
            `${member === own ? "" : `${member.role}.`}${await commitOf(member)}`,
        ),
      );
      return [...commits, ...(rest ? [`rest.${rest}`] : [])].join("+");
    },
    read: async (file, start, length) =>
      file.text === undefined
        ? ownerOf(file.name).source.read(file, start, length)
        : Buffer.from(file.text).subarray(start, start + length),
    addressOf: (name) => ownerOf(name).source.addressOf(name),
  };
}
