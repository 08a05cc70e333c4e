// Reads a file of cases, or the held-out rows of a fine-tuning set.

import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import {
  asChatRow,
  asMessages,
  unwrapped,
  withSystem,
} from "#base/documents/chat-rows.ts";
import { type OpenFile, readRows } from "#base/documents/data-file.ts";
import * as field from "#base/documents/fields.ts";
import { fieldOf, listIn } from "#base/documents/parse-json.ts";
import { messageContent, record } from "#base/documents/records.ts";
import { InputError } from "#base/errors.ts";
import type { Case, Reply, Turn } from "./case.ts";
import {
  type Target,
  asText,
  checkSchema,
  targetCheck,
  targetSchema,
} from "./checks.ts";

const FIELD = "evaluation.cases";
const MOST_CASES = 10_000;
const MOST_ID_LENGTH = 100;
/** An app gets a reply without its thinking. */
const THINKING = /^\s*<think>[^]*?<\/think>/;

/** Only what is listed here reaches the engine, which would fetch an image's address. */
const partSchema = z.union([
  z.object({ type: z.literal("text"), text: z.string() }),
  z.object({
    type: z.literal("image_url"),
    image_url: z.object({ url: z.string().startsWith("data:") }),
  }),
]);

const callSchema = z.object({
  id: z
    .string()
    .nullish()
    .transform((id) => id ?? undefined),
  type: z.literal("function").catch("function"),
  function: z.object({ name: z.string(), arguments: asText.default("{}") }),
});

const turnSchema = record({
  role: z
    .string()
    .trim()
    .toLowerCase()
    .pipe(z.enum(["system", "developer", "user", "assistant", "tool"])),
  content: z
    .union(
      [messageContent, z.number().transform(String), z.array(partSchema)],
      "it must be a text, or a list of texts and of images as data: URLs",
    )
    .optional(),
  name: z.string().optional(),
  tool_calls: z.array(callSchema).optional(),
  tool_call_id: z.string().optional(),
}).refine(
  ({ content, tool_calls }) => (content ?? tool_calls?.[0]) !== undefined,
  "it has neither content nor tool_calls",
);

/** LLaMA-Factory lists bare functions. */
const toolSchema = z.preprocess(
  (tool) =>
    fieldOf(tool, "name") ? { type: "function", function: tool } : tool,
  z.object({
    type: z.literal("function"),
    function: z.looseObject({ name: z.string() }),
  }),
);

function listOf<Item extends z.ZodType>(
  item: Item,
): z.ZodDefault<z.ZodType<z.output<Item>[]>> {
  const toList = (value: unknown): unknown[] =>
    value === "" ? [] : [unwrapped(value)].flat();
  return z.preprocess(toList, z.array(item)).default([]);
}

const targets = z.preprocess((value) => [value].flat(), z.array(targetSchema));

/** `ideal`, `expected` and `output` are other tools' names for the target. A list in the last is one answer. */
const rowSchema = record({
  id: asText.pipe(z.string().trim().max(MOST_ID_LENGTH)).optional(),
  system: z.string().default(""),
  system_prompt: z.string().optional(),
  context: z
    .literal("", "it would not be sent, so make it a part of the input")
    .optional(),
  input: z
    .preprocess((value) => asMessages(value, "user"), z.array(turnSchema))
    .optional(),
  messages: z.preprocess(unwrapped, z.array(turnSchema)).optional(),
  target: targets.default([]),
  ideal: targets.optional(),
  expected: targets.optional(),
  output: targetSchema.transform((target) => [target]).optional(),
  assert: listOf(checkSchema),
  tools: listOf(toolSchema),
  tool_choice: z
    .preprocess(unwrapped, z.union([z.string(), z.looseObject({})]))
    .optional(),
  response_format: z
    .preprocess(unwrapped, z.looseObject({ type: z.string().optional() }))
    .default({}),
  required: z
    .preprocess(
      (value) =>
        /^[01]$/.test(String(value))
          ? String(value) === "1"
          : field.toBoolean(value),
      z.boolean("it must be true or false"),
    )
    .default(false),
});

