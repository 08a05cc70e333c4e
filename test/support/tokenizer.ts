import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"];

/** GPT-2's printable stand-ins for the 256 bytes. */
function byteCharacters() {
  let shifted = 256;
  return Array.from({ length: 256 }, (_, byte) => {
    const isPrintable =
      (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
    return String.fromCodePoint(isPrintable ? byte : shifted++);
  });
}

/** A real tokenizer whose counts are easy to see: a token per byte, and four special ones. */
export function writeTokenizer(
  folder: string,
  { addsBos = true, addsEos = false, config = {} } = {},
) {
  const byteLevel = {
    type: "ByteLevel",
    add_prefix_space: false,
    trim_offsets: false,
    use_regex: true,
  };
  const sequence = (id: string) => ({ Sequence: { id, type_id: 0 } });
  const withBos = {
    type: "TemplateProcessing",
    single: [
      { SpecialToken: { id: "<s>", type_id: 0 } },
      sequence("A"),
      ...(addsEos ? [{ SpecialToken: { id: "</s>", type_id: 0 } }] : []),
    ],
    pair: [sequence("A"), sequence("B")],
    special_tokens: {
      "<s>": { id: "<s>", ids: [256], tokens: ["<s>"] },
      "</s>": { id: "</s>", ids: [257], tokens: ["</s>"] },
    },
  };
  const flags = {
    single_word: false,
    lstrip: false,
    rstrip: false,
    normalized: false,
    special: true,
  };
  const definition = {
    version: "1.0",
    added_tokens: SPECIAL.map((content, index) => ({
      id: 256 + index,
      content,
      ...flags,
    })),
    normalizer: null,
    pre_tokenizer: byteLevel,
    post_processor: addsBos ? withBos : null,
    decoder: byteLevel,
    model: {
      type: "BPE",
      vocab: Object.fromEntries(
        byteCharacters().map((character, id) => [character, id]),
      ),
      merges: [],
    },
  };
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(definition));
  writeFileSync(
    join(folder, "tokenizer_config.json"),
    JSON.stringify({
      bos_token: { content: "<s>" },
      eos_token: "</s>",
      ...config,
    }),
  );
  return folder;
}
