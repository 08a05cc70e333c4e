import type { Conversation } from "./conversation.ts";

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

/** Fills in one pass, so that braces within the values stay text. */
function fill(template: string, values: Record<string, string>): string {
  return template.replaceAll(MARKUP, (markup: string, name?: string) => {
    if (name === undefined) {
      return markup.charAt(0);
    }
    return Object.hasOwn(values, name) ? (values[name] ?? markup) : markup;
  });
}

/** memory + prompt + history + response. */
export function renderTemplates(
  templates: Templates,
  conversation: Conversation,
): string {
  const { messages, ...values } = conversation;
  const history = messages.map(({ role, text }) =>
    fill(templates[`${role}_template`], { ...values, message: text }),
  );
  return [
    fill(templates.memory_template, values),
    fill(templates.prompt_template, values),
    ...history,
    fill(templates.response_template, values),
  ].join("");
}
