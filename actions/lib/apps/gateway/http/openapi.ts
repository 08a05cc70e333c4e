import { mapValues, pick } from "es-toolkit";
import * as z from "zod";
import packageJson from "../../../../../package.json" with { type: "json" };
import {
  HTTP_ERRORS,
  errorSchema,
  type ErrorStatus,
  isOpenAiPath,
  openAiErrorSchema,
} from "./http-error.ts";
import { OPERATIONS, type Operation } from "./operations.ts";

const BASE_ERRORS: ErrorStatus[] = [401, 403, 429, 500, 503, 504];
const BODY_ERRORS: ErrorStatus[] = [400, 413, 415];

function jsonOf(schema: object): object {
  return { "application/json": { schema } };
}

function describe(operationId: string, operation: Operation): object {
  const { method, path, summary, body, result, errors, stream } = operation;
  const hasBody = method === "post";
  const statuses = [...BASE_ERRORS, ...(hasBody ? BODY_ERRORS : []), ...errors];
  const descriptions = pick(HTTP_ERRORS, statuses);
  const refusal = isOpenAiPath(path) ? "OpenAiError" : "Refusal";
  const content = jsonOf({ $ref: `#/components/schemas/${refusal}` });
  const events = stream && {
    "text/event-stream": { schema: { type: "string", description: stream } },
  };
  return {
    operationId,
    summary,
    parameters: path.includes("{id}")
      ? [{ name: "id", in: "path", required: true, schema: { type: "string" } }]
      : undefined,
    requestBody: hasBody
      ? {
          required: true,
          content: jsonOf(z.toJSONSchema(body, { io: "input" })),
        }
      : undefined,
    responses: {
      200: {
        description: summary,
        content: { ...jsonOf(z.toJSONSchema(result)), ...events },
      },
      ...mapValues(descriptions, (description) => ({ description, content })),
    },
  };
}

export function openApiDescription(): object {
  return {
    openapi: "3.1.0",
    info: { title: "Paddock gateway", version: packageJson.version },
    security: [{ token: [] }],
    paths: Object.fromEntries(
      Object.entries(OPERATIONS).map(([name, operation]) => [
        operation.path,
        { [operation.method]: describe(name, operation) },
      ]),
    ),
    components: {
      securitySchemes: { token: { type: "http", scheme: "bearer" } },
      schemas: {
        Refusal: z.toJSONSchema(errorSchema),
        OpenAiError: z.toJSONSchema(openAiErrorSchema),
      },
    },
  };
}
