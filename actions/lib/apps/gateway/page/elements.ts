import { uniq } from "es-toolkit";
import morphdom from "morphdom";

export function byId<T extends HTMLElement>(id: string, kind: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) {
    throw new TypeError(`The page has no ${kind.name} #${id}.`);
  }
  return found;
}

export type Child = Node | string | false | undefined;

/** String children are inserted as text, never parsed as HTML. Empty ones are left out. */
export function create<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  children: readonly Child[],
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/** Leaves an unchanged text alone, which a screen reader would otherwise announce again. */
export function setText(id: string, text: string): void {
  const element = byId(id, HTMLElement);
  if (element.textContent !== text) {
    element.textContent = text;
  }
}

/** Changes `element` to match `next`, so that what stays keeps its focus, its selection and a click in progress. */
export function update(
  element: Element,
  next: Element,
  childrenOnly = true,
): void {
  morphdom(element, next, {
    childrenOnly,
    onBeforeElUpdated(from, to) {
      // The reader's fold holds until the class changes.
      if (
        from instanceof HTMLDetailsElement &&
        from.className === to.className
      ) {
        to.toggleAttribute("open", from.open);
      }
      return true;
    },
  });
}

export function span(className: string, ...children: Child[]): HTMLElement {
  return create("span", children, { className });
}

export interface Named {
  id: string;
  name: string;
  /** The names of its files. */
  aliases?: string[];
}

/** The file's name comes first. The id is always there, since several versions may have one name. */
export function namesOf({ id, name, aliases = [] }: Named): string[] {
  return uniq([...aliases, name, id]);
}

export function labelOf(model: Named): string {
  return namesOf(model).join(" · ");
}

export function nameTags(model: Named): HTMLElement[] {
  return namesOf(model).map((name, index) =>
    span(index === 0 ? "name" : "id", name),
  );
}
