// Answers the routes under /v1 that ask a model.

import type { Json } from "#base/documents/parse-json.ts";
import { TransientError } from "#base/errors.ts";
import type { Refusal } from "#serving/replies/refusal.ts";
import {
  APIS,
  type Api,
  isProse,
  withDefaults,
} from "#serving/replies/request.ts";
import { cleaned, obstacleOf } from "./admission.ts";
import { type Exchange, withSalt } from "./http/exchange.ts";
import { invalid } from "./http/http-error.ts";
import type { ModelRequest } from "./http/openai-requests.ts";
import { type Replies, noteCut, patiently } from "./models/replies.ts";
import type { Router } from "./models/router.ts";
import type { Version } from "./models/version.ts";
import { relay } from "./relay.ts";
import { writeReply } from "./written-reply.ts";

export interface OpenAiCall {
  api: Api;
  /** The route's path, which is the engine's too. */
  path: string;
  request: ModelRequest;
}

/** In two of its APIs, vLLM breaks off a stream whose schema is bad without saying why. The same request for one token, not streamed, does say. */
async function findRefusal(
  { replier }: Version,
  api: Api,
  given: Json,
  { signal }: Exchange,
): Promise<Refusal | undefined> {
  const body = { ...given, [APIS[api].limit]: 1 };
  return (await replier.draw({ api, body, cut: 0 }, patiently(signal))).refusal;
}

async function passOn(
  version: Version,
  { api, path }: OpenAiCall,
  given: Json,
  exchange: Exchange,
): Promise<undefined> {
  const { response, signal, streams } = exchange;
  const { body, cut } =
    path === APIS[api].path
      ? await version.replier.requests.ofRequest(api, given, patiently(signal))
      : { body: withDefaults(version.route, api, given), cut: 0 };
  noteCut(response, cut);
  try {
    await relay(version, { path, body }, exchange);
  } catch (error) {
    const isUnexplained =
      error instanceof TransientError &&
      streams &&
      !response.headersSent &&
      api !== "chat" &&
      api !== "text" &&
      !isProse(body);
    throw (
      (isUnexplained && (await findRefusal(version, api, body, exchange))) ||
      error
    );
  }
  return undefined;
}

/** Undefined if the engine's own answer has been sent. */
export function askModel(
  { router, replies }: { router: Router; replies: Replies },
  call: OpenAiCall,
  exchange: Exchange,
): Promise<object | undefined> {
  const { api, path, request } = call;
  const body = cleaned(request);
  return router.ask(request, exchange, (version) => {
    const obstacle = obstacleOf(version.route, api, body);
    if (obstacle === undefined) {
      return replies.passed(version, body, exchange, (replica) =>
        passOn(replica, call, withSalt(body, exchange.caller), exchange),
      );
    }
    if (api !== "chat" && api !== "text") {
      const fix = obstacle.fix.replace("Leave it out", `Use ${APIS.chat.path}`);
      throw invalid("model", `${obstacle.cause}, which rules out ${path}`, fix);
    }
    return writeReply(
      replies,
      version,
      { isChat: api === "chat", body, obstacle },
      exchange,
    );
  });
}
