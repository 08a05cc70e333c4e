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

export interface Named {
  id: string;
  name: string;
}

/** Always has the id, since several versions may have one name. */
export function labelOf({ id, name }: Named): string {
  return name === id ? id : `${name} (${id})`;
}
