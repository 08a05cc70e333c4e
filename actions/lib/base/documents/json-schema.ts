import { mapValues } from "es-toolkit";
import * as z from "zod";

export type JsonSchema = z.core.JSONSchema.JSONSchema;

/** Converts to JSON Schema, for editors. A mapping with a shorthand also accepts that field's value. */
export function toJsonSchema(schema: z.ZodType): JsonSchema {
  const json = z.toJSONSchema(schema, {
    io: "input",
    target: "draft-7",
    // zod leaves out the default of a field that it converts from text.
    override: ({ zodSchema, jsonSchema }) => {
      if (zodSchema instanceof z.ZodDefault) {
        jsonSchema.default = zodSchema.parse(undefined);
      }
    },
  });
  return expandShorthands(json);
}

function expandShorthands(node: JsonSchema): JsonSchema {
  const { shorthand, ...expanded } = node;
  if (node.properties) {
    expanded.properties = mapValues(node.properties, (child) =>
      typeof child === "object" ? expandShorthands(child) : child,
    );
  }
  const short =
    typeof shorthand === "string" ? node.properties?.[shorthand] : undefined;
  return typeof short === "object"
    ? { description: node.description, anyOf: [short, expanded] }
    : expanded;
}

export interface Field {
  /** A `*` stands for any list index or freely chosen key. */
  path: string[];
  schema: JsonSchema;
}

/** Every named field, in the schema's order. */
export function fieldsOf(node: unknown, path: string[] = []): Field[] {
  if (typeof node !== "object" || node === null) {
    return [];
  }
  const {
    properties = {},
    items,
    additionalProperties,
    anyOf = [],
  }: JsonSchema = { ...node };
  return [
    ...Object.entries(properties).flatMap(([key, schema]) => {
      const field = [...path, key];
      return typeof schema === "object"
        ? [{ path: field, schema }, ...fieldsOf(schema, field)]
        : [];
    }),
    ...[items, additionalProperties].flatMap((child) =>
      fieldsOf(child, [...path, "*"]),
    ),
    ...anyOf.flatMap((option) => fieldsOf(option, path)),
  ];
}
