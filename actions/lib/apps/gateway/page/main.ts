// Switches the views, and binds the page's controls.

import { boardOf } from "./board.ts";
import { ApiError, call, hasToken, saveToken } from "./client.ts";
import { byId } from "./elements.ts";
import { restart, send, vote } from "./talk.ts";

const login = byId("login", HTMLFormElement);
const token = byId("token", HTMLInputElement);
const talk = byId("talk", HTMLElement);
const board = byId("board", HTMLElement);
const model = byId("model", HTMLSelectElement);
const composer = byId("composer", HTMLFormElement);
const status = byId("status", HTMLElement);
const problem = byId("problem", HTMLElement);

function currentView(): string {
  return ["#chat", "#leaderboard"].includes(location.hash)
    ? location.hash
    : "#battle";
}

async function withErrorDisplay(
  work: () => Promise<void> | void,
): Promise<void> {
  problem.textContent = "";
  try {
    await work();
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) {
      login.hidden = false;
      talk.hidden = true;
      board.hidden = true;
      problem.textContent = hasToken()
        ? "That token is wrong. Ask whoever runs the gateway."
        : "";
      token.focus();
    } else {
      problem.textContent =
        error instanceof Error ? error.message : String(error);
      problem.scrollIntoView({ block: "nearest" });
    }
  }
}

/** Allows one change to the conversation at a time. Buttons stay enabled, because disabling one loses keyboard focus. */
async function change(
  label: string,
  work: () => Promise<void> | void,
): Promise<void> {
  if (talk.ariaBusy === "true") {
    return;
  }
  talk.ariaBusy = "true";
  status.textContent = label;
  await withErrorDisplay(work);
  talk.ariaBusy = "false";
  status.textContent = "";
}

async function listModels(): Promise<void> {
  const { models } = await call<"models">("models");
  const chosen = model.value;
  const options = models.map(({ id, name }) => {
    const label = name === id ? id : `${name} (${id})`;
    return new Option(label, id, false, id === chosen);
  });
  model.replaceChildren(...options);
  if (models.length === 0) {
    throw new Error(
      "No model is deployed yet. Merge a submission, then reload.",
    );
  }
}

async function showView(): Promise<void> {
  const view = currentView();
  for (const link of document.querySelectorAll("a")) {
    link.ariaCurrent = link.hash === view ? "page" : null;
  }
  login.hidden = true;
  board.hidden = view !== "#leaderboard";
  talk.hidden = view === "#leaderboard";
  byId("choice", HTMLElement).hidden = view !== "#chat";
  byId("rules", HTMLElement).hidden = view !== "#battle";
  if (view === "#leaderboard") {
    board.replaceChildren(...boardOf(await call<"leaderboard">("leaderboard")));
  } else {
    await listModels();
  }
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  saveToken(token.value);
  login.reset();
  void withErrorDisplay(async () => {
    await showView();
    (talk.hidden ? board : byId("message", HTMLElement)).focus();
  });
});
composer.addEventListener("submit", (event) => {
  event.preventDefault();
  void change("Waiting for the reply…", () =>
    send(currentView() === "#chat" ? model.value : undefined),
  );
});
byId("message", HTMLElement).addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    composer.requestSubmit();
  }
});
for (const button of byId("ballot", HTMLElement).querySelectorAll("button")) {
  button.addEventListener(
    "click",
    () => void change("Storing your vote…", () => vote(button.value)),
  );
}
byId("restart", HTMLElement).addEventListener(
  "click",
  () => void change("", restart),
);
addEventListener("hashchange", () => void withErrorDisplay(showView));
void withErrorDisplay(showView);
