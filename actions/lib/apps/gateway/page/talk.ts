// The view that chats and battles share.

import { connection, modelFor } from "./connection.ts";
import {
  type Talk,
  breakOff,
  current,
  load,
  save,
  talks,
} from "./conversations.ts";
import { byId, labelOf, setText } from "./elements.ts";
import { bindHistory } from "./history.ts";
import { drawLog } from "./log.ts";
import { busy, send, vote } from "./turns.ts";

const CHARACTER_FIELDS = ["bot_name", "user_name", "memory", "prompt"] as const;
const STORAGE_FULL =
  "This browser has no room to keep the conversation. Delete an old one.";
/** A reader who has scrolled further than this from the end is left there. */
const FOLLOW_PX = 80;

const scroller = byId("scroller", HTMLElement);
const ballot = byId("ballot", HTMLElement);
const composer = byId("composer", HTMLFormElement);
const draft = byId("message", HTMLTextAreaElement);
const choice = byId("model", HTMLSelectElement);
const fields = CHARACTER_FIELDS.flatMap((name) =>
  [...document.querySelectorAll<HTMLInputElement>(`[name=${name}]`)].map(
    (input) => ({ name, input }),
  ),
);

interface Page {
  isChat: () => boolean;
  draw: () => void;
  /** Checks the gateway now. */
  refresh: () => Promise<void>;
}

/** Setting even an equal value would move the caret, or end a composition. */
function setValue(input: { value: string }, value: string): void {
  if (input.value !== value) {
    input.value = value;
  }
}

function drawChoice(talk: Talk): void {
  const options = connection.models.map(
    (model) =>
      new Option([...model.aliases, labelOf(model)].join(" · "), model.id),
  );
  if (options.map(({ text }) => text).join("") !== choice.textContent) {
    choice.replaceChildren(...options);
  }
  setValue(choice, modelFor(talk)?.id ?? "");
}

function drawTalk(talk: Talk): void {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  const isStreaming = busy.has(talk.id) && talk.turns.at(-1)?.isOpen === true;
  drawLog(byId("log", HTMLElement), talk.turns);
  drawChoice(talk);
  setValue(draft, talk.draft);
  fields.forEach(({ name, input }) => setValue(input, talk.character[name]));
  byId("welcome", HTMLElement).hidden = talk.turns.length > 0;
  byId("send", HTMLElement).hidden = isStreaming;
  byId("stop", HTMLElement).hidden = !isStreaming;
  ballot.hidden = talk.turns.at(-1)?.battle === undefined;
  if (
    talk.turns.length > 0 &&
    scrollHeight - scrollTop - clientHeight < FOLLOW_PX
  ) {
    scroller.scrollTop = scroller.scrollHeight;
  }
}

function keep(talk: Talk): void {
  if (!save(talk)) {
    setText("problem", STORAGE_FULL);
  }
}

function goToEnd(): void {
  scroller.scrollTop = scroller.scrollHeight;
  draft.focus();
}

/** Binds the view's controls, and returns the function that draws it. */
export function bindTalk(page: Page): () => void {
  const changed = (talk = current()): void => {
    keep(talk);
    page.draw();
  };
  const act = async (
    work: (talk: Talk) => Promise<string | undefined>,
  ): Promise<void> => {
    const talk = current();
    if (busy.has(talk.id)) {
      return;
    }
    setText("problem", "");
    setText("status", "");
    const pending = work(talk);
    goToEnd();
    const problem = await pending;
    const { battle, note, replies = [] } = talk.turns.at(-1) ?? {};
    setText("problem", problem ?? "");
    setText(
      "status",
      battle
        ? "Both replies are in. Which is better?"
        : note || (replies[0]?.text ?? ""),
    );
    changed(talk);
    if (problem !== undefined) {
      await page.refresh();
    }
  };
  const sendDraft = async (talk: Talk): Promise<string | undefined> => {
    const model = page.isChat() ? modelFor(talk) : undefined;
    if (connection.models.length < (page.isChat() ? 1 : 2)) {
      return "No model can answer that yet. Your message is kept below.";
    }
    talk.model = model ?? talk.model;
    // Another tab may have been closed in the middle of a reply.
    breakOff(talk, "Cut off.");
    return send(talk, model, () => changed(talk));
  };

  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!ballot.hidden) {
      setText(
        "problem",
        "Vote or skip first, so that the conversation has one reply to go on with.",
      );
    } else if (draft.value.trim() !== "") {
      void act(sendDraft);
    }
  });
  draft.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
      event.preventDefault();
      composer.requestSubmit();
    }
  });
  draft.addEventListener("input", () => {
    current().draft = draft.value;
    changed();
  });
  for (const { name, input } of fields) {
    input.addEventListener("input", () => {
      current().character[name] = input.value;
      changed();
    });
  }
  choice.addEventListener("change", () => {
    current().model = connection.models.find(({ id }) => id === choice.value);
    changed();
  });
  for (const button of ballot.querySelectorAll("button")) {
    button.addEventListener(
      "click",
      () => void act((talk) => vote(talk, button.value)),
    );
  }
  byId("stop", HTMLElement).addEventListener("click", () => {
    busy.get(current().id)?.abort();
    draft.focus();
  });
  addEventListener("storage", ({ key }) => {
    load(key ?? "", (id) => busy.has(id));
    page.draw();
  });
  const drawHistory = bindHistory(() => {
    setText("problem", "");
    page.draw();
    goToEnd();
  });

  Object.keys(localStorage).forEach((key) => load(key));
  talks.forEach((talk) => breakOff(talk, "Cut off."));
  return () => {
    drawTalk(current());
    drawHistory();
  };
}
