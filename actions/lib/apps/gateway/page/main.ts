// Switches the views, signs in, and polls the gateway.

import { boardOf } from "./board.ts";
import { call, hasToken, saveToken, statusOf } from "./client.ts";
import { checkConnection, connection, noticeFor } from "./connection.ts";
import { current } from "./conversations.ts";
import { byId, setText } from "./elements.ts";
import { bindTalk, problems } from "./talk.ts";

const POLL_MS = { calm: 10_000, troubled: 1500 };

const login = byId("login", HTMLFormElement);
const token = byId("token", HTMLInputElement);
const talk = byId("talk", HTMLElement);
const board = byId("board", HTMLElement);
const drawTalk = bindTalk({
  isChat: () => currentView() === "#chat",
  draw,
  refresh,
});
let timer: ReturnType<typeof setTimeout> | undefined;
let drawnBoard = "";

function currentView(): string {
  return ["#chat", "#leaderboard"].includes(location.hash)
    ? location.hash
    : "#battle";
}

function draw(): void {
  const view = currentView();
  for (const link of document.querySelectorAll<HTMLAnchorElement>("nav a")) {
    link.ariaCurrent = link.hash === view ? "page" : null;
  }
  for (const element of document.querySelectorAll<HTMLElement>("[data-view]")) {
    element.hidden = element.dataset["view"] !== view;
  }
  login.hidden = connection.state !== "signed out";
  board.hidden = !login.hidden || view !== "#leaderboard";
  talk.hidden = !login.hidden || !board.hidden;
  setText(
    "login-help",
    hasToken()
      ? "That token is wrong. Ask whoever runs the gateway."
      : "Whoever runs the gateway has the token.",
  );
  setText("notice", noticeFor(view, current()));
  drawTalk();
}

/** Keeps the last leaderboard if the gateway does not answer. */
async function refreshBoard(): Promise<void> {
  const leaderboard = await call<"leaderboard">("leaderboard").catch(
    (error: unknown) => (statusOf(error) === 404 ? null : undefined),
  );
  if (leaderboard !== undefined && JSON.stringify(leaderboard) !== drawnBoard) {
    drawnBoard = JSON.stringify(leaderboard);
    board.replaceChildren(boardOf(leaderboard));
  }
}

function isCalm(): boolean {
  return noticeFor(currentView(), current()) === "";
}

async function refresh(): Promise<void> {
  const before = connection.state;
  const wasCalm = isCalm();
  await Promise.all([
    checkConnection(),
    currentView() === "#leaderboard" && refreshBoard(),
  ]);
  const { state } = connection;
  if (isCalm() && !wasCalm) {
    problems.clear();
  }
  draw();
  if (state !== before && [state, before].includes("signed out")) {
    (login.hidden
      ? byId(talk.hidden ? "board" : "message", HTMLElement)
      : token
    ).focus();
  }
  clearTimeout(timer);
  timer = setTimeout(
    () => void refresh(),
    POLL_MS[
      isCalm() || document.hidden || state === "refused" ? "calm" : "troubled"
    ],
  );
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  saveToken(token.value);
  login.reset();
  void refresh();
});
// The first click of a double click moves the controls, so the second would hit another.
addEventListener(
  "click",
  (event) => {
    if (event.detail > 1) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
addEventListener("hashchange", () => {
  draw();
  void refresh();
});
draw();
byId("message", HTMLElement).focus();
void refresh();
