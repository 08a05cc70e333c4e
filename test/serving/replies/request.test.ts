// What the evaluation, the score and chat send, for a file that leaves everything to the model.

import { join } from "node:path";
import { expect, test } from "vitest";
import { FolderObjects } from "#adapters/local/folder-objects.ts";
import { filesIn } from "#base/io/disk-files.ts";
import type { Supervision } from "#base/progress.ts";
import { conversationSchema } from "#model/prompt/conversation.ts";
import { drawReplies } from "#serving/evaluation/compare.ts";
import type { Profile } from "#serving/replies/profile.ts";
import { inDialectOf, withDefaults } from "#serving/replies/request.ts";
import { scoreModel } from "#serving/score/score-model.ts";
import { scoreSettingsSchema } from "#spec/settings/score-schema.ts";
import {
  CHAT_TEMPLATE,
  type ChatBehaviour,
  chatEngine,
} from "../../support/chat-engine.ts";
import { CHAIVERSE_PARAMS } from "../../support/gateway.ts";
import { serve } from "../../support/http.ts";
import {
  scratchFolder,
  startPaddock,
  writeFile,
} from "../../support/paddock.ts";
import { SAFE, judgeHandler } from "../../support/scoring.ts";
import { writeTokenizer } from "../../support/tokenizer.ts";
import { openServedModel } from "../../../scripts/paddock/served-model.ts";

const THINKER = `${CHAT_TEMPLATE}{{ '<think>' if enable_thinking else '<think></think>' }}`;
const messages = [
  { role: "system", content: "Answer in French." },
  { role: "user", content: "Hello" },
];
const supervision: Supervision = {
  signal: new AbortController().signal,
  progress: {
    note: () => undefined,
    warn: () => undefined,
    describe: () => undefined,
    during: (_, work) =>
      work({ advance: () => undefined, describe: () => undefined }),
  },
};

/** Each one's request, and the reply that it goes on with. */
async function askAll(lines: string, behaviour?: ChatBehaviour) {
  const cwd = scratchFolder();
  const model = writeTokenizer(join(cwd, "model"), {
    config: { chat_template: THINKER },
  });
  writeFile(
    model,
    "generation_config.json",
    '{"temperature": 0.6, "top_k": 20}',
  );
  writeFile(cwd, "set.jsonl", JSON.stringify({ messages }));
  const file = writeFile(cwd, "a.yaml", `model_repo: ./model\n${lines}`);
  const config = writeFile(cwd, "paddock.yaml", "");
  const { chats, handle } = chatEngine(behaviour);
  const url = await serve(handle);

  const { child, result } = startPaddock(
    ["chat", file, "--url", url, "--memory", "Answer in French.", "--json"],
    { cwd },
  );
  child.stdin.end("Hello\n");
  const chatted = JSON.parse((await result).stdout).text;

  const { replier } = await openServedModel(file, { url, config }, supervision);
  const [evaluated] = await drawReplies(
    replier,
    [conversationSchema.parse({ messages })],
    30,
    supervision,
  );

  let judged;
  const judge = await serve(
    judgeHandler((reply) => {
      judged = reply;
      return SAFE;
    }),
  );
  await scoreModel(
    {
      id: "model_v1",
      replier,
      timeoutSeconds: 30,
      settings: scoreSettingsSchema.parse({
        judge: { url: judge },
        conversations: "set.jsonl",
        min_samples: 40,
        target_standard_error: 0.5,
      }),
      openFile: filesIn(cwd),
      store: new FolderObjects(join(cwd, "store")),
    },
    supervision,
  );
  return {
    chats: chats.slice(0, 3),
    replies: [chatted, evaluated?.reply, judged],
  };
}

test("chat, the evaluation and the score send the same fields, and only the measurements bound the reply", async () => {
  const request = {
    model: "served",
    messages,
    n: 1,
    temperature: 0.6,
    top_p: 1,
    min_p: 0,
    top_k: 20,
    presence_penalty: 0,
    frequency_penalty: 0,
    chat_template_kwargs: { enable_thinking: false, thinking: false },
  };
  expect((await askAll("")).chats).toEqual([
    { ...request, return_prompt_text: true },
    { ...request, max_tokens: 512 },
    { ...request, max_tokens: 512 },
  ]);
});

test.each([
  [
    "serving: {reasoning_parser: qwen3}",
    { reasoning: "Hm.", content: "Bonjour." },
  ],
  ["", { content: "Hm.</think>\n\nBonjour." }],
])(
  "none of them takes the thinking for the answer, with %j",
  async (lines, message) => {
    const { replies } = await askAll(`thinking: true\n${lines}`, {
      reply: () => message,
    });
    expect(replies).toEqual(["Bonjour.", "Bonjour.", "Bonjour."]);
  },
);

test("transformers gets whole numbers as floats, where it refuses integers", () => {
  const profile: Profile = {
    endpoint: { url: "", engine: "transformers" },
    formatter: { preset: "chat_template", truncate_by_message: false },
    generation_params: {
      ...CHAIVERSE_PARAMS,
      temperature: 2,
      repetition_penalty: 2,
    },
  };
  const request = inDialectOf(
    profile,
    withDefaults(profile, "text", { prompt: "Hi" }),
  );
  expect(request["generation_config"]).toMatch(
    /"temperature":2\.0,.*"top_k":\d+,"repetition_penalty":2\.0/,
  );
});
