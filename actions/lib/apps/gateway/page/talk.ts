// The view that chats and battles share.

import { connection, listedModels, modelFor } from "./connection.ts";
import {
  type Talk,
  breakOff,
  current,
  load,
  save,
  talks,
} from "./conversations.ts";
import { byId, create, labelOf, setText, update } from "./elements.ts";
import { bindHistory } from "./history.ts";
import { drawLog } from "./log.ts";
import { busy, send, vote } from "./turns.ts";

const CHARACTER_FIELDS = ["bot_name", "user_name", "memory", "prompt"] as const;
const STORAGE_FULL =
  "This browser has no room to keep the conversation. Delete an old one.";
/** A reader who has scrolled further than this from the end is left there. */
const FOLLOW_PX = 80;

const scroller = byId("scroller", HTMLElement);
const ballot = byId("ballot", HTMLFieldSetElement);
const composer = byId("composer", HTMLFormElement);
const draft = byId("message", HTMLTextAreaElement);
const choice = byId("model", HTMLSelectElement);
const fields = CHARACTER_FIELDS.flatMap((name) =>
  [...document.querySelectorAll<HTMLInputElement>(`[name=${name}]`)].map(
    (input) => ({ name, input }),
  ),
);

/** What last went wrong, by the id of the conversation. */
export const problems = new Map<string, string>();
/** The conversation on screen, if any. */
let shown: Talk | undefined;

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
  const options = listedModels().map(
    (model) =>
      new Option(
        labelOf(model) + (connection.idle.includes(model) ? " (idle)" : ""),
        model.id,
      ),
  );
  update(choice, create("select", options));
  setValue(choice, modelFor(talk)?.id ?? "");
}

function drawTalk(talk: Talk): void {
  const { scrollHeight, scrollTop, clientHeight } = scroller;
  const { isOpen = false, isCut, battle } = talk.turns.at(-1) ?? {};
  const isBusy = busy.has(talk.id);
  const isStreaming = isBusy && isOpen;
  const follows =
    talk !== shown || scrollHeight - scrollTop - clientHeight < FOLLOW_PX;
  shown = clientHeight > 0 ? talk : undefined;
  drawLog(byId("log", HTMLElement), talk.turns);
  drawChoice(talk);
  setValue(draft, talk.draft);
  fields.forEach(({ name, input }) => setValue(input, talk.character[name]));
  byId("welcome", HTMLElement).hidden = talk.turns.length > 0;
  byId("send", HTMLElement).hidden = isStreaming;
  byId("stop", HTMLElement).hidden = !isStreaming;
  byId("retry", HTMLElement).hidden = !isCut;
  ballot.hidden = battle === undefined;
  ballot.disabled = isBusy;
  setText("sending", isBusy && battle ? "Sending your vote…" : "");
  setText("problem", problems.get(talk.id) ?? "");
  if (talk.turns.length > 0 && follows) {
    scroller.scrollTop = scroller.scrollHeight;
  }
}

function keep(talk: Talk): void {
  if (!save(talk)) {
    problems.set(talk.id, STORAGE_FULL);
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
    problems.delete(talk.id);
    setText("status", "");
    const pending = work(talk);
    goToEnd();
    const problem = await pending;
    const { battle, note, replies = [] } = talk.turns.at(-1) ?? {};
    problems.set(talk.id, problem ?? "");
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
  /** `take` removes the message from where it stands, and gives it. */
  const say = (take: (talk: Talk) => string): Promise<void> =>
    act(async (talk) => {
      const model = page.isChat() ? modelFor(talk) : undefined;
      if (page.isChat() && model === undefined) {
        return "There is no model to send that to yet. Your message is kept below.";
      }
      const message = take(talk);
      talk.model = model ?? talk.model;
      // Another tab may have been closed in the middle of a reply.
      breakOff(talk);
      return send(talk, message, model, () => changed(talk));
    });

  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!ballot.hidden) {
      problems.set(
        current().id,
        "Vote or skip first, so that the conversation has one reply to go on with.",
      );
      page.draw();
    } else if (draft.value.trim() !== "") {
      void say((talk) => {
        talk.draft = "";
        return draft.value;
      });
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
    current().model = listedModels().find(({ id }) => id === choice.value);
    changed();
  });
  for (const button of ballot.querySelectorAll("button")) {
    button.addEventListener(
      "click",
      () => void act((talk) => vote(talk, button.value, page.draw)),
    );
  }
  byId("retry", HTMLElement).addEventListener(
    "click",
    () => void say(({ turns }) => turns.pop()?.message ?? ""),
  );
  byId("stop", HTMLElement).addEventListener("click", () => {
    busy.get(current().id)?.abort();
    draft.focus();
  });
  addEventListener("storage", ({ key }) => {
    load(key ?? "", (id) => busy.has(id));
    page.draw();
  });
  const drawHistory = bindHistory(() => {
    page.draw();
    draft.focus();
  });

  Object.keys(localStorage).forEach((key) => load(key));
  talks.forEach((talk) => breakOff(talk));
  return () => {
    drawTalk(current());
    drawHistory();
  };
}
