// The gateway's routes.

import { readFileSync } from "node:fs";
import type { HttpBindings } from "@hono/node-server";
import { Hono, type Context } from "hono";
import { routePath } from "hono/route";
import { assetPath } from "#base/assets.ts";
import { explain } from "#base/errors.ts";
import type { ObjectStore } from "#base/object-store.ts";
import type { Progress, Supervision } from "#base/progress.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { doorkeeper, type Secrets } from "./access.ts";
import { ballotBox } from "./ballot-box.ts";
import { BattleSeal } from "./battle-seal.ts";
import { Conversations } from "./conversations.ts";
import type { Directory } from "./directory.ts";
import { Limits } from "./limits.ts";
import { createMetrics } from "./metrics.ts";
import { openApiDescription } from "./openapi.ts";
import { OPERATIONS, type Operation, type RefusalBody } from "./operations.ts";
import { Refusal } from "./refusal.ts";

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

type Environment = { Bindings: HttpBindings };

interface Parts {
  store: ObjectStore;
  directory: Directory;
  settings: GatewaySettings;
  secrets: Secrets;
}

function refusalOf(error: unknown, progress: Progress): Refusal {
  if (error instanceof Refusal) {
    return error;
  }
  const { message, fix, log = "" } = explain(error);
  progress.note(`error: ${message} ${fix} ${log}`);
  return new Refusal(500, "The gateway has failed.", "Its log has the cause.");
}

function refuse(
  context: Context<Environment>,
  { status, message, fix, headers }: Refusal,
): Response {
  const body: RefusalBody = { error: { message, fix } };
  return context.json(body, status, headers);
}

export function createApp(
  { store, directory, settings, secrets }: Parts,
  supervision: Supervision,
): Hono<Environment> {
  const { progress } = supervision;
  const { catalog } = directory;
  const admit = doorkeeper(secrets.token);
  const seal = new BattleSeal(secrets.secret);
  const limits = new Limits(settings);
  const metrics = createMetrics(directory, limits);
  const conversations = new Conversations({
    directory,
    seal,
    settings,
    metrics,
    progress,
  });
  const vote = ballotBox({ store, seal, catalog, metrics }, supervision);

  const app = new Hono<Environment>();
  app.use(async (context, next) => {
    const stop = metrics.requests.startTimer();
    for (const [name, value] of HEADERS) {
      context.env.outgoing.setHeader(name, value);
    }
    await next();
    stop({ route: routePath(context, -1), status: context.res.status });
  });
  app.onError((error, context) => refuse(context, refusalOf(error, progress)));
  app.notFound((context) =>
    refuse(
      context,
      new Refusal(404, "There is no such route.", "See /openapi.json."),
    ),
  );

  function offer<Body, Result>(
    { method, path, body: schema }: Operation<Body, Result>,
    handle: (request: {
      id: string;
      body: Body;
      signal: AbortSignal;
    }) => NoInfer<Promise<Result> | Result>,
  ): void {
    app.on(method, path.replace("{id}", ":id"), async (context) => {
      const { incoming, outgoing } = context.env;
      // Strangers come first, so that they cannot use up the share of those behind the same address.
      admit(incoming.headers);
      limits.countRequest(incoming);
      const body =
        method === "post"
          ? await limits.readBody(incoming, schema)
          : schema.parse(undefined);
      const id = context.req.param("id") ?? "";
      const result = await limits.run(outgoing, (signal) =>
        handle({ id, body, signal }),
      );
      return context.body(JSON.stringify(result), 200, {
        "content-type": "application/json",
      });
    });
  }

  offer(OPERATIONS.models, () => ({
    models: [...catalog.offers.values()].map(({ id, name, type }) => ({
      id,
      name,
      type,
    })),
  }));
  offer(OPERATIONS.chat, ({ id, body, signal }) =>
    conversations.chat(id, body, signal),
  );
  offer(OPERATIONS.battle, ({ body, signal }) =>
    conversations.battle(body, signal),
  );
  offer(OPERATIONS.vote, ({ id, body }) => vote(id, body.winner));
  offer(OPERATIONS.leaderboard, () => {
    const { value } = directory.leaderboard;
    if (value === undefined) {
      throw new Refusal(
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
      throw new Refusal(
        503,
        "The routing snapshot or its tokenizers have not been read.",
        "If this lasts, see the gateway's log.",
      );
    }
    return context.json({ status: "ready" });
  });
  app.get("/metrics", async (context) => {
    admit(context.env.incoming.headers);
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
