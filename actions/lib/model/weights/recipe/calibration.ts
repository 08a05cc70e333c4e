import * as z from "zod";
import { digestOf } from "#base/digest.ts";
import { asChatRow } from "#base/documents/chat-rows.ts";
import { type OpenFile, readRows } from "#base/documents/data-file.ts";
import { fieldOf, listIn } from "#base/documents/parse-json.ts";
import { messageContent, record } from "#base/documents/records.ts";
import { InputError } from "#base/errors.ts";

const role = z.string().trim().toLowerCase();
const lenientChat = record({
  messages: z.array(record({ role, content: messageContent })).min(1),
});

const entrySchema = z.union(
  [
    z.string().transform((text) => ({ text })),
    z.object({
      messages: z.array(z.object({ role, content: z.string() })).min(1),
    }),
    z.object({ text: z.string() }),
    // The lenient forms come last, so that they never change the hash of an entry in the exact form.
    lenientChat,
    record({ text: z.string() }),
    z.preprocess(asChatRow, lenientChat),
  ],
  {
    error: ({ input }) =>
      listIn(fieldOf(asChatRow(input), "messages")).some((turn) =>
        fieldOf(turn, "tool_calls"),
      )
        ? "it has a tool call, which only evaluation.cases takes"
        : "it has neither a text nor messages, each with a role and a content",
  },
);

export interface Calibration {
  entries: z.infer<typeof entrySchema>[];
  /** The hash of the parsed entries, so that encoding and line endings do not affect the weights' name. */
  sha256: string;
}

/** Reads the file of texts or chats that `field` names. */
export async function readTextEntries(
  openFile: OpenFile,
  path: string,
  field: string,
): Promise<Calibration["entries"]> {
  const example =
    '{"text": "Once upon a time"} or {"messages": [{"role": "user", "content": "Hello"}]}';
  const rows = await readRows(openFile, {
    path,
    field,
    schema: entrySchema,
    example,
  });
  return rows.map(({ value }) => value);
}

/** `pinned` is the hash that the file had when this version was first checked. */
export async function readCalibration(
  openFile: OpenFile,
  path: string | undefined,
  pinned?: string,
): Promise<Calibration | undefined> {
  if (path === undefined) {
    return undefined;
  }
  const field = "quantization.calibration";
  const entries = await readTextEntries(openFile, path, field);
  const sha256 = digestOf(entries);
  if (sha256 !== (pinned ?? sha256)) {
    throw new InputError(`${path} has changed since this version was made.`, {
      fix: "Resubmit the model, give the new file another name, or put the old content back.",
      field,
    });
  }
  return { entries, sha256 };
}
