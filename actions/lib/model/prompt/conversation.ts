import * as z from "zod";
import { messageContent, record } from "#base/documents/records.ts";

const ROLES = {
  bot: "bot",
  assistant: "bot",
  user: "user",
  system: "system",
} as const;

/** Also accepts OpenAI's names: `assistant` for `bot`, and `content` for `text`. */
const messageSchema = record({
  role: z
    .string()
    .trim()
    .toLowerCase()
    .pipe(z.enum(["bot", "assistant", "user", "system"])),
  text: z.string().optional(),
  content: messageContent.optional(),
})
  .refine(({ text, content }) => (text ?? content) !== undefined, {
    error: "it has no text",
    abort: true,
  })
  .transform(({ role, text, content }) => ({
    role: ROLES[role],
    text: text ?? content ?? "",
  }));

export interface Message {
  role: "bot" | "user";
  text: string;
}

export interface Conversation {
  bot_name: string;
  user_name: string;
  /** The character's persona. */
  memory: string;
  /** The scene. */
  prompt: string;
  /** Oldest first. */
  messages: Message[];
}

export const UNNAMED = {
  bot_name: "Bot",
  user_name: "User",
  memory: "",
  prompt: "",
};

/** A conversation from a user's file or request. System messages are appended to the persona. */
export const conversationSchema = record({
  bot_name: z.string().default(UNNAMED.bot_name),
  user_name: z.string().default(UNNAMED.user_name),
  memory: z.string().default(""),
  prompt: z.string().default(""),
  messages: z.array(messageSchema),
}).transform(({ memory, messages, ...rest }): Conversation => {
  const system = messages
    .filter(({ role }) => role === "system")
    .map(({ text }) => text);
  return {
    ...rest,
    memory: [memory, ...system].filter(Boolean).join("\n"),
    messages: messages.flatMap(({ role, text }) =>
      role === "system" ? [] : { role, text },
    ),
  };
});

/** An app's messages for five templates: the system messages are the persona, and a message's name is its speaker's. */
export function conversationOfTurns(
  turns: readonly { role: string; content: string; name?: string | null }[],
): Conversation {
  const nameOf = (role: string): string | undefined =>
    turns.find((turn) => turn.role === role && turn.name)?.name ?? undefined;
  const system = turns.filter(
    ({ role }) => role === "system" || role === "developer",
  );
  return {
    bot_name: nameOf("assistant") ?? UNNAMED.bot_name,
    user_name: nameOf("user") ?? UNNAMED.user_name,
    memory: system.map(({ content }) => content).join("\n"),
    prompt: "",
    messages: turns.flatMap(({ role, content: text }) =>
      role === "user" || role === "assistant"
        ? { role: ROLES[role], text }
        : [],
    ),
  };
}

export interface Turn {
  role: "system" | "user" | "assistant";
  content: string;
}

/**
 * The conversation as an app would send it. Only a named character's memory is called its persona.
 * `alternates` is for templates that have no system role, or want the roles to alternate from the user on.
 */
export function turnsOf(
  { bot_name, memory, prompt, messages }: Conversation,
  alternates = false,
): Turn[] {
  const label = bot_name === UNNAMED.bot_name ? "" : `${bot_name}'s Persona: `;
  const context = [memory && label + memory, prompt].filter(Boolean).join("\n");
  const turns: Turn[] =
    context !== "" || (alternates && messages[0]?.role !== "user")
      ? [{ role: alternates ? "user" : "system", content: context }]
      : [];
  for (const message of messages) {
    const role = message.role === "bot" ? "assistant" : "user";
    const last = turns.at(-1);
    if (alternates && last?.role === role) {
      last.content += `\n\n${message.text}`;
    } else {
      turns.push({ role, content: message.text });
    }
  }
  return turns;
}
