// The gateway's routes.

import { readFileSync } from "node:fs";
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { pick } from "es-toolkit";
import { Hono } from "hono";
import { routePath } from "hono/route";
import { assetPath } from "#base/assets.ts";
import { explain } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Progress, Supervision } from "#base/progress.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { authorize, type Secrets } from "./http/access.ts";
import { BattleSeal } from "./battle-seal.ts";
import { BodyReader } from "./http/body-reader.ts";
import { type Exchange, endEvents, eventsTo } from "./http/events.ts";
import { Handlers } from "./handlers.ts";
import { HttpError, isOpenAiPath, refusalOf } from "./http/http-error.ts";
import { Limits } from "./http/limits.ts";
import { createMetrics } from "./models/metrics.ts";
import {
  completeChat,
  completeText,
  describeModel,
  listModels,
} from "./openai.ts";
import { openApiDescription } from "./http/openapi.ts";
import { OPERATIONS, type Operation } from "./http/operations.ts";
import { Replies } from "./models/replies.ts";
import { Router } from "./models/router.ts";
import { Services } from "./models/services.ts";
import type { StoreWatcher } from "./models/store-watcher.ts";
import { Waker } from "./models/waker.ts";

const PAGE_FILES = [
  ["/", "gateway.html", "text/html"],
  ["/gateway.css", "gateway.css", "text/css"],
  ["/gateway.js", "gateway-page.js", "text/javascript"],
] as const;

const HEADERS = Object.entries({
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join("; "),
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
});

/** Lets a path's parameter hold slashes, as a name may. */
const ANY_TEXT = "{.+}";

type Environment = { Bindings: HttpBindings };

interface Dependencies {
  store: ObjectStore;
  watcher: StoreWatcher;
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

export function createApp(
  { store, watcher, settings, secrets }: Dependencies,
  supervision: Supervision,
): Hono<Environment> {
  const { progress } = supervision;
  const { catalog } = watcher;
  const seal = new BattleSeal(secrets.secret);
  const limits = new Limits(settings);
  const bodies = new BodyReader(settings.max_body_kib);
  const metrics = createMetrics(watcher, limits);
  const services = new Services(settings.max_concurrent, catalog);
  const waker = new Waker(store, supervision);
  const replies = new Replies({ services, metrics, progress });
  const router = new Router({ watcher, waker, replies, metrics });
  const handlers = new Handlers(
    { store, watcher, seal, settings, metrics, services, replies, router },
    supervision,
  );

  const app = new Hono<Environment>();
  app.use(async (context, next) => {
    const stop = metrics.requests.startTimer();
    for (const [name, value] of HEADERS) {
      context.env.outgoing.setHeader(name, value);
    }
    await next();
    stop({
      route: routePath(context, -1).replace(ANY_TEXT, ""),
      status: context.res.status,
    });
  });
  app.onError((thrown, context) => {
    const error = toHttpError(thrown, progress);
    const { status, body } = refusalOf(error, context.req.path);
    return Response.json(body, { status, headers: error.details.headers });
  });
  app.notFound(() => {
    throw new HttpError(404, "There is no such route.", "See /openapi.json.");
  });

  function addRoute<Body, Result>(
    operation: Operation<Body, Result>,
    handle: (
      request: { id: string; body: Body },
      exchange: Exchange<object>,
    ) => NoInfer<Promise<Result> | Result>,
    isStreamed?: (body: Body) => boolean,
  ): void {
    const { method, path, body: schema, stream } = operation;
    app.on(method, path.replace("{id}", `:id${ANY_TEXT}`), async (context) => {
      const { incoming, outgoing } = context.env;
      // Authorize first, so that requests without the token do not use up the rate limit of users at the same address.
      authorize(incoming.headers, secrets.token);
      limits.countRequest(incoming);
      const body =
        method === "post"
          ? await bodies.read(incoming, operation)
          : schema.parse(undefined);
      const id = context.req.param("id") ?? "";
      const streams =
        isStreamed?.(body) ??
        (stream !== undefined && context.req.query("stream") === "true");
      const result: Promise<unknown> = limits.run(outgoing, (signal, extend) =>
        handle(
          { id, body },
          { signal, events: streams ? eventsTo(outgoing, extend) : undefined },
        ),
      );
      if (!streams) {
        return context.json(await result);
      }
      const lastEvent = await result.then(
        (value) =>
          isOpenAiPath(path) ? "[DONE]" : JSON.stringify({ result: value }),
        (error: unknown) => {
          // Until the first event, an error still gets its status.
          if (!outgoing.headersSent) {
            throw error;
          }
          return JSON.stringify(
            refusalOf(toHttpError(error, progress), path).body,
          );
        },
      );
      endEvents(outgoing, lastEvent);
      return RESPONSE_ALREADY_SENT;
    });
  }

  addRoute(OPERATIONS.listModels, () => ({
    object: "list" as const,
    data: listModels(catalog),
  }));
  addRoute(OPERATIONS.retrieveModel, ({ id }) => describeModel(catalog, id));
  addRoute(
    OPERATIONS.createChatCompletion,
    ({ body }, exchange) => completeChat(router, body, exchange),
    ({ stream }) => stream === true,
  );
  addRoute(
    OPERATIONS.createCompletion,
    ({ body }, exchange) => completeText(router, body, exchange),
    ({ stream }) => stream === true,
  );
  addRoute(OPERATIONS.models, () => ({
    models: catalog.available.map((model) =>
      pick(model, ["id", "name", "type", "aliases"]),
    ),
  }));
  addRoute(OPERATIONS.chat, ({ id, body }, exchange) =>
    handlers.chat(id, body, exchange),
  );
  addRoute(OPERATIONS.battle, ({ body }, exchange) =>
    handlers.battle(body, exchange),
  );
  addRoute(OPERATIONS.vote, ({ id, body }) => handlers.vote(id, body.winner));
  addRoute(OPERATIONS.leaderboard, () => {
    const { value } = watcher.leaderboard;
    if (value === undefined) {
      throw new HttpError(
        404,
        "There is no leaderboard yet.",
        "Wait for the leaderboard job to run.",
      );
    }
    return value;
  });

  app.get("/health", (context) => context.json({ status: "alive" }));
  app.get("/ready", (context) => {
    if (!catalog.isReady) {
      throw new HttpError(
        503,
        "The gateway has not yet loaded the routing snapshot or the models' tokenizers.",
        "If this lasts, see the gateway's log.",
      );
    }
    return context.json({ status: "ready" });
  });
  app.get("/metrics", async (context) => {
    authorize(context.env.incoming.headers, secrets.token);
    const { registry } = metrics;
    return context.body(await registry.metrics(), 200, {
      "content-type": registry.contentType,
    });
  });
  const description = openApiDescription();
  app.get("/openapi.json", (context) => context.json(description));
  for (const [path, file, type] of PAGE_FILES) {
    const text = readFileSync(assetPath(file), "utf8");
    app.get(path, (context) =>
      context.body(text, 200, { "content-type": `${type}; charset=utf-8` }),
    );
  }
  return app;
}
