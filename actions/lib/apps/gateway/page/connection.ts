// Keeps track of the gateway and its models.

import type { ResultOf } from "../http/operations.ts";
import { UNREACHABLE, call, statusOf } from "./client.ts";
import type { Talk } from "./conversations.ts";
import { labelOf } from "./elements.ts";

type Model = ResultOf<"models">["models"][number];

export interface Connection {
  state: "unknown" | "ready" | "starting" | "unreachable" | "signed out";
  /** As they were last listed. */
  models: Model[];
}

export const connection: Connection = { state: "unknown", models: [] };

async function check(): Promise<Partial<Connection>> {
  try {
    const { models } = await call<"models">("models");
    if (models.length === 0) {
      await call("ready");
    }
    return { state: "ready", models };
  } catch (error) {
    const states: Record<number, Connection["state"]> = {
      [UNREACHABLE]: "unreachable",
      401: "signed out",
      503: "starting",
    };
    return { state: states[statusOf(error)] ?? "ready" };
  }
}

export async function checkConnection(): Promise<void> {
  Object.assign(connection, await check());
}

/** The model that was chosen, or else the next version under its name, or else any. */
export function modelFor({ model: chosen }: Talk): Model | undefined {
  const { models } = connection;
  return (
    models.find(({ id }) => id === chosen?.id) ??
    models.find(({ aliases }) =>
      aliases.some((name) => chosen?.aliases.includes(name)),
    ) ??
    models[0]
  );
}

/** What stands in the way of a view, in the user's words. Empty if nothing does. */
export function noticeFor(view: string, talk: Talk): string {
  const { state, models } = connection;
  const model = modelFor(talk);
  if (state === "unreachable") {
    return "The gateway cannot be reached. It may be restarting. This page keeps trying, and your text is safe.";
  }
  if (state === "starting") {
    return "The gateway is starting. This page carries on when it is ready.";
  }
  if (state !== "ready" || view === "#leaderboard") {
    return "";
  }
  if (model === undefined) {
    return "No model is deployed. This page carries on when one is.";
  }
  if (view === "#battle") {
    return models.length < 2
      ? "A battle needs two models, and only one is deployed. You can talk to it under Chat."
      : "";
  }
  return talk.model && talk.model.id !== model.id
    ? `${labelOf(talk.model)} is no longer deployed. Your next message goes to ${labelOf(model)}.`
    : "";
}
