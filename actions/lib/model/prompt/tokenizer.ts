import { Tokenizer } from "@huggingface/tokenizers";
import { partition, pick } from "es-toolkit";
import * as z from "zod";
import { InputError, messageOf } from "#base/errors.ts";
import {
  readJson,
  readText,
  type ModelFiles,
} from "../weights/checkpoint/source.ts";
import {
  SPLITTING_KEYS,
  losesSpaces,
  splittingOfClass,
} from "./tokenizer-class.ts";

export const DEFINITION_FILE = "tokenizer.json";
/** Matches before one space that stands between two words. */
const WORD_GAP = /(?<=[!-=?-\\^-~])(?= [!-~])/;
const LONGEST_WORD = 2048;
const PIECE = 512;

/** What fine-tunes of one model often change, and what costs nothing to load. */
export interface ChatSettings {
  /** `bos_token`, `eos_token` and the other `*_token` entries of the tokenizer's config. */
  specialTokens: Record<string, string>;
  chatTemplate: string | undefined;
}

export interface TokenizerConfig extends ChatSettings {
  /** The entries of the tokenizer's config that change how a text is split. */
  splitting: Record<string, unknown>;
}

export interface Vocabulary {
  /** The tokens in a text, without any that the tokenizer adds by itself. Never fewer than a server counts. */
  count(text: string): number;
  tokenize(text: string): string[];
  decode(ids: number[]): string;
  idOf(token: string): number | undefined;
  tokenOf(id: number): string | undefined;
  losesSpaces: boolean;
  /** The tokens that the tokenizer adds before and after every input. */
  added: { before: string[]; after: string[] };
  /** Every token that is marked as special, and so should never appear in a reply. */
  controlTokens: string[];
}

export type ModelTokenizer = Vocabulary & ChatSettings;

const tokenSchema = z.union([
  z.string(),
  z.object({ content: z.string() }).transform((token) => token.content),
]);
const templateSchema = z.union([
  z.string(),
  z
    .array(z.object({ name: z.string(), template: z.string() }))
    .transform((all) => all.find(({ name }) => name === "default")?.template),
]);
const configSchema = z.looseObject({ chat_template: templateSchema.nullish() });

const addedSchema = z
  .array(z.object({ content: z.string(), special: z.boolean().optional() }))
  .catch([]);

function specialTokensOf(
  config: Record<string, unknown> = {},
): Record<string, string> {
  const entries = Object.entries(config).flatMap(([key, value]) => {
    const token = key.endsWith("_token")
      ? tokenSchema.safeParse(value).data
      : undefined;
    return token === undefined ? [] : [[key, token] as const];
  });
  return Object.fromEntries(entries);
}

/** Tokenizes a probe with and without special tokens, to see what the tokenizer adds. */
function addedTokensOf(tokenizer: Tokenizer): ModelTokenizer["added"] {
  const bare = tokenizer.tokenize("a", { add_special_tokens: false });
  const whole = tokenizer.tokenize("a", { add_special_tokens: true });
  const start = Math.max(0, whole.indexOf(bare[0] ?? ""));
  return {
    before: whole.slice(0, start),
    after: whole.slice(start + bare.length),
  };
}

function tokenize(tokenizer: Tokenizer, text: string): string[] {
  return text === ""
    ? []
    : tokenizer.tokenize(text, { add_special_tokens: false });
}

/** Merging thousands of characters without a word gap takes seconds. So such a word is counted in pieces, from its end, with a token more for each cut. */
function countWith(tokenizer: Tokenizer, text: string): number {
  const words = text.split(WORD_GAP);
  const [long, rest] = partition(words, ({ length }) => length > LONGEST_WORD);
  let total = tokenize(tokenizer, rest.join("")).length - long.length;
  for (const word of long) {
    for (let end = word.length; end > 0; end -= PIECE) {
      const piece = word.slice(Math.max(0, end - PIECE), end);
      total += tokenize(tokenizer, piece).length + 1;
    }
  }
  return total;
}

/** A server splits a text as the file says or as its class does, depending on its version. This counts both ways. */
function counterOf(
  tokenizer: Tokenizer,
  definition: Record<string, unknown>,
  config: object,
): ModelTokenizer["count"] {
  const splitting = splittingOfClass(definition, config);
  if (splitting === undefined) {
    return (text) => countWith(tokenizer, text);
  }
  const model = { type: "BPE", vocab: {}, merges: [] };
  const other = new Tokenizer({ ...definition, ...splitting, model }, config);
  // The vocabulary takes most of the time to load, and most of the memory.
  other.model = tokenizer.model;
  return (text) => Math.max(countWith(tokenizer, text), countWith(other, text));
}

export async function readTokenizerConfig(
  source: ModelFiles,
): Promise<TokenizerConfig> {
  const [config = {}, tokenMap, template, processor] = await Promise.all([
    readJson(source, "tokenizer_config.json", configSchema),
    readJson(source, "special_tokens_map.json", z.looseObject({})),
    readText(source, "chat_template.jinja"),
    readJson(source, "chat_template.json", configSchema),
  ]);
  return {
    splitting: pick(config, SPLITTING_KEYS),
    specialTokens: { ...specialTokensOf(tokenMap), ...specialTokensOf(config) },
    chatTemplate:
      template ?? config.chat_template ?? processor?.chat_template ?? undefined,
  };
}

export async function loadVocabulary(
  source: ModelFiles,
  config: TokenizerConfig["splitting"],
): Promise<Vocabulary> {
  const definition = await readJson(source, DEFINITION_FILE, z.looseObject({}));
  const fix =
    "Save the tokenizer next to the weights with AutoTokenizer.from_pretrained(...).save_pretrained(...), or name a model that has it in the field tokenizer.";
  if (definition === undefined) {
    throw new InputError(`${source.name} has no tokenizer.json.`, { fix });
  }
  try {
    const tokenizer = new Tokenizer(definition, config);
    return {
      count: counterOf(tokenizer, definition, config),
      tokenize: (text) => tokenize(tokenizer, text),
      decode: (ids) =>
        tokenizer.decode(ids, {
          skip_special_tokens: true,
          clean_up_tokenization_spaces: false,
        }),
      idOf: (token) => tokenizer.token_to_id(token),
      tokenOf: (id) => tokenizer.id_to_token(id),
      losesSpaces: losesSpaces(definition, config),
      added: addedTokensOf(tokenizer),
      controlTokens: addedSchema
        .parse(definition["added_tokens"])
        .filter(({ special, content }) => special && content.trim().length > 1)
        .map(({ content }) => content),
    };
  } catch (cause) {
    throw new InputError(
      `tokenizer.json in ${source.name} cannot be loaded: ${messageOf(cause)}.`,
      { fix, cause },
    );
  }
}

export async function loadTokenizer(
  source: ModelFiles,
): Promise<ModelTokenizer> {
  const { splitting, ...chat } = await readTokenizerConfig(source);
  return { ...(await loadVocabulary(source, splitting)), ...chat };
}
