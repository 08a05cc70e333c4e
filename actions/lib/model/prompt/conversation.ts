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

/** A conversation from a user's file or request. System messages are appended to the persona. */
export const conversationSchema = record({
  bot_name: z.string().default("Bot"),
  user_name: z.string().default("User"),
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
