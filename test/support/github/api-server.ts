import type { IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { sendJson, serve } from "../http.ts";
import { checkAgainstOpenApi } from "./openapi.ts";
import { Refusal, Violation, type Call, type Route } from "./route.ts";
import { allows, REPOSITORY, type State, type Token } from "./state.ts";

const DEFAULT_PAGE_SIZE = 30;
const MAX_PAGE_SIZE = 100;
const RETRY_AFTER_SECONDS = 1;
const WRITES_A_MINUTE = 80;
/** Node's timers may fire a little early. */
const TIMER_SLACK_MS = 5;
const SECONDARY_LIMIT =
  "You have exceeded a secondary rate limit and have been temporarily blocked from content creation. Please retry your request again later.";

/** Serves the routes, with what they have in common: tokens, faults, paging and errors. */
export function startApiServer(state: State, routes: Route[]) {
  const authenticate = (authorization = "") => {
    const secret = /^(?:token|bearer) (\S+)$/i.exec(authorization)?.[1] ?? "";
    const token = state.tokens.get(secret);
    if (token === undefined) {
      throw new Refusal(401, "Bad credentials");
    }
    return token;
  };

  /** GitHub takes 80 writes a minute. Here the rest of that minute passes in RETRY_AFTER_SECONDS. */
  let writes: number[] = [];
  const isOverWriteLimit = () => {
    const now = performance.now();
    writes = [...writes.filter((at) => at > now - 60_000), now];
    return writes.length > WRITES_A_MINUTE && writes.splice(0).length > 0;
  };

  const injectFaults = (token: Token, route: Route) => {
    const headers = { "retry-after": String(RETRY_AFTER_SECONDS) };
    if (performance.now() < token.limitedUntil - TIMER_SLACK_MS) {
      const message = `${SECONDARY_LIMIT} This call did not wait for retry-after.`;
      throw new Violation(403, message, headers);
    }
    if (state.takeFault("spentLimits")) {
      const reset = String(Math.ceil(Date.now() / 1000) + 3600);
      throw new Refusal(403, "API rate limit exceeded for installation.", {
        "x-ratelimit-remaining": "0",
        "x-ratelimit-reset": reset,
      });
    }
    if (state.takeFault("serverErrors")) {
      throw new Refusal(502, "Server Error");
    }
    if (
      route.method !== "GET" &&
      (isOverWriteLimit() || state.takeFault("secondaryLimits"))
    ) {
      token.limitedUntil = performance.now() + RETRY_AFTER_SECONDS * 1000;
      throw new Refusal(403, SECONDARY_LIMIT, headers);
    }
  };

  const answer = (request: IncomingMessage, url: URL, bytes: Buffer) => {
    const { route, repository, parameter, second } = findRoute(
      routes,
      request.method,
      url,
    );
    const token = authenticate(request.headers.authorization);
    injectFaults(token, route);
    const needs: Call["needs"] = (access, ...scopes) => {
      if (!scopes.some((scope) => allows(token, scope, access))) {
        throw new Refusal(403, "Resource not accessible by integration");
      }
    };
    const call = { parameter, query: url.searchParams, body: parseJson(bytes) };
    const value = route.handle({ ...call, repository, second, needs });
    const usual = route.status ?? (route.method === "POST" ? 201 : 200);
    const status = value === undefined ? 204 : usual;
    state.violations.push(
      ...checkAgainstOpenApi(route, call, { status, value }),
    );
    if (route.method === "POST" && state.takeFault("lostReplies")) {
      throw new Refusal(502, "Server Error");
    }
    return { status, value };
  };

  return serve(async (request, response) => {
    const { method = "", headers } = request;
    const url = new URL(`http://${headers.host}${request.url}`);
    const bytes = await buffer(request).catch(() => undefined);
    if (bytes === undefined) {
      // The client was killed mid-request.
      return;
    }
    state.requests.push({ method, path: url.pathname });
    try {
      const { status, value } = answer(request, url, bytes);
      if (Array.isArray(value)) {
        sendPage(response, url, value);
      } else if (value === undefined) {
        response.writeHead(status).end();
      } else {
        sendJson(response, value, status);
      }
    } catch (error) {
      const refusal =
        error instanceof Refusal ? error : new Violation(500, String(error));
      const { status, message } = refusal;
      if (refusal instanceof Violation) {
        state.violations.push(`${method} ${url.pathname}: ${message}`);
      }
      for (const [name, value] of Object.entries(refusal.headers)) {
        response.setHeader(name, value);
      }
      sendJson(response, { message, status: String(status) }, status);
    }
  });
}

function findRoute(routes: Route[], method: string | undefined, url: URL) {
  for (const route of routes.filter((each) => each.method === method)) {
    const pattern = route.path.replaceAll(/\{\w+\}/g, "([^/]+)");
    const match = new RegExp(
      `^/repos/(${route.isOfAnyRepository ? "[^/]+/[^/]+" : REPOSITORY})${pattern && "/"}${pattern}$`,
    ).exec(url.pathname);
    if (match) {
      const known = ["page", "per_page", ...(route.filters ?? [])];
      for (const name of url.searchParams.keys()) {
        if (!known.includes(name)) {
          throw new Violation(422, `The fake has no filter named ${name}`);
        }
      }
      const [repository = "", parameter = "", second] = match
        .slice(1)
        .map(decodeURIComponent);
      return { route, repository, parameter, second };
    }
  }
  throw new Violation(404, "Not Found: no such route");
}

function parseJson(bytes: Buffer): unknown {
  if (bytes.length === 0) {
    return undefined;
  }
  try {
    const text = new TextDecoder("utf8", { fatal: true }).decode(bytes);
    return JSON.parse(text, (key, value) => {
      if (typeof value === "string" && /\p{Surrogate}/u.test(value)) {
        throw new Violation(422, `${key} holds a lone surrogate`);
      }
      return value;
    });
  } catch (error) {
    throw error instanceof Violation
      ? error
      : new Violation(400, "Problems parsing JSON");
  }
}

function sendPage(response: ServerResponse, url: URL, items: unknown[]) {
  const readCount = (name: string, fallback: number) => {
    const count = Number.parseInt(url.searchParams.get(name) ?? "");
    return count > 0 ? count : fallback;
  };
  const size = Math.min(
    readCount("per_page", DEFAULT_PAGE_SIZE),
    MAX_PAGE_SIZE,
  );
  const page = readCount("page", 1);
  const last = Math.ceil(items.length / size);
  const links = Object.entries({
    ...(page > 1 && { prev: page - 1, first: 1 }),
    ...(page < last && { next: page + 1, last }),
  }).map(([relation, number]) => {
    const target = new URL(url);
    target.searchParams.set("page", String(number));
    return `<${target.href}>; rel="${relation}"`;
  });
  if (links.length > 0) {
    response.setHeader("link", links.join(", "));
  }
  sendJson(response, items.slice((page - 1) * size, page * size));
}
