import {
  type IncomingMessage,
  type ServerResponse,
  request as httpRequest,
} from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { NO_ADAPTER } from "#serving/manifest/shared-base.ts";
import { sendJson } from "../http.ts";
import { relay } from "../relay.ts";
import type { Backends, Scene } from "./scene.ts";

const MODEL_FLAG = "--served-model-name=";
const REPLY_TOKENS = 3;

/** Gives a handler that plays the vLLM of every service, each under `/<service>`. */
export function playVllm(scene: Scene, backends: Backends) {
  let turn = 0;
  return async (request: IncomingMessage, response: ServerResponse) => {
    const start = performance.now();
    const [, service = "", path = ""] =
      /^\/([^/]*)(.*)$/.exec(request.url ?? "") ?? [];
    const sent = await text(request).catch(() => undefined);
    if (sent === undefined) {
      // The client has gone.
      return;
    }

    const route = `${request.method} ${path}`;
    const {
      args = [],
      behaviour = "dead",
      processes = [],
    } = backends.get(service) ?? {};
    const process = processes[(turn += 1) % processes.length];
    const asksForReply = /^POST \/v1(\/chat)?\/completions$/.test(route);
    const body = asksForReply ? parse(sent) : undefined;
    if (body !== undefined) {
      const completion = { service, process, body, start, end: Infinity };
      scene.completions.push(completion);
      response.on("close", () => (completion.end = performance.now()));
    }

    const model = args
      .find((argument) => argument.startsWith(MODEL_FLAG))
      ?.slice(MODEL_FLAG.length);
    const isAdapter =
      args.includes("--enable-lora") && /^[0-9a-f]{32}$/.test(body?.model);
    const adapter =
      isAdapter && body.model !== NO_ADAPTER ? body.model : undefined;
    const fetchFailure = adapter && scene.fetchFailure(adapter);
    if (typeof behaviour === "object") {
      forward(request, response, behaviour.proxyTo + path).end(sent);
    } else if (behaviour === "dead") {
      response.writeHead(503).end("no healthy upstream");
    } else if (route === "GET /health") {
      response.end();
    } else if (route === "GET /metrics" && scene.hasMetrics) {
      scene.metricsRequests += 1;
      const own = scene.completions.filter((one) => one.process === process);
      const open = own.filter(({ end }) => end === Infinity).length;
      const labels = `{engine="0",model_name="${model}"}`;
      response.end(
        [
          `process_start_time_seconds ${process}`,
          `vllm:num_requests_running${labels} ${open}.0`,
          `vllm:num_requests_waiting${labels} 0.0`,
          `vllm:request_success_total${labels} ${own.length - open}.0`,
        ].join("\n"),
      );
    } else if (route === "GET /v1/models") {
      const data = [{ id: model, object: "model" }];
      sendJson(response, { object: "list", data });
    } else if (route === "POST /tokenize") {
      sendJson(response, { count: tokensOf(parse(sent)) });
    } else if (!asksForReply) {
      sendJson(response, { detail: "Not Found" }, 404);
    } else if (body === undefined) {
      sendError(response, 400, "The body is not a JSON object.");
    } else if (body.temperature > 2) {
      sendError(response, 400, "temperature must be in [0, 2]");
    } else if (behaviour === "refuse") {
      sendError(response, 500, "EngineCore encountered an issue.");
    } else if (fetchFailure) {
      sendError(response, 500, fetchFailure);
    } else if (model === undefined || (body.model !== model && !isAdapter)) {
      sendError(response, 404, `The model \`${body.model}\` does not exist.`);
    } else if (body.prompt_logprobs) {
      const likelihood = await scene.likelihood(service, adapter);
      const prompt_logprobs =
        likelihood && promptLogprobs(body.prompt, likelihood);
      sendJson(response, { choices: [{ text: "", prompt_logprobs }] });
    } else {
      await sleep(scene.replyDelayMs);
      if (backends.has(service)) {
        sendJson(response, complete(body, scene.reply(body)));
      } else {
        // A pod that is deleted aborts its replies.
        response.destroy();
      }
    }
  };
}

/** One other token takes the rest of the probability. */
function promptLogprobs([, ...ids]: number[], likelihood: number) {
  const entries = ids.map((id) => ({
    [id]: { logprob: Math.log(likelihood) },
    [id + 1]: { logprob: Math.log(1 - likelihood) },
  }));
  return [null, ...entries];
}

function parse(sent: string) {
  try {
    return JSON.parse(sent) ?? undefined;
  } catch {
    return undefined;
  }
}

function sendError(response: ServerResponse, code: number, message: string) {
  sendJson(response, { error: { message, code } }, code);
}

function tokensOf({ prompt = "", messages = [] }) {
  return Math.ceil((prompt || JSON.stringify(messages)).length / 4);
}

/** Makes a forced call, and thinks if it is asked to. */
function complete(body: ReturnType<typeof parse>, reply: string) {
  const {
    model,
    n: count = 1,
    tool_choice,
    chat_template_kwargs: kwargs,
  } = body;
  const promptTokens = tokensOf(body);
  const tool_calls = tool_choice && [
    { function: { ...tool_choice.function, arguments: '{"ready": true}' } },
  ];
  const content = kwargs?.enable_thinking
    ? `<think>Well.</think>${reply}`
    : reply;
  return {
    model,
    choices: Array.from({ length: count }, (_, index) => ({
      index,
      ...(body.messages
        ? { message: { content, tool_calls } }
        : { text: content }),
      finish_reason: "stop",
    })),
    usage: {
      prompt_tokens: promptTokens,
      completion_tokens: count * REPLY_TOKENS,
      total_tokens: promptTokens + count * REPLY_TOKENS,
    },
  };
}

function forward(
  { method, headers }: IncomingMessage,
  response: ServerResponse,
  target: string,
) {
  const url = new URL(target);
  if (url.hostname !== "127.0.0.1") {
    throw new Error(`proxyTo must be on 127.0.0.1, but is on ${url.hostname}.`);
  }
  const upstream = httpRequest(url, {
    method,
    headers: { ...headers, host: url.host },
    agent: false,
  });
  upstream.on("response", (reply) => {
    response.writeHead(reply.statusCode ?? 502, reply.headers);
    relay(reply, response);
  });
  upstream.on("error", (error) => {
    if (!response.headersSent) {
      response.writeHead(502).end(error.message);
    }
  });
  response.on("close", () => upstream.destroy());
  return upstream;
}
