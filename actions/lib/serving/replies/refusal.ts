import * as z from "zod";
import { parseJson } from "#base/documents/parse-json.ts";
import { excerpt } from "#base/documents/printable.ts";
import { InputError } from "#base/errors.ts";

const MAX_MESSAGE_LENGTH = 500;
const TOO_LONG =
  /maximum context length|greater than max_model_len|longer than the maximum/;

const errorSchema = z.object({
  error: z.object({
    message: z.string(),
    param: z.string().nullish(),
    code: z.unknown().optional(),
  }),
});

/** A request that the model cannot take. `field` is the request's field at fault, and `code` OpenAI's name for the error. */
export class Refusal extends InputError {
  code: string | undefined;
  status: 400 | 404 = 400;
}

export function tooLong(message: string, field?: string): Refusal {
  const fix =
    "Shorten the request, or raise serving.context in the model's file.";
  const refusal = new Refusal(message, { fix, field });
  refusal.code = "context_length_exceeded";
  return refusal;
}

/** Undefined unless the engine blames the request. Inside a stream, the status is the error's `code`. */
export function refusalIn(text: string, given: number): Refusal | undefined {
  const error = parseJson(text, errorSchema)?.error;
  const status = given === 200 ? error?.code : given;
  const field = error?.param ?? undefined;
  const message = excerpt(error?.message ?? "", MAX_MESSAGE_LENGTH).replace(
    /\.?$/,
    ".",
  );
  if (status === 404 && field === "response_id") {
    const fix =
      "No response is stored, so send the whole conversation as input.";
    const refusal = new Refusal(message, {
      fix,
      field: "previous_response_id",
    });
    refusal.status = status;
    return refusal;
  }
  if (status !== 400 || error === undefined) {
    return undefined;
  }
  const fix = message.includes("item_reference")
    ? "No response is stored, so send each item in full. In Vercel's AI SDK, set providerOptions.openai.store to false."
    : "Change what it names.";
  return TOO_LONG.test(message)
    ? tooLong(message, field)
    : new Refusal(message, { fix, field });
}
