export function byId<T extends HTMLElement>(id: string, kind: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) {
    throw new TypeError(`The page has no ${kind.name} #${id}.`);
  }
  return found;
}

/** String children are inserted as text, never parsed as HTML. */
export function create(
  tag: keyof HTMLElementTagNameMap,
  children: readonly (Node | string)[],
  className = "",
): HTMLElement {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}
