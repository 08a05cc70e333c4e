// The gateway's routes.

import type {
  IncomingMessage,
  RequestListener,
  ServerResponse,
} from "node:http";
import { unescape } from "node:querystring";
import { pick } from "es-toolkit";
import { TrieRouter } from "hono/router/trie-router";
import { fieldOf } from "#base/documents/parse-json.ts";
import { explain } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Progress, Supervision } from "#base/progress.ts";
import { APIS } from "#serving/replies/request.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import type { Secrets } from "./http/access.ts";
import { BattleSeal } from "./battle-seal.ts";
import { BodyReader, validated } from "./http/body.ts";
import { Door, newAccount } from "./door.ts";
import {
  type Account,
  type Exchange,
  sendJson,
  writeEvent,
} from "./http/exchange.ts";
import { Handlers } from "./handlers.ts";
import { HttpError, isOpenAiPath, refusalOf } from "./http/http-error.ts";
import { Limits } from "./http/limits.ts";
import { Metrics } from "./models/metrics.ts";
import { describeModel, listModels } from "./model-list.ts";
import { askModel } from "./openai.ts";
import { HEADERS, pageFiles } from "./page-files.ts";
import { openApiDescription } from "./http/openapi.ts";
import { OPERATIONS, type Operation } from "./http/operations.ts";
import type { Replicas } from "./models/replicas.ts";
import { Replies } from "./models/replies.ts";
import { Router } from "./models/router.ts";
import { Services } from "./models/services.ts";
import type { StoreWatcher } from "./models/store-watcher.ts";
import type { UseNotes } from "./models/use-notes.ts";
import { Waker } from "./models/waker.ts";

const MODEL_ROUTES = [
  [OPERATIONS.createChatCompletion, "chat"],
  [OPERATIONS.createCompletion, "text"],
  [OPERATIONS.createResponse, "responses"],
  [OPERATIONS.createMessage, "messages"],
  [OPERATIONS.countTokens, "messages"],
] as const;

interface Route {
  /** The pattern, for the metrics. */
  label: string;
  handle: (
    request: IncomingMessage,
    response: ServerResponse,
    id: string,
  ) => unknown;
}

interface Dependencies {
  store: ObjectStore;
  watcher: StoreWatcher;
  useNotes: UseNotes;
  replicas: Replicas;
  settings: GatewaySettings;
  secrets: Secrets;
}

function toHttpError(error: unknown, progress: Progress): HttpError {
  if (error instanceof HttpError) {
    return error;
  }
  const { message, fix, log = "" } = explain(error);
  progress.note(`error: ${message} ${fix} ${log}`);
  return new HttpError(500, "Internal error.", "See the gateway's log.");
}

/** Until the first event, an error still gets its status. After that, it is the stream's last event. */
function sendError(
  response: ServerResponse,
  error: HttpError,
  path: string,
): void {
  const { status, body } = refusalOf(error, path);
  if (!response.headersSent) {
    response.setHeaders(new Map(Object.entries(error.details.headers ?? {})));
    sendJson(response, status, body);
  } else if (
    response.getHeader("content-type") === "text/event-stream" &&
    !response.writableNeedDrain
  ) {
    const hasNames =
      path === APIS.responses.path || path === APIS.messages.path;
    writeEvent(
      response,
      JSON.stringify(hasNames ? { type: "error", ...body } : body),
      hasNames ? "error" : undefined,
    );
    response.end();
  } else if (!response.writableEnded) {
    response.destroy();
  }
}

