// Shows a reply's Markdown. It builds elements from tokens, so HTML stays text, and nothing is loaded.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type Child, create } from "./elements.ts";

const TAGS = {
  paragraph: "p",
  heading: "h4",
  blockquote: "blockquote",
  list_item: "li",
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
    case "list_item":
    case "strong":
    case "em":
    case "del":
      return create(TAGS[token.type], nodesOf(token.tokens));
    case "list":
      return token.ordered
        ? create("ol", nodesOf(token.items), { start: Number(token.start) })
        : create("ul", nodesOf(token.items));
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
      return token.text;
    case "space":
      return undefined;
    case "html":
    case "def":
    case "image":
    case "checkbox":
      return create("span", [token.raw], { className: "verbatim" });
  }
}

function nodesOf(tokens: Token[]): Child[] {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Only extensions add other tokens.
  return (tokens as MarkedToken[]).map(nodeOf);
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