/** Trainers leave out the ids that tie a result to its call. Some templates want nine characters. */
function withCallIds(turns: readonly Turn[]): Turn[] {
  const open: string[] = [];
  let count = 0;
  return turns.map((turn) => {
    if (turn.role === "tool") {
      const next = open.shift();
      return { ...turn, tool_call_id: turn.tool_call_id ?? next };
    }
    const tool_calls = turn.tool_calls?.map((call) => ({
      ...call,
      id: call.id ?? `call${String((count += 1)).padStart(5, "0")}`,
    }));
    open.splice(0, Infinity, ...(tool_calls ?? []).map(({ id }) => id));
    return { ...turn, tool_calls: tool_calls?.[0] && tool_calls };
  });
}

function targetOf({ content, tool_calls }: Turn): Reply {
  return {
    text: typeof content === "string" ? content : "",
    calls: tool_calls?.map((call) => call.function),
  };
}

const caseSchema = z
  .preprocess(asChatRow, rowSchema)
  .transform((row, context) => {
    const turns: Turn[] = [...(row.messages ?? row.input ?? [])];
    const answer =
      row.messages && turns.at(-1)?.role === "assistant"
        ? turns.pop()
        : undefined;
    const written =
      row.target.length > 0
        ? row.target
        : (row.ideal ?? row.expected ?? row.output ?? []);
    const all = (answer ? [targetOf(answer)] : written).map(
      (target): Target => ({
        ...target,
        text: target.text.replace(THINKING, ""),
      }),
    );
    const wanted = all.filter(
      ({ text, calls }) => text.trim() !== "" || calls?.[0],
    );
    const last = turns.at(-1);
    const faults: [boolean, string][] = [
      [last === undefined, "it has no input, and no messages"],
      [Boolean(row.messages && row.input), "it has both an input and messages"],
      [
        last?.role !== "user" && last?.role !== "tool",
        "the turn to reply to must be the user's or a tool's",
      ],
      [last?.role === "user" && last.content === "", "its input is empty"],
      [
        row.input?.length === 1 &&
          fieldOf(listIn(unwrapped(last?.content))[0], "role") !== undefined,
        "its input is messages within a text, so give them as messages",
      ],
      [
        row.tools.length > 0 &&
          all.some(({ text }) => text.includes("<tool_call>")),
        "its target has a call as text, which no app would get, so write it as tool_calls",
      ],
      [
        Boolean(answer && written[0]),
        "it has a target, and its last message is one too",
      ],
      [
        wanted.length + row.assert.length === 0,
        "it has neither a target nor an assert",
      ],
    ];
    const fault = faults.find(([isFound]) => isFound)?.[1];
    if (fault !== undefined) {
      context.addIssue(fault);
    }
    const request = {
      messages: withCallIds(withSystem(turns, row.system || row.system_prompt)),
      tools: row.tools[0] && row.tools,
      tool_choice: row.tool_choice,
      response_format:
        Object.keys(row.response_format).length > 0
          ? row.response_format
          : undefined,
    };
    const checks = [...(wanted[0] ? [targetCheck(wanted)] : []), ...row.assert];
    return { id: row.id, request, checks, isRequired: row.required };
  });

/** A case without an id is named by its place in the file. */
export async function readCases(
  path: string,
  openFile: OpenFile,
): Promise<Case[]> {
  const rows = await readRows(openFile, {
    path,
    field: FIELD,
    schema: caseSchema,
    example: '{"input": "What is 17 × 3?", "target": "51"}',
    columns: ["input", "instruction", "prompt", "messages", "conversations"],
    mostRows: MOST_CASES,
  });
  const places = new Map<string, string>();
  return rows.map(({ place, value }) => {
    const id = value.id || place.toLowerCase();
    const first = places.get(id);
    if (first !== undefined) {
      throw new InputError(
        `${place} of ${path} has the same id as ${first.toLowerCase()}: ${id}.`,
        {
          fix: "Give each case an id of its own, or none.",
          field: FIELD,
        },
      );
    }
    places.set(id, place);
    // The order of a schema's keys shapes the reply, so it counts.
    return {
      ...value,
      id,
      key: digestOf(JSON.stringify(value.request)).slice(0, 24),
    };
  });
}
