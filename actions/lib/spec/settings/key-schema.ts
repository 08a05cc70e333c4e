// The keys with which apps call the gateway. Only their hashes are kept.

import * as z from "zod";
import * as field from "#base/documents/fields.ts";

const MAX_KEYS = 10_000;
const MAX_PATTERNS = 1000;

export const keyName = field.text(
  /^[A-Za-z0-9][\w.-]{0,62}$/,
  "a name of at most 63 letters, digits, dots and hyphens",
);

const keySchema = field.mapping({
  sha256: field
    .text(/^[0-9a-fA-F]{64}$/, "the 64 hex digits that paddock key prints")
    .toLowerCase()
    .describe("The key's hash, as paddock key prints it."),
  models: field
    .list(
      z
        .array(
          field.text(/^[^\p{Cc}]{1,255}$/u, "a submission's name"),
          `a list of at most ${MAX_PATTERNS} names`,
        )
        .max(MAX_PATTERNS),
    )
    .optional()
    .describe(
      "The names that it may call, in which * stands for any text. Default: all.",
    ),
  requests_per_minute: field.positiveInteger
    .optional()
    .describe(
      "Its requests on each replica of the gateway. Default: no limit.",
    ),
  tokens_per_minute: field.positiveInteger
    .optional()
    .describe(
      "Its tokens, in and out, on each replica of the gateway. Default: no limit.",
    ),
});

export const keysSchema = z
  .record(keyName, keySchema, "a mapping of names to keys")
  .refine(
    (keys) => Object.keys(keys).length <= MAX_KEYS,
    `a mapping of at most ${MAX_KEYS} keys`,
  )
  .superRefine((keys, context) => {
    const owners = new Map<string, string>();
    for (const [name, { sha256 }] of Object.entries(keys)) {
      if (owners.has(sha256)) {
        const message = `different from that of ${owners.get(sha256)}`;
        context.addIssue({ code: "custom", path: [name, "sha256"], message });
      }
      owners.set(sha256, name);
    }
  });

export type Keys = z.infer<typeof keysSchema>;