export function createApp(
  { store, watcher, useNotes, replicas, settings, secrets }: Dependencies,
  supervision: Supervision,
): RequestListener {
  const { progress } = supervision;
  const { catalog } = watcher;
  const seal = new BattleSeal(secrets.secret);
  const limits = new Limits(settings);
  const bodies = new BodyReader(settings);
  const metrics = new Metrics(watcher, limits, replicas);
  const door = new Door(secrets.token, { settings, watcher, limits, metrics });
  const services = new Services(settings.max_concurrent, catalog);
  const waker = new Waker(store, supervision);
  const replies = new Replies({ services, replicas, metrics, progress });
  const router = new Router({ watcher, waker, useNotes, metrics });
  const handlers = new Handlers(
    {
      store,
      watcher,
      seal,
      settings,
      metrics,
      services,
      replicas,
      replies,
      router,
      useNotes,
    },
    supervision,
  );

  const routes = new TrieRouter<Route>();
  function add(method: string, path: string, handle: Route["handle"]): void {
    // An id may hold slashes, as a name may.
    routes.add(method.toUpperCase(), path.replace("{id}", ":id{.+}"), {
      label: path.replace("{id}", ":id"),
      handle,
    });
  }

  /** A handler that returns undefined has answered by itself. */
  function addRoute<Body, Result>(
    operation: Operation<Body, Result>,
    handle: (
      request: { id: string; body: Body },
      exchange: Exchange,
    ) => NoInfer<Promise<Result> | Result>,
  ): void {
    const { method, path, body: schema, stream } = operation;
    add(method, path, async (request, response, id) => {
      const caller = door.admit(request, path);
      let streams = false;
      const run = async (account: Account): Promise<Result> => {
        const body = validated(
          schema,
          method === "post" ? await bodies.read(request, response) : undefined,
        );
        streams = isOpenAiPath(path)
          ? fieldOf(body, "stream") === true
          : stream !== undefined &&
            /[?&]stream=true(&|$)/.test(request.url ?? "");
        return limits.run(response, (signal, extend) =>
          handle(
            { id, body },
            { caller, account, response, signal, extend, streams },
          ),
        );
      };
      // The routes that can stream are those that ask a model.
      const result = await (stream
        ? door.charge(caller, response, run)
        : run(newAccount(caller.key)));
      if (result !== undefined && streams) {
        writeEvent(
          response,
          isOpenAiPath(path) ? "[DONE]" : JSON.stringify({ result }),
        );
        response.end();
      } else if (result !== undefined) {
        sendJson(response, 200, result);
      }
    });
  }

  addRoute(OPERATIONS.listModels, (_, { caller }) => ({
    object: "list" as const,
    data: listModels(catalog, caller),
  }));
  addRoute(OPERATIONS.retrieveModel, ({ id }, { caller }) =>
    describeModel(catalog, id, caller),
  );
  for (const [operation, api] of MODEL_ROUTES) {
    addRoute(operation, ({ body: request }, exchange) =>
      askModel(
        { router, replies },
        { api, path: operation.path, request },
        exchange,
      ),
    );
  }
  addRoute(OPERATIONS.models, (_, { caller }) => ({
    models: catalog
      .availableTo(caller)
      .map((model) => pick(model, ["id", "name", "type", "aliases"])),
    idle: catalog.idle
      .filter(({ name }) => caller.opens(name))
      .map(({ id, name, model_name = id }) => ({
        id,
        name: model_name,
        aliases: [name],
      })),
  }));
  addRoute(OPERATIONS.chat, ({ id, body }, exchange) =>
    handlers.chat(id, body, exchange),
  );
  addRoute(OPERATIONS.battle, ({ body }, exchange) =>
    handlers.battle(body, exchange),
  );
  addRoute(OPERATIONS.vote, ({ id, body }) => handlers.vote(id, body.winner));
  addRoute(OPERATIONS.leaderboard, (_, { caller }) => {
    const { value } = watcher.leaderboard;
    if (value === undefined) {
      throw new HttpError(
        404,
        "There is no leaderboard yet.",
        "Wait for the leaderboard job to run.",
      );
    }
    const opens = (id: string | null): boolean =>
      catalog.opens(caller, id ?? "");
    return {
      ...value,
      anchor: opens(value.anchor) ? value.anchor : null,
      rows: value.rows.filter(({ submission_id }) => opens(submission_id)),
    };
  });

  add("get", "/health", (_, response) =>
    sendJson(response, 200, { status: "alive" }),
  );
  add("get", "/ready", (_, response) => {
    if (!catalog.isReady) {
      throw new HttpError(
        503,
        "The gateway has not yet loaded the routing snapshot or the models' tokenizers.",
        "If this lasts, see the gateway's log.",
      );
    }
    sendJson(response, 200, { status: "ready" });
  });
  add("get", "/metrics", async (request, response) => {
    door.admitOperator(request);
    const { type, text } = await metrics.scrape();
    response.setHeader("content-type", type).end(text);
  });
  const description = openApiDescription();
  add("get", "/openapi.json", (_, response) =>
    sendJson(response, 200, description),
  );
  for (const { path, type, text } of pageFiles()) {
    add("get", path, (_, response) =>
      response.setHeader("content-type", type).end(text),
    );
  }

  async function serve(
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const start = performance.now();
    const [path = ""] = (request.url ?? "").split("?", 1);
    const method = request.method === "HEAD" ? "GET" : (request.method ?? "");
    const [route, { id = "" } = {}] = routes.match(method, path)[0][0] ?? [];
    for (const [name, value] of HEADERS) {
      response.setHeader(name, value);
    }
    try {
      if (route === undefined) {
        throw new HttpError(
          404,
          "There is no such route.",
          "See /openapi.json.",
        );
      }
      await route.handle(request, response, unescape(String(id)));
    } catch (error) {
      sendError(response, toHttpError(error, progress), path);
    }
    const labels = { route: route?.label ?? "/*", status: response.statusCode };
    metrics.requests.observe(labels, (performance.now() - start) / 1000);
  }
  return (request, response) => void serve(request, response);
}
