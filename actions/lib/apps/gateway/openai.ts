// Answers OpenAI's routes.

import { randomUUID } from "node:crypto";
import { range, sumBy } from "es-toolkit";
import type { Catalog } from "./models/catalog.ts";
import type { Exchange } from "./http/events.ts";
import { notYet } from "./http/http-error.ts";
import { chatQuestion, textQuestion } from "./openai-questions.ts";
import type { ChatRequest, TextRequest } from "./http/openai-requests.ts";
import type {
  ChatCompletion,
  OpenAiModel,
  TextCompletion,
} from "./http/openai-results.ts";
import type { Answer, Answers, Listener, Stream } from "./models/replies.ts";
import type { Router } from "./models/router.ts";

function modelOf(id: string, root: string): OpenAiModel {
  const created = Math.floor(performance.timeOrigin / 1000);
  return { id, object: "model", created, owned_by: "paddock", root };
}

/** The names come first, since an app should use one. Idle versions are listed, since a request wakes them. */
export function listModels({
  available,
  names,
  idle,
  isReady,
}: Catalog): OpenAiModel[] {
  if (!isReady) {
    throw notYet("The list of models", "The gateway is starting. Try again.");
  }
  return [
    ...[...names].flatMap(([name, [target]]) =>
      target?.members.length ? modelOf(name, target.id) : [],
    ),
    ...idle.map(({ name, id }) => modelOf(name, id)),
    ...[...available, ...idle].map(({ id }) => modelOf(id, id)),
  ];
}

export function describeModel(catalog: Catalog, model: string): OpenAiModel {
  return modelOf(
    model,
    (catalog.idleNamed(model) ?? catalog.resolve(model)).id,
  );
}

function usageOf(answers: readonly Answer[]): ChatCompletion["usage"] {
  const usages = answers.flatMap(({ usage }) => usage ?? []);
  const prompt_tokens = sumBy(usages, (usage) => usage.prompt_tokens);
  const completion_tokens = sumBy(usages, (usage) => usage.completion_tokens);
  const reasoning_tokens = sumBy(
    answers,
    ({ thinking }) => thinking?.tokens ?? 0,
  );
  return usages.length < answers.length
    ? undefined
    : {
        prompt_tokens,
        completion_tokens,
        total_tokens: prompt_tokens + completion_tokens,
        completion_tokens_details: { reasoning_tokens },
      };
}

/** The parts that a completion and its chunks have in common. `choiceOf` writes a piece of a choice in a chunk. */
function completing(
  { stream_options }: ChatRequest | TextRequest,
  { signal, events }: Exchange<object>,
  shape: {
    prefix: string;
    chunk: string;
    choiceOf: (text: string, index: number) => object;
    thoughtsOf?: (text: string) => object[];
  },
): {
  listener: Listener;
  finish: (answers: Answers) => Omit<TextCompletion, "object">;
} {
  const head = {
    id: `${shape.prefix}-${randomUUID()}`,
    created: Math.floor(Date.now() / 1000),
  };
  const send = (model: string, choices: object[], usage?: object): void =>
    events?.send({ ...head, object: shape.chunk, model, choices, usage });
  const unfinished = (choice: object): object => ({
    ...choice,
    logprobs: null,
    finish_reason: null,
  });
  const stream: Stream | undefined = events && {
    hasBegun: events.hasBegun,
    onText: (text, index, version) =>
      send(version, [unfinished(shape.choiceOf(text, index))]),
    onThought: (text, version) =>
      shape
        .thoughtsOf?.(text)
        .forEach((choice) => send(version, [unfinished(choice)])),
  };
  const finish = (answers: Answers): Omit<TextCompletion, "object"> => {
    const [{ version: model }] = answers;
    const choices = answers
      .flatMap(({ candidates }) => candidates)
      .map(({ text, finish_reason = "stop", logprobs = null }, index) => ({
        index,
        text,
        logprobs,
        finish_reason,
      }));
    for (const { index, finish_reason } of events ? choices : []) {
      send(model, [
        { ...unfinished(shape.choiceOf("", index)), finish_reason },
      ]);
    }
    const usage = usageOf(answers);
    if (stream_options?.include_usage) {
      send(model, [], usage);
    }
    return { ...head, model, choices, usage };
  };
  return { listener: { signal, stream }, finish };
}

export async function completeChat(
  router: Router,
  request: ChatRequest,
  exchange: Exchange<object>,
): Promise<ChatCompletion> {
  const begun = new Set<number>();
  const withDelta = (index: number, delta: object): object => {
    const role = begun.has(index) ? undefined : "assistant";
    begun.add(index);
    return { index, delta: { role, ...delta } };
  };
  const { listener, finish } = completing(request, exchange, {
    prefix: "chatcmpl",
    chunk: "chat.completion.chunk",
    choiceOf: (content, index) => withDelta(index, { content }),
    thoughtsOf: (reasoning) =>
      range(request.n ?? 1).map((index) => withDelta(index, { reasoning })),
  });
  const answers = await router.ask(
    request.model,
    (route) => chatQuestion(route, request),
    listener,
  );
  const reasoning = answers[0].thinking?.text;
  const completion = finish(answers);
  return {
    ...completion,
    object: "chat.completion",
    choices: completion.choices.map(({ text: content, ...choice }) => ({
      ...choice,
      message: { role: "assistant", content, refusal: null, reasoning },
    })),
  };
}

export async function completeText(
  router: Router,
  request: TextRequest,
  exchange: Exchange<object>,
): Promise<TextCompletion> {
  const { listener, finish } = completing(request, exchange, {
    prefix: "cmpl",
    chunk: "text_completion",
    choiceOf: (text, index) => ({ index, text }),
  });
  const answers = await router.ask(
    request.model,
    (route) => textQuestion(route, request),
    listener,
  );
  return { ...finish(answers), object: "text_completion" };
}
