// The list of conversations.

import {
  type Talk,
  begin,
  current,
  newestFirst,
  remove,
  select,
} from "./conversations.ts";
import { byId, create } from "./elements.ts";
import { busy } from "./turns.ts";

const TITLE_LENGTH = 60;

const list = byId("history", HTMLElement);
const drawer = byId("drawer", HTMLElement);
let drawn = "";

/** Empty only if nothing was typed. */
function titleOf({ turns, draft, character }: Talk): string {
  const texts = [turns[0]?.message, draft, ...Object.values(character)];
  return (
    texts
      .find((text) => text?.trim())
      ?.trim()
      .slice(0, TITLE_LENGTH) ?? ""
  );
}

function hasBegun({ turns, draft }: Talk): boolean {
  return turns.length > 0 || draft !== "";
}

/** `onSwitch` is called when another conversation becomes the current one. */
export function bindHistory(onSwitch: () => void): () => void {
  const switchTo = (talk: Talk): void => {
    select(talk);
    drawer.ariaExpanded = "false";
    onSwitch();
  };
  const discard = (talk: Talk): void => {
    if (confirm(`Delete "${titleOf(talk)}" from this browser?`)) {
      busy.get(talk.id)?.abort();
      remove(talk);
      switchTo(current());
    }
  };
  const itemOf = (talk: Talk): HTMLElement =>
    create("li", [
      create("button", [titleOf(talk)], {
        ariaCurrent: String(talk === current()),
        dir: "auto",
        onclick: () => switchTo(talk),
      }),
      create("button", ["×"], {
        ariaLabel: `Delete ${titleOf(talk)}`,
        title: "Delete",
        onclick: () => discard(talk),
      }),
    ]);

  byId("restart", HTMLElement).addEventListener("click", () =>
    switchTo(hasBegun(current()) ? begin(current()) : current()),
  );
  drawer.addEventListener("click", () => {
    drawer.ariaExpanded = String(drawer.ariaExpanded !== "true");
  });
  return function drawHistory() {
    const listed = newestFirst().filter(titleOf);
    const content = JSON.stringify([
      current().id,
      listed.map((talk) => [talk.id, titleOf(talk)]),
    ]);
    if (content !== drawn) {
      drawn = content;
      list.replaceChildren(...listed.map(itemOf));
    }
  };
}
