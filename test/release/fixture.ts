// What a release stored and printed, as files by path. See README.md in this folder.
import { readFileSync, readdirSync } from "node:fs";
import { join, relative } from "node:path";
import { DENSE, makeModel, writeModel } from "../support/models.ts";
import { writeFile } from "../support/paddock.ts";
import { writeTokenizer } from "../support/tokenizer.ts";

export type Files = Map<string, Buffer>;

export const FIXTURE = "test/release/0.1.0";
export const STATES_FIXTURE = "test/release/dcc8252";

export function readFolder(folder: string): Files {
  return new Map(
    readdirSync(folder, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
      .map((path) => [relative(folder, path), readFileSync(path)]),
  );
}

/** The model behind every record of 0.1.0. It is small, because its weights are committed. */
export function writeSourceModel(folder: string) {
  const shape = { ...DENSE, hidden: 16, headSize: 4, feedForward: 16 };
  return writeTokenizer(writeModel(folder, makeModel(shape), { shards: 2 }));
}

const CHATML =
  "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}{% endif %}";

/** The model behind every record of dcc8252: the same weights, with a chat template and sampling values. */
export function writeChatModel(folder: string) {
  const sampling = {
    do_sample: true,
    temperature: 0.6,
    repetition_penalty: 1.1,
  };
  writeFile(folder, "generation_config.json", JSON.stringify(sampling));
  return writeTokenizer(writeSourceModel(folder), {
    config: { eos_token: "<|im_end|>", chat_template: CHATML },
  });
}

export function openFixture(folder: string) {
  const files = readFolder(folder);
  const text = (path: string) => files.get(path)?.toString() ?? "";
  return {
    folder,
    files,
    text,
    json: (path: string) => JSON.parse(text(path)),
    under: (start: string) =>
      [...files.keys()].filter((path) => path.startsWith(start)),
    store: /s3:\S+/.exec(text("git/paddock.yaml"))?.[0] ?? "",
    writeModel: folder === FIXTURE ? writeSourceModel : writeChatModel,
  };
}

export type Fixture = ReturnType<typeof openFixture>;

/** The bookkeeping fields of a record in format 1 that the changelog lists as moved. */
export const MOVED =
  /^(format_version|leaving|draining|use|unhealthy|gpu_time|restore|evaluating|evaluates|is_woken|secret|initializer_image)$/;

export function withoutMoved(record: object) {
  return JSON.parse(JSON.stringify(record), (key, value) =>
    MOVED.test(key) ? undefined : value,
  );
}

/** A new pod requests fewer cores and less memory than a release's did. */
export function withoutRequests(manifest: string) {
  return manifest.replaceAll(/^( +)requests:\n(\1 .*\n)+/gm, "");
}
