import { text as readBody } from "node:stream/consumers";
import { expect, test } from "vitest";
import { type ChatBehaviour, chatEngine } from "../../support/chat-engine.ts";
import { sendJson } from "../../support/http.ts";
import { stressServer } from "../../support/stress.ts";

const FILE = "thinking: true\nstress: {requests: 2, load: none}\n";
const TEMPLATE =
  "{{ messages[-1].content }}{{ '<think>\\n' if enable_thinking else '<think></think>' }}";
/** It has a stop word, and it loops. */
const THOUGHT = `Hm.\n${"Wait, let me see. ".repeat(12)}`;
const PARSED = `serving: {reasoning_parser: qwen3}
generation_params: {best_of: 3, max_thinking_tokens: 300, max_output_tokens: 64, stopping_words: ["\\n"], repetition_penalty: 1.1}`;
const ANSWERED = {
  passed: true,
  health: { findings: [] },
  samples: [{ reply: "Well met." }, { reply: "Well met." }],
};

async function stress(
  lines: string,
  behaviour: ChatBehaviour,
  flags = ["--json"],
) {
  const { chats, handle } = chatEngine(behaviour);
  const files = { "model/chat_template.jinja": TEMPLATE };
  return {
    ...(await stressServer(FILE + lines, handle, { flags, files })),
    chats,
  };
}

const reply = () => ({
  reasoning: THOUGHT,
  content: "\n\nWell met.\nUser: Hi",
});

test("a model thinks within its own budget, and only its answers meet stop words and health checks", async () => {
  const { json, chats } = await stress(PARSED, {
    reply,
    reasoning_tokens: 200,
  });
  expect(chats).toHaveLength(json.warm_up.requests + 2);
  expect(chats[0]).toMatchObject({
    chat_template_kwargs: { enable_thinking: true },
    n: 3,
    thinking_token_budget: 300,
    max_tokens: 300 + 16 + 64,
    repetition_penalty: 1.1,
  });
  expect(chats[0]).not.toHaveProperty("stop");
  expect(json).toMatchObject({
    ...ANSWERED,
    health: { replies: 6, findings: [] },
    rounds: [
      {
        completion_tokens: 3 * 205,
        thinking: { tokens: { p50: 200 }, cut_off: 0 },
      },
    ],
  });
});

test("the report gives the figures of the thinking", async () => {
  const { stdout } = await stress(PARSED, { reply, reasoning_tokens: 300 }, []);
  expect(stdout).toMatch(
    /thinks for a median of 300 tokens\. The answer's first token comes after .* In 2 of 2 requests, max_thinking_tokens cut/,
  );
});

test("without a reasoning parser, the thinking is still not taken for the answer", async () => {
  const { json, chats } = await stress("", {
    reply: () => ({ content: `${THOUGHT}</think>\n\nWell met.` }),
  });
  expect(json).toMatchObject(ANSWERED);
  expect(chats[0]).not.toHaveProperty("thinking_token_budget");
});

test("thinking that never ends is an empty reply", async () => {
  const { json } = await stress("", {
    reply: () => ({ content: THOUGHT }),
    finish_reason: "length",
  });
  expect(json).toMatchObject({
    passed: false,
    rounds: [{ thinking: { cut_off: 2 } }],
    health: {
      findings: [
        {
          kind: "empty",
          cause: expect.stringContaining("wrote only thinking"),
        },
      ],
    },
  });
});

test("five templates have the thinking opened, and the answer is timed by itself", async () => {
  const prompts: string[] = [];
  const { json } = await stressServer(
    `${FILE}formatter: chatml`,
    async (request, response) => {
      if (request.url === "/v1/models") {
        return sendJson(response, { data: [{ id: "served" }] });
      }
      prompts.push(JSON.parse(await readBody(request)).prompt);
      const event = (text: string) =>
        `data: ${JSON.stringify({ choices: [{ text }] })}\n\n`;
      // The stream stays open, so only the stop word can end it.
      response.writeHead(200, { "content-type": "text/event-stream" });
      return response.write(event(THOUGHT), () =>
        setTimeout(
          () => response.write(event("</think>\n\nWell met.<|im_end|>")),
          300,
        ),
      );
    },
  );
  expect(prompts[0]).toMatch(/:<think>\n$/);
  expect(json).toMatchObject(ANSWERED);
  const [{ thinking, first_token_s }] = json.rounds;
  expect(thinking.first_answer_token_s.p50).toBeGreaterThan(first_token_s.p50);
});
