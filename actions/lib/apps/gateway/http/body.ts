// Reads, parses and validates the bodies of requests.

import type { IncomingMessage, ServerResponse } from "node:http";
import { attempt } from "es-toolkit";
import type * as z from "zod";
import { parseToFirstError } from "#base/documents/first-error.ts";
import type { Json } from "#base/documents/parse-json.ts";
import { isMapping } from "#base/documents/parse-yaml.ts";
import { excerpt } from "#base/documents/printable.ts";
import { pathText } from "#base/documents/problem.ts";
import { KIB, MIB } from "#base/units.ts";
import type { GatewaySettings } from "#spec/settings/gateway-schema.ts";
import { HttpError, invalid } from "./http-error.ts";

const MAX_MESSAGE_LENGTH = 300;
/** Parsing takes the only thread, and costs by the value far more than by the byte. */
const MAX_VALUES = 500_000;
/** A request is copied several times, field by field. */
const MAX_FIELDS = 1000;
const UTF_8 = new TextDecoder("utf-8", { fatal: true });
const [QUOTE, BACKSLASH, COMMA, BRACKET, BRACE] = Buffer.from('"\\,[{');

function countValues(json: Buffer): number {
  let count = 0;
  for (let at = 0; at < json.length; at += 1) {
    const byte = json[at];
    if (byte === QUOTE) {
      for (at += 1; at < json.length && json[at] !== QUOTE;) {
        at += json[at] === BACKSLASH ? 2 : 1;
      }
    } else if (byte === COMMA || byte === BRACKET || byte === BRACE) {
      count += 1;
    }
  }
  return count;
}

/** A seed has 64 bits, and a number only 53. vLLM takes its digits as a text too. */
function withExactSeed(json: Json, bytes: Buffer): Json {
  const { seed } = json;
  const digits =
    Number.isInteger(seed) &&
    !Number.isSafeInteger(seed) &&
    [...bytes.toString().matchAll(/(?<="seed"\s{0,64}:\s{0,64})-?\d+/g)].find(
      ([text]) => Number(text) === seed,
    );
  return digits ? { ...json, seed: digits[0] } : json;
}

function parse(bytes: Buffer): unknown {
  if (bytes.length > MAX_VALUES && countValues(bytes) > MAX_VALUES) {
    const message = `The body has over ${MAX_VALUES} values.`;
    throw new HttpError(413, message, "Leave out the oldest messages.");
  }
  const [error, json] = attempt((): unknown => JSON.parse(UTF_8.decode(bytes)));
  if (error) {
    throw new HttpError(
      400,
      "The body is not JSON in UTF-8.",
      "See /openapi.json.",
    );
  }
  if (isMapping(json) && Object.keys(json).length > MAX_FIELDS) {
    const message = `The body has over ${MAX_FIELDS} fields.`;
    throw new HttpError(413, message, "Leave out those that no model reads.");
  }
  return isMapping(json) ? withExactSeed(json, bytes) : json;
}

export function validated<T>(
  schema: z.ZodType<T>,
  json: unknown,
  fix = "See /openapi.json for this route's request schema.",
): T {
  const result = parseToFirstError(schema, json);
  if ("data" in result) {
    return result.data;
  }
  const { path, message } = result.issue;
  throw invalid(
    excerpt(pathText(path), MAX_MESSAGE_LENGTH),
    excerpt(message, MAX_MESSAGE_LENGTH),
    fix,
  );
}

export class BodyReader {
  readonly #settings: GatewaySettings;
  /** The bytes of the requests that have not been answered yet. */
  #held = 0;

  constructor(settings: GatewaySettings) {
    this.#settings = settings;
  }

  /** A body must leave as much room as it takes, so that large ones cannot keep out the small. */
  #refusalAt(size: number): HttpError | undefined {
    const { max_body_kib, max_bodies_mib } = this.#settings;
    if (size > max_body_kib * KIB) {
      const message = `The body is over the limit of ${max_body_kib} KiB.`;
      return new HttpError(
        413,
        message,
        "Leave out the oldest messages, or send smaller images.",
      );
    }
    return this.#held + size > max_bodies_mib * MIB
      ? new HttpError(
          503,
          "The gateway holds too many large requests.",
          "Try again, or raise gateway.max_bodies_mib.",
          { headers: { "retry-after": "1" } },
        )
      : undefined;
  }

  async read(
    request: IncomingMessage,
    response: ServerResponse,
  ): Promise<unknown> {
    if (
      !/^application\/json\s*(;|$)/i.test(request.headers["content-type"] ?? "")
    ) {
      throw new HttpError(
        415,
        "The request's Content-Type is not JSON.",
        "Send Content-Type: application/json.",
      );
    }
    const chunks: Buffer[] = [];
    let size = 0;
    response.on("close", () => (this.#held -= size));
    await new Promise((resolve, reject) => {
      const onData = (chunk: Buffer): void => {
        // A chunk that comes after the response has closed would never be released.
        const added = response.destroyed ? 0 : chunk.length;
        size += added;
        this.#held += added;
        chunks.push(chunk);
        const refusal = this.#refusalAt(size);
        if (refusal) {
          chunks.length = 0;
          request.off("data", onData);
          reject(refusal);
        }
      };
      request
        .on("data", onData)
        .on("end", resolve)
        .on("error", () =>
          reject(new HttpError(400, "The body was cut off.", "Send it again.")),
        );
    });
    return parse(Buffer.concat(chunks.splice(0)));
  }
}
