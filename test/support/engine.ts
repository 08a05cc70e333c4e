// Plays every model's vLLM for the gateway, and a reward model that likes the last candidate best.

import type { ServerResponse } from "node:http";
import { text as readText } from "node:stream/consumers";
import { sumBy } from "es-toolkit";
import { sendJson, serve } from "./http.ts";

type Body = Record<string, unknown>;

/** A token for each character of a turn, and one for its role. */
function countTokens(messages: { content: unknown }[]) {
  return sumBy(
    messages,
    ({ content }) =>
      1 +
      (typeof content === "string" ? content : JSON.stringify(content)).length,
  );
}

export async function startEngine() {
  const engine = {
    prompts: [] as string[],
    /** The requests for replies and for a reward model's scores, without those for counts. */
    requests: [] as Body[],
    paths: [] as string[],
    /** The requests whose clients left before the end. */
    cancelled: 0,
    /** Models that never answer. */
    hung: new Set<string>(),
    /** A stream waits for this after its first word. */
    midway: Promise.resolve(),
    /** Models that answer 500, or "reward". */
    down: new Set<string>(),
    /** Answers wait for this. */
    gate: Promise.resolve(),
    textOf: (model: string, index: number, _prompt: string) =>
      `${model} says ${index}`,
    /** Answers in the engine's place. */
    answer: undefined as
      ((response: ServerResponse, body: Body) => unknown) | undefined,
  };
  const url = await serve(async (request, response) => {
    const sent = await readText(request).catch(() => undefined);
    if (!sent) {
      response.writeHead(404).end();
      return;
    }
    const [path = "", body] = [request.url, JSON.parse(sent)];
    const { model = "reward", prompt = "", n = 1, input, stream } = body;
    if (path.endsWith("/tokenize")) {
      sendJson(response, { count: countTokens(body.messages) });
      return;
    }
    const prompts: unknown[] =
      typeof prompt[0] === "number" ? [prompt] : [prompt].flat();
    engine.prompts.push(...prompts.map(String));
    engine.requests.push(body);
    engine.paths.push(path);
    response.on("close", () => {
      engine.cancelled += response.writableEnded ? 0 : 1;
    });
    if (engine.hung.has(model)) {
      return;
    }
    await engine.gate;
    if (engine.down.has(model)) {
      sendJson(response, { error: `${model} is down` }, 500);
      return;
    }
    if (path.endsWith("/classify")) {
      sendJson(response, {
        data: input.map((_: string, index: number) => ({
          index,
          probs: [index],
        })),
      });
      return;
    }
    if (engine.answer) {
      await engine.answer(response, body);
      return;
    }
    const isChat = !path.endsWith("/v1/completions");
    const choiceOf = (index: number, text: string, finish_reason?: string) => ({
      index,
      ...(isChat
        ? {
            [stream ? "delta" : "message"]: {
              role: "assistant",
              content: text,
            },
          }
        : { text }),
      finish_reason,
    });
    const texts = Array.from({ length: n * prompts.length }, (_, index) =>
      engine.textOf(model, index, String(prompt)),
    );
    const completion_tokens = 3 * texts.length;
    const usage = {
      prompt_tokens: 10,
      completion_tokens,
      total_tokens: 10 + completion_tokens,
    };
    if (!stream) {
      sendJson(response, {
        model,
        choices: texts.map((text, index) => choiceOf(index, text, "stop")),
        usage,
      });
      return;
    }
    const send = (event: object) =>
      response.write(`data: ${JSON.stringify({ model, ...event })}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const [index, text] of texts.entries()) {
      for (const word of text.split(/(?= )/)) {
        send({ choices: [choiceOf(index, word)] });
        await engine.midway;
        if (engine.down.has(model)) {
          response.destroy();
          return;
        }
      }
      send({ choices: [choiceOf(index, "", "stop")] });
    }
    send({ choices: [], usage });
    response.end("data: [DONE]\n\n");
  });
  /** Holds answers back at one of the two points, until the returned function is called. */
  const hold = (point: "gate" | "midway" = "gate") => {
    let release = () => {};
    engine[point] = new Promise((resolve) => (release = resolve));
    return release;
  };
  return Object.assign(engine, { url, hold });
}
