// Keeps track of the gateway and its models.

import { UNREACHABLE, call, messageOf, statusOf } from "./client.ts";
import type { Talk } from "./conversations.ts";
import { type Named, labelOf } from "./elements.ts";

export interface Connection {
  state:
    "unknown" | "ready" | "starting" | "unreachable" | "signed out" | "refused";
  /** Why the last check failed. */
  cause?: string;
  /** As they were last listed. */
  models: Named[];
  idle: Named[];
}

const STATES: Record<number, Connection["state"]> = {
  [UNREACHABLE]: "unreachable",
  401: "signed out",
  503: "starting",
};

export const connection: Connection = {
  state: "unknown",
  models: [],
  idle: [],
};

export async function checkConnection(): Promise<void> {
  try {
    const listed = await call<"models">("models");
    if (listed.models.length === 0) {
      await call("ready");
    }
    Object.assign(connection, listed, { state: "ready" });
  } catch (error) {
    connection.state = STATES[statusOf(error)] ?? "refused";
    connection.cause = messageOf(error);
  }
}

export function listedModels(): Named[] {
  return [...connection.models, ...connection.idle];
}

/** The model that was chosen, or else the next version under its name, or else any. */
export function modelFor({
  model: chosen,
}: Pick<Talk, "model">): Named | undefined {
  const models = listedModels();
  return (
    models.find(({ id }) => id === chosen?.id) ??
    models.find(({ aliases }) =>
      aliases?.some((name) => chosen?.aliases?.includes(name)),
    ) ??
    models[0]
  );
}

/** What stands in the way of a view, in the user's words. Empty if nothing does. */
export function noticeFor(view: string, talk: Talk): string {
  const { state, cause = "", models, idle } = connection;
  const model = modelFor(talk);
  if (state === "unreachable") {
    return "The gateway cannot be reached. It may be restarting. This page keeps trying, and your text is safe.";
  }
  if (state === "starting") {
    return "The gateway is starting. This page carries on when it is ready.";
  }
  if (state !== "ready" || view === "#leaderboard") {
    return state === "refused" ? cause : "";
  }
  if (model === undefined) {
    return "No model is deployed. This page carries on when one is.";
  }
  if (view === "#battle") {
    const advice =
      idle.length > 0
        ? "Under Chat, a message wakes an idle one."
        : "You can talk to it under Chat.";
    return models.length < 2
      ? `A battle needs two models, and ${models.length > 0 ? "only one" : "none"} is running. ${advice}`
      : "";
  }
  if (talk.model && talk.model.id !== model.id) {
    return `${labelOf(talk.model)} is no longer deployed. Your next message goes to ${labelOf(model)}.`;
  }
  return idle.includes(model)
    ? `${labelOf(model)} is idle. A message wakes it, and this notice goes once it is running.`
    : "";
}
