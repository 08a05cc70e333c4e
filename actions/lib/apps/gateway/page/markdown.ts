// Shows a reply's Markdown. It builds elements from tokens, so HTML stays text, and nothing is loaded.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type Child, create } from "./elements.ts";

const TAGS = {
  paragraph: "p",
  heading: "h4",
  blockquote: "blockquote",
  strong: "strong",
  em: "em",
  del: "del",
} as const;

function rowOf(cells: Tokens.TableCell[]): HTMLElement {
  return create(
    "tr",
    cells.map(({ header, tokens }) =>
      create(header ? "th" : "td", nodesOf(tokens)),
    ),
  );
}

function nodeOf(token: MarkedToken): Child {
  switch (token.type) {
    case "paragraph":
    case "heading":
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return create(TAGS[token.type], nodesOf(token.tokens));
    case "list":
      return create(token.ordered ? "ol" : "ul", nodesOf(token.items));
    case "list_item":
      // A browser would number the items anew.
      return create("li", nodesOf(token.tokens), {
        value: Number.parseInt(token.raw) || 0,
      });
    case "table":
      return create("table", [token.header, ...token.rows].map(rowOf));
    case "code":
      return create("pre", [create("code", [token.text])]);
    case "codespan":
      return create("code", [token.text]);
    case "link":
      return /^https?:\/\//i.test(token.href)
        ? create("a", nodesOf(token.tokens), {
            href: token.href,
            title: token.href,
            target: "_blank",
            rel: "noreferrer",
          })
        : token.raw;
    case "br":
    case "hr":
      return create(token.type, []);
    case "text":
      return token.tokens ? create("span", nodesOf(token.tokens)) : token.text;
    case "escape":
      return token.raw;
    case "space":
      return undefined;
    case "html":
    case "def":
    case "image":
    case "checkbox":
      return create("span", [token.raw], { className: "verbatim" });
  }
}

/** Markdown would take the signs out of 2*3*4, 3~5 and __init__. */
function isLiteral(
  { type, raw }: Token,
  before?: Token,
  after?: Token,
): boolean {
  return (
    ["em", "strong", "del"].includes(type) &&
    (!/^(\*|~~)/.test(raw) ||
      /[\w)\]]$/.test(before?.raw ?? "") ||
      /^[\w(]/.test(after?.raw ?? ""))
  );
}

function nodesOf(tokens: Token[]): Child[] {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Only extensions add other tokens.
  return (tokens as MarkedToken[]).map((token, index) =>
    isLiteral(token, tokens[index - 1], tokens[index + 1])
      ? token.raw
      : nodeOf(token),
  );
}

export function formatted(text: string): HTMLElement {
  const properties = { className: "formatted", dir: "auto" };
  try {
    const tokens = Lexer.lex(text, { gfm: true, breaks: true });
    return create("div", nodesOf(tokens), properties);
  } catch {
    // A model that repeats ">" nests its quotes deeper than the stack goes.
    return create("div", [text], { ...properties, className: "verbatim" });
  }
}
