import { memoize } from "es-toolkit";
import type { Conversation, Message } from "./conversation.ts";

const NAMES = ["bot_name", "user_name"];
const CONTEXT = [...NAMES, "memory", "prompt"];

/** The five templates of a prompt format, and the placeholders that each may contain. */
export const PLACEHOLDERS = {
  memory_template: CONTEXT,
  prompt_template: CONTEXT,
  bot_template: [...NAMES, "message"],
  user_template: [...NAMES, "message"],
  response_template: CONTEXT,
};

type TemplateName = keyof typeof PLACEHOLDERS;
export type Templates = Record<TemplateName, string>;

export const TEMPLATE_NAMES = [
  "memory_template",
  "prompt_template",
  "bot_template",
  "user_template",
  "response_template",
] as const satisfies readonly TemplateName[];

/** As in Python, doubled braces are one brace. Braces around anything but a name are text. */
const MARKUP = /\{\{|\}\}|\{( *[\p{L}_][\p{L}\d_. -]*)\}/gu;

export function placeholdersIn(template: string): string[] {
  return [...template.matchAll(MARKUP)].flatMap(([, name]) => name ?? []);
}

type Values = Omit<Conversation, "messages">;
type Part = (values: Values, message?: string) => string;

const VALUE_NAMES = ["bot_name", "user_name", "memory", "prompt"] as const;

function partOf(markup: string, name: string | undefined): Part {
  const key = VALUE_NAMES.find((one) => one === name);
  if (key !== undefined) {
    return (values) => values[key];
  }
  return name === "message"
    ? (_, message = markup) => message
    : () => (name === undefined ? markup.charAt(0) : markup);
}

/** Truncation fills a template for each message of each length that it tries, so it is parsed once. */
const partsOf = memoize((template: string): Part[] => {
  let end = 0;
  const parts = [...template.matchAll(MARKUP)].flatMap((match) => {
    const text = template.slice(end, match.index);
    end = match.index + match[0].length;
    return [() => text, partOf(match[0], match[1])];
  });
  const rest = template.slice(end);
  return [...parts, () => rest];
});

/** Braces within the values stay text. */
function fill(template: string, values: Values, message?: string): string {
  return partsOf(template).reduce(
    (text, part) => text + part(values, message),
    "",
  );
}

export function renderMessage(
  templates: Templates,
  values: Values,
  { role, text }: Message,
): string {
  const { bot_template, user_template } = templates;
  return fill(role === "bot" ? bot_template : user_template, values, text);
}

/** memory + prompt + history + response. */
export function renderTemplates(
  templates: Templates,
  conversation: Conversation,
): string {
  return [
    fill(templates.memory_template, conversation),
    fill(templates.prompt_template, conversation),
    ...conversation.messages.map((message) =>
      renderMessage(templates, conversation, message),
    ),
    fill(templates.response_template, conversation),
  ].join("");
}
