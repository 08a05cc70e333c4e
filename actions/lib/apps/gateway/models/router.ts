// Sends a question to whichever version an id or a name means now.

import { setTimeout as sleep } from "node:timers/promises";
import type { Route } from "#pipeline/arena/leaderboard/routing.ts";
import { HttpError, notYet } from "../http/http-error.ts";
import { drawMember } from "./matchmaking.ts";
import type { Metrics } from "./metrics.ts";
import type { Answers, Listener, Question, Replies } from "./replies.ts";
import type { StoreWatcher } from "./store-watcher.ts";
import type { Waker } from "./waker.ts";

const ROUTING_WAIT_MS = 2000;

interface Dependencies {
  watcher: StoreWatcher;
  waker: Waker;
  replies: Replies;
  metrics: Metrics;
}

export class Router {
  readonly #deps: Dependencies;

  constructor(deps: Dependencies) {
    this.#deps = deps;
  }

  /** If the version fails before its first word because it has stopped, this asks whatever the name then means. */
  async ask(
    model: string,
    questionFor: (route: Route) => Question,
    listener: Listener,
  ): Promise<Answers> {
    const { watcher, waker, replies, metrics } = this.#deps;
    const { catalog } = watcher;
    const idle = catalog.idleNamed(model);
    if (idle) {
      throw await waker.wake(idle);
    }
    const version = drawMember(catalog.resolve(model).members);
    if (version === undefined) {
      throw notYet(model, "Its next version is starting. Try again.");
    }
    try {
      const answers = await replies.fromVersion(
        version,
        questionFor(version.route),
        listener,
      );
      answers.forEach(({ pick }) => metrics.replies.inc({ pick: pick.by }));
      return answers;
    } catch (error) {
      if (
        !(error instanceof HttpError) ||
        error.status !== 502 ||
        listener.stream?.hasBegun()
      ) {
        throw error;
      }
      await Promise.race([
        watcher.refresh(),
        sleep(ROUTING_WAIT_MS, undefined, { ref: false }),
      ]);
      const isStillRouted =
        !catalog.idleNamed(model) &&
        catalog
          .resolve(model)
          .members.some(
            ({ id, service }) =>
              id === version.id && service === version.service,
          );
      if (isStillRouted) {
        throw error;
      }
      return this.ask(model, questionFor, listener);
    }
  }
}
